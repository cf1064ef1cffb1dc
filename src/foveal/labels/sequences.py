"""What video adds to a split."""

from dataclasses import dataclass, field
from typing import Literal

from foveal.geometry.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class MotRows:
    """The N rows of a MOTChallenge file: not clipped, filtered or repaired, since trackers are scored on these."""

    frames: Ints
    """(N,) counted from 1, even where the file counts from 0."""
    track_ids: Ints
    """(N,) -1 for a detection."""
    boxes: Floats
    """(N, 4) x1, y1, x2, y2."""
    confidences: Floats
    """(N,) a detection's score; in ground truth, the flag whose 0 means "do not score"."""
    classes: Ints
    """(N,) the file's own ids, and -1 where it has none."""
    visibilities: Floats
    """(N,) -1 where the file has none."""
    lines: Ints
    """(N,) each row's line in the file."""
    counted_from_zero: bool = False


@dataclass(frozen=True, eq=False)
class VideoSequence:
    name: str
    length: int
    """Its number of frames, of which a split may hold only some."""
    frame_rate: float | None = None
    rows: MotRows | None = None
    """Where the labels are MOT's: all of them, distractors included."""
    benchmark: Literal["MOT17", "MOT20"] | None = None
    """Whose distractor rules apply to `rows`. MOT16 has MOT17's."""
    class_names: dict[int, str] = field(default_factory=dict)
    """By the ids in `rows`, which each sequence may give in its own way. A row with no class has the id 1."""
    may_be_longer: bool = False
    """Whether `length` is only the last frame with a label, since neither frames nor a stated length were found."""
