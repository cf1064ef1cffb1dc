"""The rows that time a fixed piece of work. The sides take turns, and each turn gives a ratio."""

import statistics
import sys
from typing import NamedTuple

from sides.table import Row, figure, markdown, progress, with_spread

MODELS = ("quick-resnet18", "yolov8-n", "yolox-nano", "rtmdet-tiny", "dfine-n")
_PEERS = {"ultralytics": "Ultralytics", "transformers": "transformers", "pycocotools": "pycocotools"}


class Speed(NamedTuple):
    work: str
    method: str
    job: str
    peer: str
    target: float
    count: int
    """Timed steps, batches, files or images."""
    is_rate: bool = False
    threads: int | None = None
    masks: bool = False


SPEEDS = {
    "training": Speed(
        "Training `yolov8-n`, images a second",
        "Each side's own trainer, timed from a callback over {count} steps after 2: 320 x 320, batch 16, mosaic, "
        "affine, HSV and flips, with an SGD update and EMA at every step. Both may keep decoded images in memory, "
        "and each has its default precision.",
        *("training", "ultralytics", 1.5, 10),
        is_rate=True,
    ),
    "loader": Speed(
        "Augmented images a second on one core",
        "{count} batches of 16 after one epoch, with their targets: 640 x 640 mosaic, scale 0.5 to 1.5, shift, HSV "
        "and flips. Both keep decoded images in memory.",
        *("loading", "ultralytics", 2, 30),
        is_rate=True,
        threads=1,
    ),
    "mask-loader": Speed(
        "The same with masks",
        "The same on the set with polygons, up to masks at a quarter of the input's size.",
        *("loading", "ultralytics", 2, 30),
        is_rate=True,
        threads=1,
        masks=True,
    ),
    "loss": Speed(
        "Assigner and loss, ms",
        "From an untrained `yolov8-n`'s outputs to their gradients, {count} times: 16 images of 320 x 320, 80 "
        "classes, and the same 100 random boxes an image on both sides.",
        *("loss", "ultralytics", 2, 20),
    ),
    "dfine": Speed(
        "D-FINE-n training step, ms",
        "{count} steps after 1, in fp32, on the same 4 images of 640 x 640 with 10 boxes each and 80 classes: 300 "
        "queries, denoising, all losses, clipping and fused AdamW. Foveal also normalises and updates its EMA.",
        *("dfine_step", "transformers", 1.3, 4),
    ),
    "prediction": Speed(
        "Prediction with `yolov8-n` in PyTorch, ms",
        "{count} validation files, one at a time, from the path to boxes: long side 640, padded to a multiple of 32, "
        "80 classes. Both models are untrained, so next to nothing passes the score of 0.25.",
        *("prediction", "ultralytics", 1.3, 40),
    ),
    "scoring": Speed(
        "Scoring, seconds",
        "COCO box AP of {count:,} images with 7 objects and 100 detections each, in 80 classes, from memory. The two "
        "APs must agree to 1e-9.",
        *("scoring", "pycocotools", 10, 5000),
    ),
}


def compare(bench, speed):
    """The row, and its method."""
    options = bench.options
    count = max(1, round(speed.count * options.share))
    given = {"count": count, "threads": speed.threads, "masks": speed.masks}
    given["data"] = options.masks if speed.masks else options.data
    turns = []
    for _ in range(options.repeats):
        own, peers = (bench.run(side, speed.job, **given)[0] for side in ("foveal", speed.peer))
        if abs(own.get("AP", 0) - peers.get("AP", 0)) > 1e-9:
            sys.exit(f"The scorers disagree: {own['AP']} and {peers['AP']}.")
        turns.append((own["figure"], peers["figure"]))
        progress(f"{speed.work}: {figure(own['figure'])} against {figure(peers['figure'])}")
    ratios = [own / peers if speed.is_rate else peers / own for own, peers in turns]
    own, peers = (figure(statistics.median(column)) for column in zip(*turns, strict=True))
    row = Row(speed.work, own, _PEERS[speed.peer], peers, with_spread(ratios), f"{speed.target:g}")
    return row, speed.method.format(count=count)


def arithmetic(bench):
    """A table of how much of the machine's arithmetic each model's training step uses."""
    rates, _ = bench.run("foveal", "arithmetic", models=MODELS, count=max(1, round(3 * bench.options.share)))
    peak = rates.pop("matrix")
    head = "Training step", "GFLOP/s", f"Share of a matrix product's {figure(peak)}"
    rows = [(f"`{name}`", figure(rate), f"{rate / peak:.0%}") for name, rate in rates.items()]
    method = "Every layer trains, in fp32, on 8 images of 320 x 320. A step counts as three forward passes."
    return f"{markdown(head, rows)}\n\n{method}"
