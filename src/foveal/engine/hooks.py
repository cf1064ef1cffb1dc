"""How a program watches a run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Update:
    step: int
    """Batches done so far."""
    total_steps: int
    """Under a time budget this is an estimate, which moves."""
    epoch: float
    stage: str
    loss: float
    losses: dict[str, float]
    rates: dict[str, float]
    """The learning rate of each group of parameters that trains."""
    gradient_norm: float
    gradient_norms: dict[str, float]
    """The `detector`'s and the `tracker`'s, of those that train."""
    skipped: bool
    images_per_second: float
    waiting_share: float
    """The share of recent time spent waiting for data."""
    seconds_left: float


class Hook:
    """Override what you need. Hooks run on rank 0 only, in the order given, and cannot change the run.

    A resumed run calls `on_start` again, and repeats the calls made since the last checkpoint.
    """

    def on_start(self, run: Path, settings: dict[str, Any], step: int) -> None:
        """Before the first step. `settings` is what `config.yaml` holds; `step` is above 0 on resuming."""

    def on_stage(self, name: str, step: int) -> None:
        """When a stage is entered."""

    def on_update(self, update: Update) -> None:
        """After each optimizer update, skipped ones too."""

    def on_evaluation(self, metrics: dict[str, Any], step: int, is_best: bool) -> None:
        """After each evaluation, once the model files are written."""

    def on_picture(self, file: Path, step: int) -> None:
        """After a picture is written to `samples/`."""

    def on_end(self, finished: bool) -> None:
        """Last of all, even after a failure."""
