"""Whether a run learns masks: the labels decide, unless the user or the model does."""

from dataclasses import dataclass

from msgspec.structs import replace

from foveal.core.card import Architecture
from foveal.core.errors import InputError
from foveal.core.messages import counted, note
from foveal.geometry import MASKS
from foveal.labels.dataset import Split
from foveal.training.recipe import Recipe

_NO_MASKS = "its training labels are boxes, with no masks"
_SEGMENTERS = "quick, rtmdet-ins and dfine models"


@dataclass(frozen=True)
class TaskChoice:
    asked: str | None
    train: Split
    source: str | None

    def applied_to(self, architecture: Architecture, tasks: tuple[str, ...]) -> Architecture:
        """With or without a mask head. `tasks` are those that the model can learn."""
        task = self.asked or ("segment" if MASKS in self.train.geometries and "segment" in tasks else tasks[0])
        if task == "track" and tasks != ("segment",):
            return replace(architecture, masks=False)
        if tasks == ("track",):
            raise InputError(f"{architecture.name} only tracks", "Leave --task out, or take a detector.")
        if task == "segment" and task not in tasks:
            raise InputError(f"{architecture.name} has no mask head", f"The {_SEGMENTERS} have one.")
        if task not in tasks:
            raise InputError(f"{architecture.name} always segments", "Leave --task out, or take the plain rtmdet.")
        if task == "segment" and MASKS not in self.train.geometries:
            raise InputError(_NO_MASKS, "Label polygons or masks, or train a detector.", self.source)
        return replace(architecture, masks=task == "segment")

    def announce(self, architecture: Architecture, val: Split | None) -> None:
        if not architecture.masks:
            if MASKS in self.train.geometries and not self.asked:
                note(f"The labels have masks, but {architecture.name} learns only boxes. The {_SEGMENTERS} learn both.")
            return
        if not self.asked:
            note("Task: segment, as the labels have masks; --task detect would learn boxes alone.")
        if bare := self.train.lacking(MASKS):
            note(f"{counted(bare, 'object')} with no mask will train boxes alone.")
        if val is not None and val.lacking(MASKS):
            most = 2 * val.lacking(MASKS) > (~val.crowd).sum()
            fate = "so the best model is chosen by box AP" if most else "which mask AP leaves out"
            note(f"Validation has {counted(val.lacking(MASKS), 'object')} with no mask, {fate}.")

    def require_masks_to_paste(self, recipe: Recipe) -> None:
        if not any(stage.augment.copy_paste and stage.augment.copy_paste.probability for stage in recipe.stages):
            return
        if len(self.train) < 2:
            note("Copy-paste is left out: there is no other image to paste from.")
        if MASKS not in self.train.geometries:
            cause = f"{_NO_MASKS}, and copy-paste cuts objects out by their masks"
            raise InputError(cause, "Leave augment.copy_paste out, or label polygons or masks.", self.source)
