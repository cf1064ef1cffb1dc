"""The five published sizes, the authors' checkpoints in transformers' layout, and what a user may change."""

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from foveal.core.card import Origin
from foveal.core.settings import Count, Positive, Settings

HEADS = 8
_HUB_NAMES = {"n": "nano", "s": "small", "m": "medium", "l": "large", "x": "xlarge"}
_OBJECTS365_TERMS = "apache-2.0, but Objects365 is offered for academic use only"


@dataclass(frozen=True)
class Size:
    backbone: str
    encoder_width: int
    encoder_hidden: int
    fusion_width: int
    fusion_repeats: int
    decoder_width: int
    decoder_hidden: int
    layers: int
    strides: tuple[int, ...] = (8, 16, 32)
    points: tuple[int, ...] = (3, 6, 3)
    """Where each attention head samples, for each level."""
    spread: float = 4.0
    """The value of the outermost bin of an edge's distribution. The larger, the finer the bins near zero."""


SIZES = {
    "n": Size("hgnetv2_b0", 128, 512, 21, 2, 128, 512, layers=3, strides=(16, 32), points=(6, 6)),
    "s": Size("hgnetv2_b0", 256, 1024, 64, 1, 256, 1024, layers=3),
    "m": Size("hgnetv2_b2", 256, 1024, 128, 2, 256, 1024, layers=4),
    "l": Size("hgnetv2_b4", 256, 1024, 128, 3, 256, 1024, layers=6),
    "x": Size("hgnetv2_b5", 384, 2048, 192, 3, 256, 1024, layers=6, spread=8.0),
}

ClassLoss = Literal["vfl", "mal"]


class Options(Settings, frozen=True, omit_defaults=True):
    class_loss: ClassLoss = "vfl"
    """The varifocal loss (Zhang et al., 2021), or DEIM's matchability-aware loss (Huang et al., 2025)."""
    queries: Count = 300
    denoising: Annotated[int, msgspec.Meta(ge=0)] = 100
    """About how many noisy copies of its objects the fullest image of a batch gets; 0 for none."""
    spread: Positive | None = None
    """In place of the size's."""


def _source(size: str, data: str) -> str:
    return f"hf:ustc-community/dfine-{_HUB_NAMES[size]}-{data}"


COCO_ONLY = {size: Origin(_source(size, "coco"), "apache-2.0", "COCO") for size in _HUB_NAMES}
"""Where each size starts from by default."""

CHECKPOINTS = (
    *COCO_ONLY.values(),
    *(Origin(_source(size, "obj365"), _OBJECTS365_TERMS, "Objects365") for size in "smlx"),
    *(
        Origin(_source(size, "obj2coco-e25" if size == "l" else "obj2coco"), _OBJECTS365_TERMS, "Objects365, COCO")
        for size in "smlx"
    ),
)
