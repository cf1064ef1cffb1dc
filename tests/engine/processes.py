"""Runs test functions in real processes. They are forked from one server, so torch is imported only once."""

import math
import multiprocessing
import os
import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from foveal.engine import loop

PATIENCE = 900
"""Seconds after which a process counts as hung, even on a machine that is very busy."""

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["foveal.api.train", "torch._dynamo"])


class Ended(NamedTuple):
    result: Any
    """What the function returned or raised; None if the process died."""
    errors: str
    status: int


def _call(function, arguments, environment, log, pipe):
    os.environ.update(environment)
    os.dup2(os.open(log, os.O_WRONLY), 2)
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork", force=True)  # or loader workers would start a server of their own
    loop._SAVE_SECONDS = math.inf
    try:
        pipe.send(function(*arguments))
    except Exception as error:
        pipe.send(error)


class Process:
    def __init__(self, function, arguments, environment, log):
        self._log, (self._pipe, theirs) = log, _context.Pipe(duplex=False)
        self._process = _context.Process(target=_call, args=(function, arguments, environment, log, theirs))
        self._process.start()
        theirs.close()

    def wait(self):
        assert self._pipe.poll(PATIENCE)
        try:
            result = self._pipe.recv()
        except EOFError:
            result = None
        self._process.join(PATIENCE)
        return Ended(result, Path(self._log).read_text(), self._process.exitcode)

    def kill(self):
        self._process.kill()
        self._process.join()


@contextmanager
def started(function, *arguments, environments=({},)):
    """A process for each environment. None outlives the block."""
    processes = []
    with tempfile.TemporaryDirectory() as logs:
        try:
            for number, environment in enumerate(environments):
                (log := Path(logs) / str(number)).touch()
                processes.append(Process(function, arguments, environment, log))
            yield processes
        finally:
            for process in processes:
                process.kill()


def alone(function, *arguments):
    with started(function, *arguments) as (process,):
        return process.wait()


class Agent:
    """What `torchrun` gives its workers: a store that outlives them, and their places in the environment."""

    def __init__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        self._store = dist.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())

    @contextmanager
    def start(self, count, function, *arguments):
        shared = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(self._store.port),
            "TORCHELASTIC_USE_AGENT_STORE": "True",
            "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
            "WORLD_SIZE": str(count),
            "LOCAL_WORLD_SIZE": str(count),
        }
        places = [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]
        with started(function, *arguments, environments=places) as processes:
            yield processes

    def run(self, count, function, *arguments):
        with self.start(count, function, *arguments) as processes:
            return [process.wait() for process in processes]


def on_ranks(count, function, *arguments):
    """What the function returns on each rank. It must succeed on all."""
    ranks = Agent().run(count, function, *arguments)
    for ended in ranks:
        assert not isinstance(ended.result, Exception), (ended.result, ended.errors)
        assert ended.status == 0, ended.errors
    return [ended.result for ended in ranks]


def rank():
    return int(os.environ.get("RANK", 0))
