"""The planner's rules for mirroring and turning pictures, which follow from the geometry that is learnt."""

from foveal.core.errors import InputError
from foveal.training.cache_planner import Choices
from foveal.training.overrides import Overrides
from foveal.training.recipe import Recipe
from foveal.training.statistics import DataStatistics, ModelFacts


def oriented(recipe: Recipe, overrides: Overrides, model: ModelFacts, data: DataStatistics) -> Recipe:
    """With no mirror that would make a label wrong, and with turns where objects lie in every direction."""
    learnt = [geometry for geometry in data.shapes if geometry in model.shapes]
    can_mirror = all(geometry.can_mirror for geometry in learnt)
    mirrors: Choices = {} if can_mirror else {"flip": 0.0, "flip_vertical": 0.0}
    turns: Choices = {}
    if learnt and data.is_overhead:
        # A box that no outline fits anew would grow with any other turn.
        turns = {"affine.rotation": 180.0} if learnt[0].outlines else {"affine.quarter_turns": True}
    choices = {
        f"stages.{index}.augment.{key}": value
        for index, stage in enumerate(recipe.stages)
        for key, value in (mirrors | (turns if stage.augment.affine else {})).items()
    }
    recipe = overrides.filled(recipe, choices)
    for stage in () if can_mirror else recipe.stages:
        if any(augment.flip or augment.flip_vertical for augment in stage.augments):
            cause = f"stage {stage.name} mirrors pictures, but the labels do not say which keypoints then change places"
            remedy = (
                "Name the points left and right, give `flip_idx` in a YOLO set's YAML, or pass --set augment.flip=0."
            )
            raise InputError(cause, remedy)
    return recipe
