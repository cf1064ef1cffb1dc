"""One track's way across one line, or in and out of one zone."""

from foveal.tracking.counting.places import Place, Point, Zone

_SETTLING_SECONDS = 1.0
"""After this long just inside a zone's edge, an object has entered."""


class Passage:
    """A crossing holds once the object is a margin past the edge, so that jitter on the edge counts once."""

    def __init__(self, place: Place, point: Point, seconds: float) -> None:
        self.place = place
        self._point, self._seconds, self._depth = point, seconds, place.depth(point)
        self.is_in = self._is_over = self._depth > 0
        """Where the crossings that hold have left it. `_is_over` is where it is now."""
        self.since = self._crossed = seconds
        """The time of the last crossing that holds. `_crossed` is that of the very last."""
        self._went_through = False
        self._farthest, self._margin = abs(self._depth), 0.0

    @property
    def until(self) -> float:
        """The last moment at which it is known to have been on the side of `is_in`."""
        return self._seconds if self._is_over == self.is_in else self._crossed

    def move(self, point: Point, seconds: float, margin: float) -> bool:
        """Whether a crossing now holds. Going around the end of a line changes the side, but is no crossing."""
        depth = self.place.depth(point)
        if depth and (depth > 0) != self._is_over:
            share = self._depth / (self._depth - depth)
            x, y = (before + share * (now - before) for before, now in zip(self._point, point, strict=True))
            self._is_over, self._went_through = depth > 0, self.place.spans((x, y))
            self._crossed = self._seconds + share * (seconds - self._seconds)
        self._point, self._seconds, self._depth = point, seconds, depth
        self._margin = min(margin, self.place.most_margin)
        if self._is_over == self.is_in:
            self._farthest = max(self._farthest, abs(depth))
            return False
        stays = isinstance(self.place, Zone) and self._is_over and seconds - self._crossed >= _SETTLING_SECONDS
        return (stays or abs(depth) >= self._margin) and self._settle()

    def end(self) -> bool:
        """Whether a last crossing holds: the track ends within the margin, but has moved by more than jitter."""
        return self._is_over != self.is_in and self._farthest + abs(self._depth) >= self._margin and self._settle()

    def _settle(self) -> bool:
        self.is_in, self.since, self._farthest = self._is_over, self._crossed, abs(self._depth)
        return self._went_through
