"""A recipe for images and clips: the engine's, with what each stage loads and freezes."""

import math
from typing import Literal

from foveal.core.settings import Count, Positive, Settings, Share, Side
from foveal.engine.recipe import BaseRecipe, BaseStage
from foveal.loading.augment.settings import Augment
from foveal.loading.clips import Clip
from foveal.loading.sampling import TRAIN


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

    def options(self, base: tuple[int, int]) -> list[tuple[int, int]]:
        """The heights and widths to draw from, each as often as it is likely. `base` is the model's own."""
        options = list(self.choices)
        if not options:
            low, high = (max(base) * scale / 32 for scale in self.scale)
            for cells in range(max(2, math.floor(low + 1e-6)), max(2, math.ceil(high - 1e-6)) + 1):
                height, width = (32 * max(1, round(cells * side / max(base))) for side in base)
                options.append((height, width))
        return options + [base] * (self.base_weight - 1)


class Source(Settings, frozen=True):
    """A set of images that fills a part of each batch."""

    name: str = TRAIN
    share: Positive = 1.0
    """Of the batch, relative to the other sources' shares."""
    augment: Augment | None = None
    """In place of the stage's."""


class Stage(BaseStage, frozen=True, kw_only=True):
    frozen: tuple[Literal["detector", "backbone", "backbone-norms", "norms"], ...] = ()
    """What stays as it is: all under a tracker, the backbone, or the running statistics of its norms or of all."""
    clip: Clip | None = None
    augment: Augment = Augment()
    sources: tuple[Source, ...] = (Source(),)
    views: Count | None = None
    """Draw each image from this many fixed augmentations. A frozen backbone then sees each only once."""
    pool: Count | None = None
    """Keep to this many of those views in all. Images with rare classes get theirs first."""
    sizes: Sizes | None = None
    window: Side | None = None
    """Train on squares of this side, cut from the input around its objects, to spend less on the background."""
    drop_loss: Share | None = None
    """For labels that miss objects: a prediction whose IoU with every label is at most this is not called wrong."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if "detector" in self.frozen and not self.clip:
            raise ValueError("a stage that freezes the detector needs a `clip`, or nothing would train")
        if self.views and self.sizes:
            raise ValueError("a stage cannot have both `views`, which are fixed, and changing `sizes`")
        if self.window and (self.sizes or self.clip):
            raise ValueError("a stage with a `window` can have neither changing `sizes` nor a `clip`")
        if self.pool and (self.clip or not self.views or self.sources != (Source(),)):
            raise ValueError("a `pool` is of the training set's `views`, in a stage with no `clip` or `sources`")
        if not self.sources:
            raise ValueError("a stage needs at least one of `sources`")
        if self.clip and self.sources != (Source(),):
            raise ValueError("a stage with a `clip` takes no `sources`: its clips all come from the training set")

    @property
    def augments(self) -> list[Augment]:
        """Each source's."""
        return [source.augment or self.augment for source in self.sources]


class Recipe(BaseRecipe, frozen=True, kw_only=True):
    stages: tuple[Stage, ...]
    size: Side | None = None
    """The input's long side."""
    int8: bool | None = None
    """Run a frozen backbone in 8-bit integers, on a CPU. Under a time budget, None leaves it to a measurement."""
