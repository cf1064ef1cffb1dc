"""Takes in a stream's frames as they come, on a thread of its own, so that a slow reader never falls behind."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime
from typing import NamedTuple

from foveal.core.errors import InputError
from foveal.core.messages import duration, note, warn
from foveal.media.live.addresses import Address
from foveal.media.live.connections import Connection, Picture, connect

_LONGEST_WAIT_SECONDS = 0.25
"""A frame that has waited longer is dropped if there is a newer one. A burst from the network is not."""
_MOST_WAITING = 32
_RETRY_SECONDS = (0.25, 5.0)
_MOST_JUMP_SECONDS = 5.0


class Arrival(NamedTuple):
    number: int
    """Among all that were received, from 1."""
    seconds: float
    time: datetime
    received: float
    """By the monotonic clock."""
    picture: Picture


class Clock:
    """Seconds since the first frame: by the stream's timestamps where they can be believed, and else by arrival."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._timestamp: float | None = None
        self._received: float | None = None

    def tick(self, timestamp: float | None, received: float) -> float:
        waited = 0 if self._received is None else received - self._received
        stated = 0 if timestamp is None or self._timestamp is None else timestamp - self._timestamp
        self._seconds += stated if 0 < stated < waited + _MOST_JUMP_SECONDS else waited
        self._timestamp, self._received = timestamp, received
        return self._seconds

    def interrupt(self) -> None:
        """The next connection's timestamps have a start of their own."""
        self._timestamp = None


class Receiver:
    """Connects again after each break, for as long as it takes. A recording loses no frame, and is read once."""

    def __init__(self, address: Address, connection: Connection, on_break: Callable[[], None]) -> None:
        self._on_break = on_break
        self.is_damaged = False
        self._address, self._is_recording = address, connection.is_recording
        self._waiting: deque[Arrival] = deque(maxlen=_MOST_WAITING)
        self._changed = threading.Condition()
        self._clock, self._count = Clock(), 0
        self._broken_at: float | None = None
        self._is_over = False
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=[connection], name="foveal-receiver", daemon=True)
        self._thread.start()

    def take(self, deadline: float) -> Arrival | None:
        """The oldest frame that is still fresh. None at a recording's end, or at `deadline` on the monotonic clock."""
        with self._changed:
            while not (self._waiting or self._is_over) and time.monotonic() < deadline:
                self._changed.wait(0.1)  # On Windows, Ctrl-C does not end a wait.
            if self._failure:
                raise self._failure
            if not self._waiting or (now := time.monotonic()) >= deadline:
                return None
            stale = now - _LONGEST_WAIT_SECONDS
            while not self._is_recording and len(self._waiting) > 1 and self._waiting[0].received < stale:
                self._waiting.popleft()
            self._changed.notify_all()
            return self._waiting.popleft()

    def close(self) -> None:
        """A thread that waits for a silent stream is left to end at its timeout."""
        self._end()
        self._thread.join(1)

    def _end(self) -> None:
        with self._changed:
            self._is_over = True
            self._changed.notify_all()

    def _run(self, first: Connection) -> None:
        connection: Connection | None = first
        try:
            while connection:
                with closing(connection):
                    self._receive(connection)
                connection = None if self._is_recording or self._is_over else self._reconnected()
        except Exception as error:
            self._failure = error
        finally:
            self._end()

    def _receive(self, connection: Connection) -> None:
        for picture in connection.pictures():
            with self._changed:
                while self._is_recording and len(self._waiting) == _MOST_WAITING and not self._is_over:
                    self._changed.wait()
                if self._is_over:
                    return
                if picture is None:
                    self.is_damaged = True
                    continue
                now = time.monotonic()
                if self._broken_at is not None:
                    note(f"{self._address.shown} is back after {duration(now - self._broken_at)}.")
                self._count, self._broken_at = self._count + 1, None
                seconds = self._clock.tick(picture.timestamp, now)
                self._waiting.append(Arrival(self._count, seconds, datetime.now().astimezone(), now, picture))
                self._changed.notify_all()

    def _reconnected(self) -> Connection | None:
        """None if the receiver is closed first."""
        if self._broken_at is None:
            self._broken_at = time.monotonic()
            self._on_break()
            warn(f"{self._address.shown} broke off. Trying again until it is back.")
        self._clock.interrupt()
        least, most = _RETRY_SECONDS
        while True:
            pause = min(most, least + (time.monotonic() - self._broken_at) / 4)
            with self._changed:
                if self._changed.wait_for(lambda: self._is_over, pause):
                    return None
            with suppress(InputError):
                return connect(self._address)
