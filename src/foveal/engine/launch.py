"""Starting and joining a group of ranks."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

from foveal.core.errors import FovealError, InputError, first_line
from foveal.core.messages import printable
from foveal.engine.heartbeat import LOST_REMEDY, Heartbeat, post_failure, posted_failure
from foveal.engine.ranks import Ranks

_PARENT_PORT = "FOVEAL_PARENT_PORT"
_GLOO_INTERFACE = "GLOO_SOCKET_IFNAME"
_LOOPBACK = "127.0.0.1"
_CONNECTING = timedelta(seconds=30)
_WAITING = timedelta(hours=1)
"""The longest wait for a rank that is alive. Rank 0 reads the data and fetches the weights while the others wait."""
_HAS_LIBUV = sys.platform != "win32"

_Children = Sequence[subprocess.Popen[bytes]]


def require_devices(count: int, first: torch.device) -> None:
    usable = torch.cuda.device_count() - (first.index or 0) if first.type == "cuda" else 1
    if count > usable and first.type != "cpu":
        raise InputError(f"--devices {count} is more than the {usable} here from {first} on", "Ask for fewer.")


def is_launched_rank() -> bool:
    """Whether `launched` started this process, whose rank 0 has then opened the run already."""
    return _PARENT_PORT in os.environ


@contextmanager
def joined(ranks: Ranks, device: torch.device) -> Iterator[None]:
    """Be one of the ranks that `torchrun`, or `launched`, has started."""
    if ranks.count == 1 or dist.is_initialized():
        yield
    elif is_launched_rank():
        try:
            parent = dist.TCPStore(_LOOPBACK, int(os.environ[_PARENT_PORT]), timeout=_CONNECTING, use_libuv=_HAS_LIBUV)
        except dist.DistError as error:
            raise FovealError(f"rank {ranks.rank} stops, because rank 0 is gone", LOST_REMEDY) from error
        try:
            with _process_group(ranks, device, parent):
                yield
        except FovealError as error:
            if posted_failure(parent):
                sys.exit(error.exit_status)  # Rank 0 says it, once, on the terminal that they share.
            raise
    else:
        store, _, _ = next(dist.rendezvous("env://"))
        with _process_group(ranks, device, _fresh_prefix(store, ranks)):
            yield


@contextmanager
def launched(count: int, device: torch.device, arguments: Sequence[str]) -> Iterator[Ranks]:
    """Become rank 0 of `count` on this machine. The others run `foveal ARGUMENTS`."""
    # Left to itself, the store would listen on every interface.
    listener = socket.create_server((_LOOPBACK, 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore(
        _LOOPBACK,
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
        use_libuv=_HAS_LIBUV,
    )
    own_threads, threads = torch.get_num_threads(), max(1, torch.get_num_threads() // count)
    shared = {_PARENT_PORT: port, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count, "OMP_NUM_THREADS": threads}
    ranks = Ranks(0, count, 0, count)
    with ExitStack() as stack:
        if _GLOO_INTERFACE not in os.environ and sys.platform != "win32":
            os.environ[_GLOO_INTERFACE] = socket.if_indextoname(1)  # loopback
            stack.callback(os.environ.pop, _GLOO_INTERFACE)
        children: list[subprocess.Popen[bytes]] = []
        stack.callback(_kill, children)
        for rank in range(1, count):
            own = {key: str(value) for key, value in (shared | {"RANK": rank, "LOCAL_RANK": rank}).items()}
            command = [sys.executable, "-P", "-m", "foveal", *arguments]
            children.append(subprocess.Popen(command, env=os.environ | own, stdout=subprocess.DEVNULL))
        torch.set_num_threads(threads)
        stack.callback(torch.set_num_threads, own_threads)
        while store.add("arrived", 0) < count - 1:
            if death := _first_death(children):
                raise FovealError(f"{death} before it joined", LOST_REMEDY)
            time.sleep(0.05)
        with _process_group(ranks, device, store, children):
            yield ranks


def _kill(children: _Children) -> None:
    """They write nothing, so they have nothing to finish."""
    for child in children:
        child.kill()
    for child in children:
        child.wait()


def _first_death(children: _Children, seconds: float = 0) -> str | None:
    deadline = time.monotonic() + seconds
    while children and all(child.poll() is None for child in children) and time.monotonic() < deadline:
        time.sleep(0.05)
    ended = [(status, rank) for rank, child in enumerate(children, 1) if (status := child.poll()) is not None]
    if not ended:
        return None
    status, rank = min(ended)  # One that was killed is why the others ended.
    return f"rank {rank} was killed by signal {-status}" if status < 0 else f"rank {rank} ended"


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
def _process_group(ranks: Ranks, device: torch.device, store: dist.Store, children: _Children = ()) -> Iterator[None]:
    heartbeat = None
    try:
        store.set_timeout(_WAITING)
        store.add("arrived", 1)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
        dist.init_process_group(backend, store=store, rank=ranks.rank, world_size=ranks.count, timeout=_WAITING)
        heartbeat = Heartbeat(ranks, store.clone(), lambda: _kill(children))
        yield
        dist.barrier()
    except Exception as error:
        # Gloo reports a closed connection as a plain RuntimeError, so only its text tells it from our own faults.
        if isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "gloo" in str(error).lower()):
            # A process's sockets close a moment before its status can be read.
            cause = posted_failure(store) or _first_death(children, 5) or "another rank died or cannot be reached"
            raise FovealError(f"rank {ranks.rank} stops, because {cause}", LOST_REMEDY) from error
        said = str(error) if isinstance(error, FovealError) else f"{type(error).__name__}: {first_line(error)}"
        post_failure(store, printable(f"rank {ranks.rank} failed ({said})"))
        raise
    finally:
        if heartbeat:
            heartbeat.stop()
            # NCCL's orderly shutdown would wait for ranks that may be gone.
            if device.type != "cuda" or sys.exception() is None:
                dist.destroy_process_group()
