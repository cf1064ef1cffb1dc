"""All that a report is made from. Any part may be absent: the page shows what there is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from foveal.core.card import ModelCard
from foveal.core.instances import Instances
from foveal.labels.dataset import Split
from foveal.labels.findings import Finding
from foveal.metrics.detection import Metrics, deciding_scores
from foveal.reporting.analysis import Analysis
from foveal.reporting.history import History
from foveal.reporting.sizes import TooSmall, too_small


@dataclass(frozen=True)
class Training:
    history: History
    config: str
    """The text of `config.yaml`."""
    ending: str | None
    """Why the run is over, once it is."""
    seconds: float | None
    has_model: bool
    best_step: int | None
    validates: bool
    undertrained: str | None = None
    """What to tell the user, if it was too short."""
    needed_length: str = ""
    """The option that would give it long enough, such as `--time 5m`."""


class Predicted(NamedTuple):
    split: Split
    found: Sequence[Instances]
    """Each image's objects down to the scoring threshold, with the split's class indices."""
    class_agnostic: bool = False


@dataclass(frozen=True, kw_only=True)
class ReportData:
    model: str
    """What to call it in a command."""
    data: tuple[str, ...]
    data_options: Mapping[str, object] = field(default_factory=dict)
    """The other keywords that the data was read with."""
    card: ModelCard
    is_export: bool = False
    metrics: Metrics
    settings: Mapping[str, object]
    """Those that the card does not hold."""
    training: Training | None = None
    predicted: Predicted | None = None
    splits: Mapping[str, Split] = field(default_factory=dict)
    findings: Sequence[Finding] | None = None
    """None if the data could not be read."""
    notices: Sequence[str] = ()
    """What the page lacks, and why."""

    @property
    def scores(self) -> Metrics:
        """Those of the geometry that decides which model is best, or nothing if no detector was scored."""
        return deciding_scores(self.metrics)

    @cached_property
    def analysis(self) -> Analysis | None:
        return Analysis(*self.predicted, self.metrics) if self.predicted else None

    @cached_property
    def small_classes(self) -> list[TooSmall]:
        return too_small(self.analysis, self.card) if self.analysis else []
