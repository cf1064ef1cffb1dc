"""The memory of `foveal track` over 50,000 frames of generated video, with a model and with a file of detections.

Squares keep crossing the picture, so tracks start and end throughout. The model is the smallest that can learn them.
Memory is the resident set, by the number of frames written so far. Linux only.

usage: python benchmarks/tracking_memory.py [FRAMES]
"""

import os
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil
from commands import FOVEAL
from watched import running

from foveal.data.output.growing import GrowingVideo

FRAMES = int(sys.argv[1]) if sys.argv[1:] else 50_000
SIZE, SIDE = 64, 12


def write_squares(folder):
    with closing(GrowingVideo(folder / "squares.mp4", 30)) as video, (folder / "det.txt").open("w") as rows:
        for frame in range(FRAMES):
            pixels = np.zeros((SIZE, SIZE, 3), np.uint8)
            for lane in range(4):
                left, top = (frame + 13 * lane) % (SIZE - SIDE), 2 + 16 * lane
                pixels[top : top + SIDE, left : left + SIDE] = 255
                rows.write(f"{frame + 1},-1,{left},{top},{SIDE},{SIDE},{0.8 + lane / 100},-1,-1,-1\n")
            video.write(pixels, frame / 30)


def last_frame(results):
    with suppress(FileNotFoundError, IndexError), results.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 512))
        return int(file.read().split(b"\n")[-2].split(b",")[0])
    return 0


def measure(name, folder, *arguments):
    marks, out, log = (
        [FRAMES // 50, *range(FRAMES // 5, FRAMES, FRAMES // 5), FRAMES * 49 // 50],
        folder / name,
        folder / "log",
    )
    with running([FOVEAL, "track", *arguments, "--out", out], log) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                if marks and (frame := last_frame(out / "squares.txt.partial")) >= marks[0]:
                    print(f"{name:10} frame {frame:>6,}: {process.memory_info().rss / 1e6:6.1f} MB", flush=True)
                    marks.pop(0)
            time.sleep(0.05)
    if process.returncode:
        sys.exit(log.read_text())
    print(f"{name:10} {int(np.loadtxt(out / 'squares.txt', delimiter=',', usecols=1).max()):,} tracks")


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    write_squares(folder)
    measure("detections", folder, folder / "squares.mp4", "--detections", folder / "det.txt", "--fill-gaps")
    MODEL
