"""Two `torchrun` nodes on loopback survive a killed worker; and how soon the others stop when a rank dies or freezes.

usage: python benchmarks/elastic.py
"""

import os
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from watched import SMALL, finish, last_step, require_identical, running, scenes, train_command, wait_until

OPTIONS = ["--model", "yolox-nano", *SMALL, "--batch", 8, "--workers", 1]


def survive(folder, data):
    arguments, run, log = [data, *OPTIONS, "--epochs", 8], folder / "elastic", folder / "elastic.log"
    finish(train_command(*arguments, "--out", folder / "unbroken", "--devices", 2), log)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    node = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1", "--max-restarts=3"]
    node += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=elastic", "--local-addr=127.0.0.1"]
    node += ["-m", "foveal", "train", *arguments, "--out", run]
    with running(node, log) as first, running(node, log) as second:
        for victim, step in ((second, 10), (first, 22)):
            wait_until(lambda step=step: last_step(run) >= step, first, log)
            (worker,) = victim.children()
            rank, reached = worker.environ()["RANK"], last_step(run)
            worker.kill()
            killed = time.monotonic()
            wait_until(lambda reached=reached: last_step(run) > reached + 1, first, log)
            print(f"rank {rank} killed at step {reached}; past it again after {time.monotonic() - killed:.0f} s")
        if first.wait() or second.wait():
            sys.exit(f"A node failed:\n{log.read_text()[-3000:]}")
    require_identical(run, folder / "unbroken", "two torchrun nodes, against --devices 2")


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def stop(folder, data, victim, number):
    run, log = folder / f"{number.name}-{victim}", folder / f"{number.name}-{victim}.log"
    with running(train_command(data, *OPTIONS, "--epochs", 1000, "--out", run, "--devices", 2), log) as leader:
        wait_until(lambda: last_step(run) >= 3, leader, log)
        ranks = [leader, next(child for child in leader.children() if child.environ().get("RANK") == "1")]
        ranks[victim].send_signal(number)
        sent = time.monotonic()
        while not has_ended(ranks[1 - victim]) and time.monotonic() - sent < 60:
            time.sleep(0.05)
        seconds = time.monotonic() - sent
        if not has_ended(ranks[1 - victim]):
            ranks[1 - victim].kill()
            sys.exit(f"{number.name} to rank {victim}: the other did not stop within a minute")
    print(f"{number.name} to rank {victim}: the other stops in {seconds:.1f} s\n    {log.read_text().splitlines()[-1]}")


os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
with tempfile.TemporaryDirectory() as scratch:
    data = scenes(Path(scratch), train=32)
    survive(Path(scratch), data)
    for number in (signal.SIGKILL, signal.SIGSTOP):
        for victim in (1, 0):
            stop(Path(scratch), data, victim, number)
