"""The memory of a trainer and its two workers over 1,500 epochs: ten times the default from random weights.

Memory is the sum of the processes' proportional set sizes, so what they share counts once. Linux only.

usage: python benchmarks/memory.py [EPOCHS]
"""

import statistics
import sys
import tempfile
import time
from bisect import bisect
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import psutil
from watched import SMALL, last_step, running, scenes, train_command

IMAGES, BATCH = 8, 4
EPOCHS = int(sys.argv[1]) if sys.argv[1:] else 1500


def megabytes(trainer):
    """Pages of files are left out: their share moves with whatever else runs on the machine."""
    total = 0
    for process in (trainer, *trainer.children()):
        rows = (line.split() for line in Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines())
        total += sum(int(row[1]) for row in rows if row[0] in ("Pss_Anon:", "Pss_Shmem:"))
    return total * 1024 / 1e6


def samples(trainer, run):
    while trainer.poll() is None:
        with suppress(psutil.NoSuchProcess, OSError):
            epoch, size = last_step(run) / (IMAGES // BATCH), megabytes(trainer)
            if 1 <= epoch < EPOCHS:
                yield epoch, size
        time.sleep(0.1 if last_step(run) < 100 else 2)


with tempfile.TemporaryDirectory() as scratch:
    run, log, medians = Path(scratch) / "run", Path(scratch) / "log", []
    options = ["--model", "yolox-nano", *SMALL, "--batch", BATCH, "--epochs", EPOCHS, "--workers", 2]
    options += ["--set", "sizes.hold=1"]  # or a first epoch this short would meet only one input size
    edges = sorted({1, 3, 10, 50, *range(EPOCHS // 10, EPOCHS, EPOCHS // 10), EPOCHS - 15, EPOCHS})
    with running(train_command(scenes(Path(scratch), IMAGES), "--out", run, *options), log) as trainer:
        for span, members in groupby(samples(trainer, run), key=lambda sample: bisect(edges, sample[0])):
            sizes = [size for _, size in members]
            medians.append(statistics.median(sizes))
            print(
                f"epochs {edges[span - 1]:>4} to {edges[span]:<4}  median {medians[-1]:4.0f} MB "
                f"({medians[-1] / medians[0] - 1:+.1%}), most {max(sizes):4.0f} MB",
                flush=True,
            )
    if trainer.returncode:
        sys.exit(log.read_text())
