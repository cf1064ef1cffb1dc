"""A camera or a stream as a video source."""

import math
import os
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from time import monotonic

from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.core.messages import counted, note, warn
from foveal.media.live.addresses import parse_address
from foveal.media.live.connections import Connection, connect
from foveal.media.live.receiver import Receiver
from foveal.media.video_sources import VideoFrame, VideoSource, usable_frame_rate

_FASTEST_RATE = 240
"""Some cameras state their clock's rate, 90,000, as that of their frames."""
_SETTLING_SECONDS = 10
_SMOOTH_RATE = 10
"""With fewer frames a second, a tracker loses fast or small objects."""


class LiveSource(VideoSource):
    """It goes on until it is interrupted, or for `seconds`. It connects when it is first needed."""

    is_live = True

    def __init__(self, source: str | os.PathLike[str] | int, seconds: float | None = None) -> None:
        self.address = parse_address(source)
        super().__init__(self.address.name, Path(self.address.name))
        self._seconds = seconds or math.inf

    @property
    def has_frames(self) -> bool:
        return True

    @property
    def frame_rate(self) -> float:
        stated = self._connection.frame_rate
        return usable_frame_rate(stated if stated and stated <= _FASTEST_RATE else None)

    def open(self) -> None:
        """Connect now, so that a wrong address is found before anything is written."""
        stop = "" if self._connection.is_recording else " Ctrl-C stops."
        note(f"Connected to {self.address.shown}.{stop}")

    def frames(self, decoding: Decoding, doing: str) -> Iterator[VideoFrame]:
        """Those that the reader has time for."""
        connection, rate, last, seconds = self._connection, self.frame_rate, 0, None
        taken, has_warned = 0, False
        with closing(Receiver(self.address, connection, self._count_break)) as receiver:
            deadline = monotonic() + self._seconds
            while arrival := receiver.take(deadline):
                skipped = 0 if seconds is None else max(0, round((arrival.seconds - seconds) * rate) - 1)
                last, seconds, taken = arrival.number, arrival.seconds, taken + 1
                if not has_warned and seconds > _SETTLING_SECONDS:
                    has_warned = self._warn_if_slow(taken, last, seconds)
                yield VideoFrame(last, seconds, self.address.shown, arrival.picture.pixels(), skipped, arrival.time)
        if not last:
            raise InputError("sent no frame that can be decoded", "Check the camera's settings.", self.address.shown)
        if connection.is_recording and receiver.is_damaged:
            self.flaws.append("it is damaged or cut short")
            warn(f"{self.address.shown}: {self.flaws[0]}. Kept the {counted(last, 'frame')} that could be read.")

    def _count_break(self) -> None:
        self.breaks += 1

    def _warn_if_slow(self, taken: int, received: int, seconds: float) -> bool:
        if is_slow := taken < min(received / 2, _SMOOTH_RATE * seconds):
            warn(
                f"There is time for only {taken / seconds:.2g} of {self.address.shown}'s {received / seconds:.0f} "
                "frames a second, so fast objects will be missed. A smaller model or an export keeps up better."
            )
        return is_slow

    @cached_property
    def _connection(self) -> Connection:
        return connect(self.address)
