"""Which augmentations run."""

from typing import Annotated, Literal

import msgspec

from foveal.core.preprocessing import PADDING
from foveal.core.settings import Amount, Positive, Settings, Share
from foveal.loading.augment.colour import HsvGain, HsvShift, Photometric
from foveal.loading.augment.spatial import Affine, Crop, ZoomOut


class Mixup(Settings, frozen=True):
    """Blends in a second picture and keeps both sets of labels."""

    probability: Share = 1.0
    kind: Literal["beta", "jittered"] = "jittered"
    """`beta`: one built like the first, weighted by Beta(32, 32). `jittered`: a plain rescaled one, half and half."""


class CopyPaste(Settings, frozen=True):
    """Pastes objects from another image, cut out by their masks (Ghiasi et al., 2021; Wang et al., 2023)."""

    probability: Share = 1.0
    random_count: bool = True
    """Paste any number of the other image's objects, from one to all. Otherwise all."""
    scale: tuple[Positive, Positive] = (0.3, 1.0)
    """The range of the other image's size, as a multiple of that at which it fits the input."""
    max_hidden: Share = 0.5
    """A paste is refused if, with those before it, it would hide this much of an object."""

    def __post_init__(self) -> None:
        if self.scale[0] > self.scale[1]:
            raise ValueError("scale must run from low to high")


class Augment(Settings, frozen=True):
    """In order: a mosaic (or else one image, zoomed out and cropped), affine, flips, mixup, copy-paste, colour."""

    mosaic: Share = 0.0
    zoom_out: ZoomOut | None = None
    crop: Crop | None = None
    affine: Affine | None = None
    mixup: Mixup | None = None
    copy_paste: CopyPaste | None = None
    colour: HsvGain | HsvShift | Photometric | None = None
    flip: Share = 0.5
    flip_vertical: Share = 0.0
    plain_views: bool = False
    """Where a stage has fixed views, make the first the image as it will be predicted, and the second its mirror."""
    min_box: Amount = 1.0
    """Objects with a side under this many input pixels are not trained on."""
    fill: Annotated[int, msgspec.Meta(ge=0, le=255)] = PADDING
