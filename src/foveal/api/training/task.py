"""Whether a run learns masks: the labels decide, unless the user or the model does."""

from dataclasses import dataclass

from msgspec.structs import replace

from foveal.core.card import Architecture
from foveal.core.errors import InputError
from foveal.core.messages import counted, note
from foveal.data.dataset import Split
from foveal.engine.recipe import Recipe

_NO_MASKS = "its training labels are boxes, with no masks"
_SEGMENTERS = "quick, rtmdet-ins and dfine models"


@dataclass(frozen=True)
class TaskChoice:
    asked: str | None
    train: Split
    source: str | None

    def applied_to(self, architecture: Architecture, tasks: tuple[str, ...]) -> Architecture:
        """With or without a mask head. `tasks` are those that the model can learn."""
        task = self.asked or ("segment" if self.train.has_masks and "segment" in tasks else tasks[0])
        if task == "segment" and task not in tasks:
            raise InputError(f"{architecture.name} has no mask head", f"The {_SEGMENTERS} have one.")
        if task not in tasks:
            raise InputError(f"{architecture.name} always segments", "Leave --task out, or take the plain rtmdet.")
        if task == "segment" and not self.train.has_masks:
            raise InputError(_NO_MASKS, "Label polygons or masks, or train a detector.", self.source)
        return replace(architecture, masks=task == "segment")

    def announce(self, architecture: Architecture) -> None:
        if self.train.masks is None or (self.asked and not architecture.masks):
            return
        if not architecture.masks:
            note(f"The labels have masks, but {architecture.name} learns only boxes. The {_SEGMENTERS} learn both.")
            return
        bare = int((~self.train.masks.present & ~self.train.crowd).sum())
        rest = f" {counted(bare, 'object')} with no mask will train boxes alone." if bare else ""
        opt_out = "" if self.asked else "; --task detect would learn boxes alone"
        note(f"Task: segment, as the labels have masks{opt_out}.{rest}")

    def require_masks_to_paste(self, recipe: Recipe) -> None:
        if not self.train.has_masks and any(stage.augment.copy_paste for stage in recipe.stages):
            cause = f"{_NO_MASKS}, and copy-paste cuts objects out by their masks"
            raise InputError(cause, "Leave augment.copy_paste out, or label polygons or masks.", self.source)
