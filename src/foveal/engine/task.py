"""What the loop runs. It asks a task for batches, for their losses and for scores, and knows nothing else of it."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

from torch import nn

from foveal.engine.recipe import BaseStage
from foveal.models.detector import Loss, Role


class Batch(Protocol):
    """It can be cut into parts that fit in memory."""

    def __len__(self) -> int: ...

    def __getitem__(self, samples: slice) -> Self: ...


S = TypeVar("S", bound=BaseStage)
B = TypeVar("B", bound=Batch)


class StageSetup(NamedTuple):
    loss_weights: Mapping[str, float]
    """The terms that `losses` gives in this stage, and their weights unless the stage has others."""
    sample_size: int = 1
    """What each sample counts for in the speed that hooks are told."""
    slows_evaluation: bool = False
    """Whether the time of an earlier stage's evaluation is no guide to this one's."""


class Evaluation(NamedTuple):
    score: float
    """The one figure that decides which model is best."""
    metrics: dict[str, Any]
    noise: float = 0.0
    """The score's standard error."""


class OneOffWork(NamedTuple):
    """Seconds that a stage spends only once, such as filling a cache, and so are no guide to a step's speed."""

    spent: float = 0.0
    pending: float = 0.0


class Task(ABC, Generic[S, B]):
    """Each rank has its own. Every `ema` is a model of the same class as `model`, with the EMA of its weights."""

    model: nn.Module

    @abstractmethod
    def roles(self) -> Mapping[str, Role]:
        """Of the model's parameters, by name."""

    @abstractmethod
    def enter(self, stage: S) -> StageSetup:
        """Set what trains in this stage. Called again on resuming."""

    @abstractmethod
    def batches(self, steps: Iterable[int], ema: nn.Module, largest: bool = False) -> Generator[B, None, None]:
        """This rank's batch for each step, which may depend only on the seed, the stage, the step and `ema`.

        A batch is asked for just before its update, so `ema` is then up to date, as a teacher needs.
        With `largest`, it is as large as the stage can make it, to try whether it fits in memory.
        """

    @abstractmethod
    def losses(self, batch: B) -> dict[str, Loss]: ...

    @abstractmethod
    def evaluate(self, ema: nn.Module) -> Evaluation | None:
        """Called on all ranks together. None if there is nothing to validate on."""

    @abstractmethod
    def save(self, ema: nn.Module, metrics: dict[str, Any], files: Sequence[Path]) -> None:
        """Write the model to each file. `metrics` is empty if these weights were not evaluated."""

    # The rest matters only under a time budget.

    def one_off_work(self) -> OneOffWork:
        return OneOffWork()

    def evaluation_seconds(self, ema: nn.Module) -> float:
        """An estimate of what `evaluate` and `save` take, from a small trial."""
        return 0.0

    def sample_validation(self, share: float) -> float:
        """From now on validate on a fixed sample of about that share of the set. Returns the share that it came to."""
        return 1.0
