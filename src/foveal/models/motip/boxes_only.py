"""The model that is a tracker and nothing else."""

from typing import Any, NoReturn

from torch import nn

from foveal.core.card import BOXES_ONLY
from foveal.core.errors import InputError
from foveal.core.preprocessing import Preparation
from foveal.models.detector import Detector
from foveal.models.family import Family, Rules

NO_DETECTOR = "tracks boxes, and finds none itself"
WITH_A_DETECTOR = "Use it in `foveal track`: with --detections FILE, or as the --tracker of a detector."


class BoxesOnly(Detector):
    """All its parameters are its `tracker`'s."""

    def __init__(self, class_count: int) -> None:
        super().__init__(class_count, Preparation())
        self.backbone, self.loss_weights = nn.Identity(), {}

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(f"{BOXES_ONLY} {NO_DETECTOR}", WITH_A_DETECTOR)

    outputs = losses = decode = _refuse


_RULES = Rules(BOXES_ONLY, BOXES_ONLY)
MOTIP = Family("motip", ("boxes",), _RULES, lambda _, class_count, __: BoxesOnly(class_count), tasks=("track",))
