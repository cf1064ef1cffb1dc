"""Whether the time to the first step and memory grow no faster than the labels, and the feature cache keeps its bound.

usage: python benchmarks/scale.py [--images 10000 100000] [--format yolo|coco] [--cache-steps 60]

The images are hard links to a few small JPEGs, each with seven boxes. Times are CPU seconds. Needs Linux.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

SIDE, OBJECTS, CLASSES, ORIGINALS = 64, 7, 10, 16
VALIDATION_IMAGES = 64
LABEL_FILES = 500
"""The rest are links, as some disks take many minutes to delete 100,000 files."""
MEMORY_BOUND, DISK_BOUND = 16 << 20, 32 << 20
"""In place of the real ones, so that both are reached in a few steps."""


def generate(folder, count, layout):
    random = np.random.default_rng(0)
    for split, images in (("train", count), ("val", VALIDATION_IMAGES)):
        (pictures := folder / "images" / split).mkdir(parents=True)
        for index in range(images):
            if index < ORIGINALS:
                Image.fromarray(random.integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)).save(
                    pictures / f"{index}.jpg"
                )
            else:
                os.link(pictures / f"{index % ORIGINALS}.jpg", pictures / f"{index}.jpg")
        boxes = np.dstack(
            [random.uniform(0.25, 0.75, (images, OBJECTS, 2)), random.uniform(0.2, 0.4, (images, OBJECTS, 2))]
        )
        WRITERS[layout](folder, split, boxes.round(4), random.integers(CLASSES, size=(images, OBJECTS)).tolist())


def write_yolo(folder, split, boxes, classes):
    (labels := folder / "labels" / split).mkdir(parents=True)
    for index, columns in enumerate(zip(classes, boxes.tolist(), strict=True)):
        if index < LABEL_FILES:
            rows = (" ".join(map(str, [kind, *box])) for kind, box in zip(*columns, strict=True))
            (labels / f"{index}.txt").write_text("\n".join(rows))
        else:
            os.link(labels / f"{index % LABEL_FILES}.txt", labels / f"{index}.txt")
    names = [f"class {kind}" for kind in range(CLASSES)]
    (folder / "data.yaml").write_text(json.dumps({"train": "images/train", "val": "images/val", "names": names}))


def write_coco(folder, split, boxes, classes):
    boxes = (SIDE * np.dstack([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., 2:]])).round(2).tolist()
    labels = {
        "images": [
            {"id": index, "file_name": f"{index}.jpg", "height": SIDE, "width": SIDE} for index in range(len(boxes))
        ],
        "categories": [{"id": kind, "name": f"class {kind}"} for kind in range(CLASSES)],
        "annotations": [
            {"id": index * OBJECTS + slot, "image_id": index, "category_id": classes[index][slot], "bbox": box}
            for index, own in enumerate(boxes)
            for slot, box in enumerate(own)
        ],
    }
    (folder / "annotations").mkdir(exist_ok=True)
    (folder / "annotations" / f"{split}.json").write_text(json.dumps(labels))


WRITERS = {"yolo": write_yolo, "coco": write_coco}


def train(data, steps):
    """In a process of its own. The bound's use is read from the tensors and the file, not from the cache's accounts."""
    import foveal
    from foveal.training import detection

    caches, figures, new_cache = [], {}, detection.DetectionTask.new_cache
    detection.MEMORY_BYTES, detection.DISK_BYTES = MEMORY_BOUND, DISK_BOUND
    detection.DetectionTask.new_cache = lambda task: caches.append(new_cache(task)) or caches[-1]

    class Watcher(foveal.Hook):
        def on_update(self, update):
            held = psutil.Process().memory_info().rss / 1e6
            if update.step == 1:
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
                figures.update({"seconds to step 1": time.process_time(), "peak MB": peak, "held MB": held})
            if update.step == steps:
                (cache,) = caches
                in_memory = sum(getattr(entry, "nbytes", 0) for entry in cache._entries.values())
                on_disk = os.fstat(cache._file.fileno()).st_size if cache._file else 0
                if not cache.full or in_memory > MEMORY_BOUND or on_disk > DISK_BOUND:
                    sys.exit(f"The cache is not full, or is over its bound: {in_memory:,} and {on_disk:,} bytes.")
                figures.update({"held MB at the end": held, "cache MiB": in_memory / 2**20, "on disk": on_disk / 2**20})
                raise KeyboardInterrupt

    stages = [{"name": "cached", "frozen": ["backbone"], "views": 4}]
    options = {"model": "quick-resnet18", "size": SIDE, "batch": 32, "epochs": 4, "device": "cpu", "workers": 0}
    with suppress(KeyboardInterrupt):
        foveal.train(data, out=Path(data).with_suffix(".run"), set={"stages": stages}, hooks=[Watcher()], **options)
    print(json.dumps(figures))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--format", choices=WRITERS, default="yolo")
    parser.add_argument("--cache-steps", type=int, default=60, help="enough to fill the cache")
    parser.add_argument("--train", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        return train(options.train, options.cache_steps)
    for count in options.images:
        with tempfile.TemporaryDirectory() as scratch:
            generate(data := Path(scratch) / "data", count, options.format)
            command = [sys.executable, __file__, "--train", data, "--cache-steps", str(options.cache_steps)]
            done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr[-2000:])
        figures = json.loads(done.stdout).items()
        print(f"{count:,} images:", ", ".join(f"{name} {value:,.1f}" for name, value in figures), flush=True)
    return None


if __name__ == "__main__":
    main()
