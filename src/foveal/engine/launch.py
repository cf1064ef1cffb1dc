"""Starting and joining a group of ranks."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import torch
import torch.distributed as dist

from foveal.core.errors import FovealError, InputError, first_line
from foveal.engine.heartbeat import LOST_REMEDY, Heartbeat, post_failure, posted_failure
from foveal.engine.ranks import Ranks

_PARENT_PORT = "FOVEAL_PARENT_PORT"


def is_launched_rank() -> bool:
    """Whether `launched` started this process, whose rank 0 has then opened the run already."""
    return _PARENT_PORT in os.environ


@contextmanager
def joined(ranks: Ranks, device: torch.device) -> Iterator[None]:
    """Be one of the ranks that `torchrun`, or `launched`, has started."""
    if ranks.count == 1 or dist.is_initialized():
        yield
    elif is_launched_rank():
        with _process_group(ranks, device, dist.TCPStore("127.0.0.1", int(os.environ[_PARENT_PORT]))):
            yield
    else:
        store, _, _ = next(dist.rendezvous("env://"))
        with _process_group(ranks, device, _fresh_prefix(store, ranks)):
            yield


@contextmanager
def launched(count: int, device: torch.device, arguments: Sequence[str]) -> Iterator[Ranks]:
    """Become rank 0 of `count` on this machine. The others run `foveal ARGUMENTS`."""
    if device.type == "cuda" and count > torch.cuda.device_count():
        raise InputError(f"--devices {count} is more than the {torch.cuda.device_count()} GPUs here", "Ask for fewer.")
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    own_threads, threads = torch.get_num_threads(), max(1, torch.get_num_threads() // count)
    shared = {_PARENT_PORT: store.port, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count, "OMP_NUM_THREADS": threads}
    children = [
        subprocess.Popen(
            [sys.executable, "-m", "foveal", *arguments],
            env=os.environ | {key: str(value) for key, value in (shared | {"RANK": rank, "LOCAL_RANK": rank}).items()},
            stdout=subprocess.DEVNULL,
        )
        for rank in range(1, count)
    ]
    ranks = Ranks(0, count, 0, count)
    torch.set_num_threads(threads)
    try:
        while store.add("arrived", 0) < count - 1:
            if dead := [rank for rank, child in enumerate(children, 1) if child.poll() is not None]:
                raise FovealError(f"rank {dead[0]} ended before it joined", LOST_REMEDY)
            time.sleep(0.05)
        with _process_group(ranks, device, store):
            yield ranks
    finally:
        torch.set_num_threads(own_threads)
        for child in children:
            with suppress(subprocess.TimeoutExpired):
                child.wait(10)
            child.kill()
            child.wait()


def _fresh_prefix(store: dist.Store, ranks: Ranks) -> dist.Store:
    """A part of the store that this start alone uses.

    `torchrun` may keep one store across restarts, with the addresses of dead workers in it, and its count of restarts
    differs between machines. So each rank posts a new token, and takes the prefix that rank 0 answers it with.
    """
    token = os.urandom(8).hex()
    if not ranks.leads:
        store.set(f"token/{ranks.rank}", token)
        prefix = store.get(f"prefix/{token}").decode()
        store.add(f"{prefix}/answered", 1)
        return dist.PrefixStore(prefix, store)
    while store.add(f"{token}/answered", 0) < ranks.count - 1:
        for rank in range(1, ranks.count):
            store.set(f"prefix/{store.get(f'token/{rank}').decode()}", token)
        time.sleep(0.1)
    return dist.PrefixStore(token, store)


@contextmanager
def _process_group(ranks: Ranks, device: torch.device, store: dist.Store) -> Iterator[None]:
    store.add("arrived", 1)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo", store=store, rank=ranks.rank, world_size=ranks.count
    )
    heartbeat = Heartbeat(ranks, store.clone())
    try:
        yield
        dist.barrier()
    except Exception as error:
        # Gloo reports a closed connection as a plain RuntimeError, so only its text tells it from our own faults.
        if isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "gloo" in str(error).lower()):
            cause = posted_failure(store) or "another rank died or cannot be reached"
            raise FovealError(f"rank {ranks.rank} stops, because {cause}", LOST_REMEDY) from error
        post_failure(store, f"rank {ranks.rank} failed ({first_line(error)})")
        raise
    finally:
        heartbeat.stop()
        # NCCL's orderly shutdown would wait for ranks that may be gone.
        if device.type != "cuda" or sys.exception() is None:
            dist.destroy_process_group()
