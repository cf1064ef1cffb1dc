"""Accuracy on 4,000 px scenes with 20 px objects, with tiles and without, and the memory that 200 megapixels take.

usage: python benchmarks/large_images.py FOLDER [detect] [segment] [plain]

What FOLDER already holds is reused. Each model is scored on scenes that its training and validation never saw.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from commands import foveal

from foveal.labels.scenes import write_scenes
from foveal.media.images import encode_image

sys.path.append(str(Path(__file__).parents[1]))
from tests.scenes import generate_large_scene

SIDE, OBJECTS, HUGE_SIDE = 4000, 240, 14_144
RUNS = {
    "detect": ["--task", "detect", "--tile", 640, "--epochs", 4],
    "segment": ["--task", "segment", "--tile", 640, "--epochs", 4],
    "plain": ["--task", "detect", "--epochs", 100, "--set", "augment.min_box=1"],
}


def write_huge(path):
    count = OBJECTS * HUGE_SIDE**2 // SIDE**2
    image, objects = generate_large_scene(np.random.default_rng(0), HUGE_SIDE, count)
    path.write_bytes(encode_image(image))
    print(f"{path.name}: {HUGE_SIDE**2 / 1e6:.0f} megapixels with {len(objects):,} objects", flush=True)


def measure(name, data, huge):
    run = data.with_name(name)
    if not (run / "best.safetensors").exists():
        foveal("train", data, "--out", run, "--model", "quick-resnet18", *RUNS[name])
    scores = foveal("eval", run, data, "--split", "test", "--json", quiet=True).json
    for kind in ("bbox", "segm"):
        if kind in scores:
            print(f"{name}: {kind} AP50 {scores[kind]['AP50']:.3f}, AP {scores[kind]['AP']:.3f}", flush=True)
    if "--tile" in RUNS[name]:
        with TemporaryDirectory() as out:
            predicted = foveal("predict", run, huge, "--out", out, "--json", quiet=True)
        found = len(predicted.json["objects"])
        print(f"{name}: {found:,} objects found and drawn, peak {predicted.peak_gigabytes:.2f} GB", flush=True)


folder, names = Path(sys.argv[1]), sys.argv[2:] or RUNS
if not (folder / "data").exists():
    counts = {"train": 4, "val": 1, "test": 3}
    write_scenes(folder / "data", counts, SIDE, generate=partial(generate_large_scene, count=OBJECTS))
if not (folder / "huge.jpg").exists():
    # Elsewhere, as a command's peak memory starts from that of the process which starts it.
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        pool.submit(write_huge, folder / "huge.jpg").result()
for name in names:
    measure(name, folder / "data", folder / "huge.jpg")
