"""`foveal.Counter`."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from foveal.core.errors import InputError, suggest
from foveal.core.instances import Instances
from foveal.geometry.arrays import Pixels
from foveal.tracking.counting.drawing import draw_places
from foveal.tracking.counting.passage import Passage
from foveal.tracking.counting.places import Line, Place, Places, Zone, make_places

Totals: TypeAlias = dict[str, float]
Kind: TypeAlias = Literal["in", "out", "enter", "exit"]
ANCHORS = {"centre": 0.5, "bottom": 1.0}
"""How far down its box an object is taken to be."""
_PATIENCE_SECONDS = 3.0
_LEAST_MARGIN = 2.0


class Event(NamedTuple):
    seconds: float
    """When the object crossed, which is a little before that is certain."""
    name: str
    kind: Kind
    class_name: str
    track: int
    duration: float | None = None
    """On an exit, the seconds that the visit lasted."""


@dataclass
class _Track:
    id: int
    class_name: str
    seen: float
    passages: list[Passage]


class Counter:
    """Counts the tracks of one video that cross lines and that enter zones, a frame at a time.

    `lines` gives each name its x1, y1, x2, y2, and `zones` its corners, in pixels. A crossing is `in` if it goes to
    the left of someone who walks from the first point to the second. `anchor` is `centre` or `bottom`.
    """

    def __init__(self, lines: Places = (), zones: Places = (), *, anchor: str = "centre") -> None:
        if anchor not in ANCHORS:
            raise InputError(f"there is no anchor {anchor!r}", suggest(str(anchor), ANCHORS))
        self.places = make_places(lines, zones)
        self._anchor, self._seconds = ANCHORS[anchor], -math.inf
        self._tracks: dict[int, _Track] = {}
        self._classes: set[str] = set()
        self._sums: defaultdict[tuple[str, str, str], float] = defaultdict(int)

    @property
    def lines(self) -> dict[str, Totals]:
        """`{"door": {"in": 3, "out": 1}}`."""
        return {line.name: self.totals(line.name) for line in self.places if isinstance(line, Line)}

    @property
    def zones(self) -> dict[str, Totals]:
        """`{"till": {"visits": 2, "seconds": 9.5}}`, with the visits that are still going on."""
        return {zone.name: self.totals(zone.name) for zone in self.places if isinstance(zone, Zone)}

    @property
    def classes(self) -> list[str]:
        """Those of all tracks so far, whether or not they were counted."""
        return sorted(self._classes)

    def totals(self, name: str, class_name: str | None = None) -> Totals:
        """Those of one line or zone, for one class or for all."""
        places, classes = (
            {place.name: place for place in self.places},
            self.classes if class_name is None else [class_name],
        )
        if name not in places:
            raise InputError(f"there is no line or zone {name!r}", suggest(name, places))

        def total(key: str) -> float:
            return sum(self._sums.get((name, own, key), 0) for own in classes)

        if isinstance(places[name], Line):
            return {"in": total("in"), "out": total("out")}
        staying = sum(
            visit.until - visit.since for track, visit in self._visits(places[name]) if track.class_name in classes
        )
        return {"visits": total("enter"), "seconds": round(float(total("seconds") + staying), 3)}

    def update(self, tracked: Instances, seconds: float) -> list[Event]:
        """Take in a frame's objects, as a tracker gives them, and its time. Returns what has become certain."""
        if len(tracked) and tracked.track_ids is None:
            raise InputError("these objects have no track ids to count by", "Pass them through a tracker first.")
        if not self._seconds <= seconds < math.inf:
            raise InputError(f"a frame at {seconds} s cannot follow the last", "Make a new counter for each video.")
        self._seconds = seconds
        events: list[Event] = []
        tracked = tracked[(tracked.tracks >= 0) & np.isfinite(tracked.boxes).all(axis=1)]
        for track_id, name, box in zip(
            *(own.tolist() for own in (tracked.tracks, tracked.names, tracked.boxes)), strict=True
        ):
            events += self._observe(track_id, name, *box)
        return events + self._end_tracks(seconds - _PATIENCE_SECONDS)

    def finish(self) -> list[Event]:
        """End every track, after the last frame. Returns the crossings and the exits that this makes certain."""
        return self._end_tracks(math.inf)

    def draw(self, image: Pixels) -> Pixels:
        """The lines and zones with their counts so far, on a copy of an RGB image."""
        captions = []
        for place in self.places:
            totals = self.totals(place.name)
            if isinstance(place, Line):
                captions.append(f"{place.name}: {totals['in']} in, {totals['out']} out")
            else:
                captions.append(f"{place.name}: {totals['visits']} entered, {len(self._visits(place))} inside")
        return draw_places(image, self.places, captions)

    def _visits(self, zone: Place) -> list[tuple[_Track, Passage]]:
        passages = ((track, track.passages[self.places.index(zone)]) for track in self._tracks.values())
        return [(track, passage) for track, passage in passages if passage.is_in]

    def _observe(
        self, track_id: int, name: str, left: float, top: float, right: float, bottom: float
    ) -> Iterator[Event]:
        point, now = ((left + right) / 2, top + self._anchor * (bottom - top)), self._seconds
        if track := self._tracks.get(track_id):
            track.seen, margin = now, max(_LEAST_MARGIN, min(right - left, bottom - top) / 2)
            for passage in track.passages:
                since = passage.since
                if passage.move(point, now, margin):
                    yield self._crossing(track, passage, since)
            return
        track = self._tracks[track_id] = _Track(track_id, name, now, [Passage(own, point, now) for own in self.places])
        self._classes.add(name)
        yield from (self._crossing(track, passage, now) for passage in track.passages if _is_visit(passage))

    def _end_tracks(self, seen_before: float) -> list[Event]:
        events = []
        for track in [track for track in self._tracks.values() if track.seen < seen_before]:
            del self._tracks[track.id]
            for passage in track.passages:
                since = passage.since
                if passage.end():
                    events.append(self._crossing(track, passage, since))
                if _is_visit(passage):
                    events.append(self._event(track, passage, "exit", passage.until, passage.until - passage.since))
        return events

    def _crossing(self, track: _Track, passage: Passage, last_crossing: float) -> Event:
        if isinstance(passage.place, Line):
            return self._event(track, passage, "in" if passage.is_in else "out", passage.since)
        if passage.is_in:
            return self._event(track, passage, "enter", passage.since)
        return self._event(track, passage, "exit", passage.since, passage.since - last_crossing)

    def _event(
        self, track: _Track, passage: Passage, kind: Kind, seconds: float, duration: float | None = None
    ) -> Event:
        name = passage.place.name
        self._sums[name, track.class_name, kind] += 1
        self._sums[name, track.class_name, "seconds"] += duration or 0
        return Event(round(seconds, 3), name, kind, track.class_name, track.id, duration and round(duration, 3))


def _is_visit(passage: Passage) -> bool:
    return passage.is_in and isinstance(passage.place, Zone)
