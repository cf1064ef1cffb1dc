"""Ends a rank whose peers are gone. A lost machine closes no socket, so a collective would wait for half an hour."""

import os
import sys
import threading
import time
from contextlib import suppress

import torch.distributed as dist

from foveal.engine.ranks import Ranks

LOST_REMEDY = "The run's last saved state is intact: go on with `foveal train --resume`."
_BEAT_SECONDS = 2
_SILENCE_SECONDS = 40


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

    def __init__(self, ranks: Ranks, store: dist.Store) -> None:
        self._ranks, self._store = ranks, store
        self._heard = dict.fromkeys(range(ranks.count), time.monotonic())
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
        beats = dict.fromkeys(self._heard, 0)
        with suppress(RuntimeError):
            while not self._done.wait(_BEAT_SECONDS):
                for rank, last in beats.items():
                    beats[rank] = self._store.add(f"beat/{rank}", int(rank == self._ranks.rank))
                    if beats[rank] > last:
                        self._heard[rank] = time.monotonic()
                self._failure = posted_failure(self._store)

    def _watch(self) -> None:
        while not self._done.wait(_BEAT_SECONDS):
            others = {rank: when for rank, when in self._heard.items() if rank != self._ranks.rank}
            quietest = min(others, key=others.__getitem__)
            if time.monotonic() - others[quietest] > _SILENCE_SECONDS:
                cause = self._failure or f"rank {quietest} has not answered for {_SILENCE_SECONDS} seconds"
                print(f"error: rank {self._ranks.rank} stops, because {cause}. {LOST_REMEDY}", file=sys.stderr)
                os._exit(1)
