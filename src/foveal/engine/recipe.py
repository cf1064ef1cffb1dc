"""A recipe is data: how to optimise, and the stages to go through. The loop never asks which model it has."""

import re
from typing import Literal

from msgspec import field

from foveal.core.settings import Amount, Count, Positive, Settings, Share

RECIPE_FORMAT = 1


class Optimizer(Settings, frozen=True, kw_only=True):
    kind: Literal["adamw", "sgd", "muon"] = "adamw"
    """`muon` is AdamW, but with orthogonalised updates for layers of 16 to 128 channels that train at `lr`."""
    lr: Positive = field(default=0.001, name="rate")
    momentum: Share = 0.9
    """Nesterov momentum for SGD, the first beta for the others."""
    weight_decay: Amount = 0.05
    decayed: tuple[Literal["weight", "bias", "norm"], ...] = ("weight",)
    backbone_lr: Amount = field(default=1.0, name="backbone_rate")
    """A multiple of `lr`, like the next four."""
    pretrained_lr: Amount = field(default=0.04, name="pretrained_rate")
    """For heads that come trained, in a model that also has new ones."""
    offsets_lr: Amount = field(default=1.0, name="offsets_rate")
    tracker_lr: Amount = field(default=1.0, name="tracker_rate")
    dictionary_lr: Amount = field(default=1.0, name="dictionary_rate")
    """For a tracker's ID tokens and its head."""
    finetune_lr: Positive = field(default=1.0, name="finetune_rate")
    """`lr` is multiplied by this, once, for a run that starts from a whole trained detector."""
    max_grad_norm: Positive | None = field(default=None, name="clip")
    """The largest L2 norm of a detector's gradients together, and of a tracker's."""
    nominal_batch: Count = 64
    scaled: tuple[Literal["rate", "weight_decay"], ...] = ()
    """These are multiplied by the samples in an update over `nominal_batch`."""
    accumulate: Count | Literal["nominal"] = 1
    """Batches to an update. `nominal` takes as many as make up `nominal_batch`, rising from 1 during warm-up."""
    sum_over_images: bool = False
    """Multiply the loss by the samples in an update, so that a step grows with the batch."""

    def __post_init__(self) -> None:
        if not 0 < self.momentum < 1:
            raise ValueError("momentum must be above 0 and below 1")


class Warmup(Settings, frozen=True):
    """Learning rates rise in a line from 0. It lasts `epochs` plus `steps`, but at most a tenth of its schedule."""

    epochs: Amount = 0.0
    steps: Amount = 0
    bias_lr: Amount = field(default=0.0, name="bias_rate")
    """The learning rate that biases start from."""
    momentum: Share | None = None
    """The momentum to start from."""


class Schedule(Settings, frozen=True):
    """How the learning rate moves from `peak` to `floor`, both multiples of the optimizer's."""

    shape: Literal["linear", "cosine", "constant", "steps", "hold"] = "cosine"
    """`hold` stays where the schedule before it ended."""
    milestones: tuple[Share, ...] = (0.6, 0.9)
    """The shares of its length at which `steps` falls to a tenth."""
    peak: Amount = 1.0
    floor: Amount = 0.01
    by_epoch: bool = False
    """Change only between epochs, if there are at least 50."""
    warmup: Warmup = Warmup()


class Ema(Settings, frozen=True):
    """The EMA of the weights, which is evaluated and saved. Both fields shrink to fit a short run."""

    decay: Share = 0.9998
    ramp: Positive = 2000
    """The decay at update u is `decay` * (1 - exp(-u / ramp))."""


class BaseStage(Settings, frozen=True, kw_only=True):
    """What the loop knows of a stage. A task adds the fields that describe its data and its model."""

    name: str
    share: Share | None = None
    """Its part of the run. Stages without one divide what the others leave."""
    max_epochs: Amount | None = None
    """A cap on the share, which holds in long runs."""
    batch: Count | None = None
    """Samples in a step, where that is fewer than the recipe's. An epoch keeps its number of steps."""
    losses: dict[str, Amount] = {}  # noqa: RUF012 (msgspec copies it)
    """Multipliers of loss terms, where they are not the model's."""
    schedule: Schedule | None = None
    """A new schedule starts here. Without one, the one before runs on."""
    start_from: Literal["last", "best"] = "last"
    """`best` goes back to the weights, EMA and optimizer state that have scored best."""
    keep_before: bool = False
    """Save the model as it is when this stage starts."""
    evaluate_every: Count = 10
    """Epochs; fewer in a short run. A stage's end is always evaluated."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]{1,40}", self.name):
            raise ValueError("a stage's name is used in file names: keep to letters, digits and dashes")
        if self.max_epochs is not None and self.share is None:
            raise ValueError("`max_epochs` caps a `share`, which this stage does not have")


class BaseRecipe(Settings, frozen=True, kw_only=True):
    format: int = RECIPE_FORMAT
    name: str
    epochs: Count | None = None
    seconds: Positive | None = None
    """A time budget, in place of `epochs`."""
    batch: Count = 16
    """Samples in a step, over all ranks."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: bool = False
    """Pass the network through `torch.compile`, in stages whose backbone trains."""
    optimizer: Optimizer = Optimizer()
    schedule: Schedule = Schedule()
    ema: Ema | None = Ema()
    stages: tuple[BaseStage, ...]

    def __post_init__(self) -> None:
        names = [stage.name for stage in self.stages]
        if not names or len(set(names)) < len(names):
            raise ValueError("a recipe needs at least one stage, and each a name of its own")
        if self.epochs and self.seconds:
            raise ValueError("a run's length is either `epochs` or `seconds`, not both")
        if self.stages[0].share == 0 or sum(stage.share or 0 for stage in self.stages) > 1 + 1e-9:
            raise ValueError("the stages' shares must add up to 1 at most, and the first cannot be 0")

    def batch_in(self, stage: BaseStage, rank_count: int = 1) -> int:
        """The samples in a step of that stage. Each rank gets at least one."""
        return min(self.batch, max(rank_count, stage.batch or self.batch))
