"""`counts.csv` and `events.csv`."""

import math
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from foveal.core.files import write_atomically
from foveal.media.tables import csv_lines
from foveal.media.video_sources import VideoFrame
from foveal.media.writers import GrowingText
from foveal.tracking.counting.counter import Counter, Event

_TOTALS = ("in", "out", "visits", "seconds")
_COUNTS = ("sequence", "name", "class", *_TOTALS)
_EVENTS = ("sequence", "seconds", "name", "event", "class", "track", "duration", "time")
_REFRESH_SECONDS, _IDLE_REFRESH_SECONDS = 1, 10
"""Writing durably takes a frame's time. With no events, only the seconds inside zones change."""


class CountTables:
    """The tables of one folder, for its sequences in turn. Those of a live source keep an earlier start's rows."""

    def __init__(self, folder: Path, live: bool) -> None:
        self._events, self._path = (
            GrowingText(folder / "events.csv", csv_lines([_EVENTS]), live=live),
            folder / "counts.csv",
        )
        self._finished = self._path.read_bytes() if self._path.is_file() else csv_lines([_COUNTS])
        self._live, self._refreshed, self._is_behind = live, -math.inf, False

    def add(self, sequence: str, counter: Counter, events: Sequence[Event], frame: VideoFrame) -> None:
        """What `frame` has brought. A live source's totals are kept up to date, since it may end in a kill."""
        self._write_events(sequence, events, frame)
        self._is_behind |= bool(events)
        pause = _REFRESH_SECONDS if self._is_behind else _IDLE_REFRESH_SECONDS
        if self._live and frame.seconds >= self._refreshed + pause:
            write_atomically(self._path, self._with_totals(sequence, counter), durable=True)
            self._refreshed, self._is_behind = frame.seconds, False

    def finish(self, sequence: str, counter: Counter, last: VideoFrame) -> None:
        self._write_events(sequence, counter.finish(), last)
        self._finished = self._with_totals(sequence, counter)
        write_atomically(self._path, self._finished, durable=self._live)

    def close(self) -> None:
        self._events.close()

    def _write_events(self, sequence: str, events: Sequence[Event], frame: VideoFrame) -> None:
        def time_of(event: Event) -> str | None:
            moment = frame.time and frame.time - timedelta(seconds=frame.seconds - event.seconds)
            return moment.isoformat(timespec="milliseconds") if moment else None

        self._events.write(csv_lines((sequence, *event, time_of(event)) for event in events))

    def _with_totals(self, sequence: str, counter: Counter) -> bytes:
        return self._finished + csv_lines(
            (sequence, place.name, name, *map(counter.totals(place.name, name).get, _TOTALS))
            for place in counter.places
            for name in counter.classes or [""]
        )
