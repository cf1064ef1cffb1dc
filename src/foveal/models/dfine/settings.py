"""The five published sizes, and what a user may change in them."""

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from foveal.core.settings import Count, Positive, Settings

HEADS = 8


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
