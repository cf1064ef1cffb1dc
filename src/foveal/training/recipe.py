"""A recipe for images and clips: the engine's, with what each stage loads and freezes."""

from typing import Literal

from foveal.core.settings import Count, Positive, Settings, Share, Side
from foveal.engine.recipe import BaseRecipe, BaseStage
from foveal.loading.augment.settings import Augment
from foveal.loading.clips import Clip


class Sizes(Settings, frozen=True):
    """Input sizes that change during training, alike on every rank."""

    scale: tuple[Positive, Positive] = (1.0, 1.0)
    """The range of the long side, as multiples of the model's."""
    choices: tuple[tuple[Side, Side], ...] = ()
    """Heights and widths to draw from, in place of the range."""
    base_weight: Count = 1
    """How many times likelier than any other the model's own size is."""
    hold: Count = 1
    """Batches from one draw to the next."""

    def __post_init__(self) -> None:
        if self.scale[0] > self.scale[1]:
            raise ValueError("scale must run from low to high")


class Stage(BaseStage, frozen=True, kw_only=True):
    frozen: tuple[Literal["detector", "backbone", "backbone-norms", "norms"], ...] = ()
    """What stays as it is: all under a tracker, the backbone, or the running statistics of its norms or of all."""
    clip: Clip | None = None
    augment: Augment = Augment()
    views: Count | None = None
    """Draw each image from this many fixed augmentations. A frozen backbone then sees each only once."""
    sizes: Sizes | None = None
    drop_loss: Share | None = None
    """For labels that miss objects: a prediction whose IoU with every label is at most this is not called wrong."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if "detector" in self.frozen and not self.clip:
            raise ValueError("a stage that freezes the detector needs a `clip`, or nothing would train")
        if self.views and self.sizes:
            raise ValueError("a stage cannot have both `views`, which are fixed, and changing `sizes`")


class Recipe(BaseRecipe, frozen=True, kw_only=True):
    stages: tuple[Stage, ...]
    size: Side | None = None
    """The input's long side."""
