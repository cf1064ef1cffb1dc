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
from commands import FOVEAL, foveal
from PIL import Image
from watched import running

from foveal.media.writers import GrowingVideo

FRAMES = int(sys.argv[1]) if sys.argv[1:] else 50_000
SIZE, SIDE = 64, 12


def scene(frame):
    """The pixels, and each square's left and top."""
    pixels = np.zeros((SIZE, SIZE, 3), np.uint8)
    corners = [((frame + 13 * lane) % (SIZE - SIDE), 2 + 16 * lane) for lane in range(4)]
    for left, top in corners:
        pixels[top : top + SIDE, left : left + SIDE] = 255
    return pixels, corners


def write_squares(folder):
    with closing(GrowingVideo(folder / "squares.mp4", 30)) as video, (folder / "det.txt").open("w") as rows:
        for frame in range(FRAMES):
            pixels, corners = scene(frame)
            rows.writelines(f"{frame + 1},-1,{left},{top},{SIDE},{SIDE},0.8,-1,-1,-1\n" for left, top in corners)
            video.write(pixels, frame / 30)


def train_on_squares(folder):
    for name in ("images", "labels"):
        (folder / "data" / name).mkdir(parents=True)
    for frame in range(SIZE - SIDE):
        pixels, corners = scene(frame)
        Image.fromarray(pixels).save(folder / "data" / "images" / f"{frame}.png")
        boxes = np.array([(0, left + SIDE / 2, top + SIDE / 2, SIDE, SIDE) for left, top in corners]) / SIZE
        np.savetxt(folder / "data" / "labels" / f"{frame}.txt", boxes, "%g")
    options = "--backbone", "test_resnet", "--weights", "none", "--size", SIZE, "--epochs", 20
    foveal("train", folder / "data", "--out", folder / "run", *options, quiet=True)
    return folder / "run"


def last_frame(results):
    with suppress(FileNotFoundError, IndexError), results.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 512))
        return int(file.read().split(b"\n")[-2].split(b",")[0])
    return 0


def measure(name, folder, *arguments):
    marks = [FRAMES // 50, *range(FRAMES // 5, FRAMES, FRAMES // 5), FRAMES * 49 // 50]
    out, log = folder / name, folder / "log"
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
    measure("model", folder, train_on_squares(folder), folder / "squares.mp4")
