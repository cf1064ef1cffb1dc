"""Ends a rank whose peers are gone. A lost machine closes no socket, so a collective would wait for half an hour."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import count

import torch.distributed as dist

from foveal.core.errors import first_few
from foveal.core.messages import printable
from foveal.engine.ranks import Ranks

LOST_REMEDY = "The run's last checkpoint is intact: go on with `foveal train --resume`."
_BEAT_SECONDS = 2
_MISSED_BEATS = 20


def post_failure(store: dist.Store, cause: str) -> None:
    """Tell the other ranks why the run ends, unless another cause was posted first."""
    with suppress(RuntimeError):
        store.compare_set("failure", "", cause)


def posted_failure(store: dist.Store) -> str | None:
    with suppress(RuntimeError):
        return store.get("failure").decode() if store.check(["failure"]) else None
    return None


class Heartbeat:
    """Every rank beats through the store and listens to all the others."""

    def __init__(self, ranks: Ranks, store: dist.Store, before_exit: Callable[[], None]) -> None:
        self._rank, self._store, self._before_exit = ranks.rank, store, before_exit
        # Silence is counted in this rank's own beats, not in seconds, so a job that was suspended as a whole goes on.
        self._missed = {rank: 0 for rank in range(ranks.count) if rank != ranks.rank}
        self._failure: str | None = None
        self._done = threading.Event()
        # Two threads, because a call to a store on a lost machine hangs.
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._exchange, self._watch)]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._done.set()
        for thread in self._threads:
            thread.join(_BEAT_SECONDS)

    def _exchange(self) -> None:
        heard: dict[int, bytes] = {}
        others = list(self._missed)
        with suppress(RuntimeError):
            for beat in count():
                self._store.set(f"beat/{self._rank}", str(beat))
                if self._done.wait(_BEAT_SECONDS):
                    return
                beats = dict(zip(others, self._store.multi_get([f"beat/{rank}" for rank in others]), strict=True))
                self._missed.update({rank: 0 for rank in others if beats[rank] != heard.get(rank)})
                heard, self._failure = beats, posted_failure(self._store)

    def _watch(self) -> None:
        while not self._done.wait(_BEAT_SECONDS):
            for rank in self._missed:
                self._missed[rank] += 1
            if silent := [rank for rank, missed in self._missed.items() if missed >= _MISSED_BEATS]:
                silence = f"rank {first_few(silent)} has not answered for {_MISSED_BEATS * _BEAT_SECONDS:g} seconds"
                message = f"error: rank {self._rank} stops, because {self._failure or silence}. {LOST_REMEDY}"
                print(printable(message), file=sys.stderr, flush=True)
                self._before_exit()
                os._exit(1)  # The main thread is inside a collective, where no exception can reach it.
