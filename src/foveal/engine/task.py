"""What the loop runs. It asks a task for batches, for their losses and for scores, and knows nothing else of it."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, Self, TypeVar

from torch import Tensor, nn

from foveal.core.card import ModelCard
from foveal.geometry.arrays import Pixels
from foveal.loading.sampling import BatchRequest
from foveal.metrics.detection import Metrics
from foveal.models.detector import Loss, Role
from foveal.training.recipe import Stage


class Batch(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, samples: slice) -> Self: ...


B = TypeVar("B", bound=Batch)


class Evaluation(NamedTuple):
    score: float
    """The one figure that decides which model is best."""
    metrics: Metrics
    noise: float = 0.0
    """The score's standard error."""


class OneOffWork(NamedTuple):
    """Seconds that a stage spends only once, such as filling a cache, and so are no guide to a step's speed."""

    spent: float = 0.0
    pending: float = 0.0


class Task(Protocol[B]):
    @property
    def model(self) -> nn.Module: ...

    @property
    def card(self) -> ModelCard: ...

    @property
    def sample_count(self) -> int: ...

    @property
    def input_size(self) -> tuple[int, int]: ...

    @property
    def loss_weights(self) -> Mapping[str, float]: ...

    @property
    def validates(self) -> bool: ...

    def roles(self) -> dict[str, Role]: ...

    def enter(self, stage: Stage) -> None:
        """Set what trains in this stage. Called again on resuming."""

    def batches(self, requests: Iterator[BatchRequest]) -> Generator[B, None, None]: ...

    def one_off_work(self) -> OneOffWork: ...

    def losses(self, batch: B) -> dict[str, Loss]: ...

    def evaluate(self, model: nn.Module) -> Evaluation:
        """Called on all ranks together, with a model of the same class as `model`."""

    def evaluation_seconds(self, model: nn.Module) -> float:
        """An estimate of what `evaluate` and `scored_card` take, from a small trial."""

    def sample_validation(self, share: float) -> float:
        """From now on validate on a fixed sample of about that share of the set. Returns the share that it came to."""

    def scored_card(self, model: nn.Module, metrics: Metrics) -> ModelCard:
        """The card of a model with these scores, or with none. Either way its threshold is fitted."""

    def picture(self, request: BatchRequest) -> Pixels:
        """The samples of a request, with their labels."""

    def validation_pictures(self, model: nn.Module, metrics: Metrics) -> dict[str, Pixels]: ...

    def evidence(self, requests: Sequence[BatchRequest]) -> tuple[dict[str, Tensor], list[str]]:
        """The samples as tensors, and the names of their files, to debug a step with."""
