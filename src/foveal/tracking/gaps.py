"""Fills in the frames in which a track was lost. It looks ahead, so it is not for a live camera."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import TypeVar

import numpy as np

from foveal.core.instances import Instances

T = TypeVar("T")
_LONGEST_SECONDS, _LONGEST_FRAMES = 1.0, 60


def fill_gaps(frames: Iterable[tuple[T, Instances]], frame_rate: float) -> Generator[tuple[T, Instances], None, None]:
    """The same frames, with objects moved in a straight line across each short gap. They come one longest gap late.

    A filled object has no mask, and the lower score of its two ends.
    """
    longest = min(_LONGEST_FRAMES, max(1, round(_LONGEST_SECONDS * frame_rate)))
    waiting: deque[tuple[T, list[Instances]]] = deque()
    last_seen: dict[int, tuple[int, Instances, int]] = {}
    for now, (frame, found) in enumerate(frames):
        objects = found.replace(frame=None, embeddings=None)
        for row, track in enumerate(objects.tracks.tolist()):
            if track in last_seen and (gap := now - last_seen[track][0] - 1):
                _, earlier, earlier_row = last_seen[track]
                for back, filled in enumerate(_between(objects[row], earlier[earlier_row], gap), 1):
                    waiting[-back][1].append(filled)
            last_seen[track] = now, objects, row
        last_seen = {track: seen for track, seen in last_seen.items() if now - seen[0] <= longest}
        waiting.append((frame, [objects]))
        if len(waiting) > longest:
            oldest, parts = waiting.popleft()
            yield oldest, Instances.concatenate(parts)
    yield from ((frame, Instances.concatenate(parts)) for frame, parts in waiting)


def _between(start: Instances, end: Instances, steps: int) -> Iterator[Instances]:
    scores = np.minimum(start.confidence, end.confidence)
    for share in np.linspace(0, 1, steps + 2)[1:-1].tolist():
        shapes = {own.field: own.between(start.column(own), end.column(own), share) for own in start.geometries}
        yield start.replace(scores=scores, **shapes)
