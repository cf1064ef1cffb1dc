"""The few counters that, with the learner's tensors, make up a checkpoint."""

from typing import Any

import msgspec

from foveal.engine.plan import Plan

STATE_FORMAT = 1


class Scored(msgspec.Struct, frozen=True):
    step: int
    score: float | None
    """None in a run with no validation."""
    metrics: dict[str, Any]


class TrainerState(msgspec.Struct, kw_only=True):
    format: int = STATE_FORMAT
    settings: dict[str, Any]
    """The run's `config.yaml` as it was written, to notice edits by."""
    plan: Plan
    step: int = 0
    updates: int = 0
    skipped: int = 0
    skipped_in_a_row: int = 0
    stage: int = -1
    """The last stage that was entered."""
    seconds: float = 0.0
    update_seconds: float = 0.0
    """The part of `seconds` that went into updates."""
    evaluation_owed: bool = False
    last: Scored | None = None
    best: Scored | None = None
    """The latest that scored within the validation set's noise of the peak."""
    peak: Scored | None = None
    validation_share: float = 1.0
    """Of the validation images, where a time budget cannot afford them all."""
    ending: str | None = None
    """Why the run is over, once it is."""
    published: bool = True
    """Whether the model files show the last evaluation. The checkpoint is saved first, so they can be made again."""
    metrics_bytes: int = 0
    """The length of `metrics.jsonl`. What a killed run wrote beyond it is cut, and written again."""

    @property
    def is_over(self) -> bool:
        return self.ending is not None and self.published
