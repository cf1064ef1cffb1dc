"""Trainings on generated scenes that are watched, and disturbed, from outside."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
from commands import FOVEAL

from foveal.labels.scenes import write_scenes

SMALL = ["--weights", "none", "--size", "64", "--device", "cpu"]


def scenes(folder, train):
    write_scenes(folder / "data", {"train": train, "val": 8}, 64)
    return folder / "data"


def train_command(*arguments):
    return [FOVEAL, "train", *arguments]


@contextmanager
def running(command, log):
    """The command, on one thread. Neither it nor its descendants outlive the block."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with log.open("a") as file:
        process = psutil.Popen(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL, stderr=file)
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()


def finish(command, log):
    with running(command, log) as process:
        if process.wait():
            sys.exit(f"The training failed:\n{log.read_text()[-3000:]}")


def wait_until(condition, process, log):
    while not condition():
        if process.poll() is not None:
            sys.exit(f"The training ended too soon:\n{log.read_text()[-3000:]}")
        time.sleep(0.003)


def last_step(run):
    with suppress(FileNotFoundError, IndexError), (run / "metrics.jsonl").open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 8192))
        return json.loads(file.read().split(b"\n")[-2])["step"]
    return 0


def lines(run):
    return [json.loads(line) | {"seconds": None} for line in (run / "metrics.jsonl").read_text().splitlines()]


def require_identical(run, unbroken, what):
    def content(folder, name):
        """What follows the header, which in a state holds the time."""
        whole = (folder / f"{name}.safetensors").read_bytes()
        return whole[8 + int.from_bytes(whole[:8], "little") :]

    differing = [name for name in ("best", "last", "state/last") if content(run, name) != content(unbroken, name)]
    if differing or lines(run) != lines(unbroken):
        sys.exit(f"{what}: {', '.join(differing) or 'metrics.jsonl'} differs from the unbroken run's")
    print(f"{what}: models, optimizer and all {len(lines(run))} lines of metrics are identical", flush=True)
