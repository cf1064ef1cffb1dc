"""Discover objects in some of a labelled set's training images, without their labels, and score on other images.

Scores are of boxes, and class-agnostic. A set with no splits trains on its even images and is scored on the odd ones.
With --keep, first masks are stored, and used again by runs with other options. Finished runs are not run again.

usage: python benchmarks/discovery.py DATA... [--keep DIR] [--rounds N] [--epochs N | --time T] [OPTIONS]
"""

import argparse
import shutil
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from scipy import ndimage

import foveal
from foveal.cli.process import tune_for_training
from foveal.geometry.masks import Rle, mask_array
from foveal.labelling.discovery.folder import DiscoveryFolder, Entry
from foveal.labelling.journal import Journal
from foveal.labelling.maskcut.first_masks import first_masks
from foveal.labelling.maskcut.patches import PatchReader
from foveal.labelling.maskcut.proposals import cut_vectors
from foveal.labelling.sheets import spread
from foveal.labels.reading import read_dataset
from foveal.metrics.detection import score_detections
from foveal.training.options import parse_time

THRESHOLDS = (0.15, 0.2, 0.3, 0.4)
"""Of the plain cut, which gets the one that is best on the very images that it is scored on."""

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("data", nargs="+", type=Path)
parser.add_argument("--keep", type=Path, help="a folder to keep first masks and runs in")
parser.add_argument("--train", type=int, default=50, help="images to discover in, evenly spaced")
parser.add_argument("--val", type=int, default=70, help="images to score on, evenly spaced")
parser.add_argument("--rounds", type=int, default=1)
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--time", type=parse_time, help="in place of --epochs")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--drop-loss", action="store_true", help="also train round 1 again without DropLoss")


@cache
def reader():
    return PatchReader.load("dinov2-small", torch.device("cpu"))


def plain_cut(tokens, threshold, height, width):
    """TokenCut's (Wang et al., 2022): one cut at the mean, and the part that holds the extreme patch."""
    flat = tokens.reshape(-1, tokens.shape[2])
    vector = cut_vectors(np.where(flat @ flat.T > threshold, 1, 1e-5).astype(np.float32), 1).reshape(tokens.shape[:2])
    vector *= np.sign(vector.flat[np.abs(vector).argmax()])
    if (vector > vector.mean())[[0, 0, -1, -1], [0, -1, 0, -1]].sum() >= 3:
        vector = -vector
    parts, _ = ndimage.label(vector > vector.mean())
    rows, columns = np.arange(height) * len(parts) // height, np.arange(width) * parts.shape[1] // width
    mask = Rle.from_bitmap((parts == parts.flat[vector.argmax()])[rows[:, None], columns])
    return foveal.Instances([mask.box()], [0], [1.0], mask_array([mask]))


def untrained(split, folder):
    """Each image's first masks, and its plain cut at each threshold."""
    folder.mkdir(parents=True, exist_ok=True)
    journals = [Journal(folder / f"{name}.jsonl", Entry) for name in ("first", *THRESHOLDS)]
    names = [split.path(index).name for index in range(len(split))]
    for index, name in enumerate(names):
        if name not in journals[-1].entries:
            patches, size = reader()(image := split.image(index)), image.shape[:2]
            cuts = (plain_cut(patches.tokens, threshold, *size) for threshold in THRESHOLDS)
            for journal, objects in zip(journals, (first_masks(image, patches), *cuts), strict=True):
                journal.add(Entry.of(name, *size, objects))
    return [[journal.entries[name].objects() for name in names] for journal in journals]


def discovered(split, folder, options):
    """Runs on copies of the images alone, and goes on from their stored first masks."""
    images, first = folder / "images", DiscoveryFolder(folder / "first")
    images.mkdir(parents=True, exist_ok=True)
    for index in range(len(split)):
        shutil.copyfile(split.path(index), images / f"{index:05d}{split.path(index).suffix}")
    foveal.discover(images, out=first.path, rounds=0)
    length = {"time": options.time} if options.time else {"epochs": options.epochs}
    settings = {"rounds": options.rounds, **length, "seed": options.seed}
    run = DiscoveryFolder(folder / "-".join(f"{name}-{value:g}" for name, value in settings.items()))
    if not run.plan.exists():
        shutil.copytree(first.path / "rounds", run.path / "rounds")
        run.write_plan(replace(first.read_plan(), summary=None, **settings))
    return run, foveal.discover(resume=run.path).summary


def without_drop_loss(run, images):
    plan, out = run.read_plan(), run.path.with_name(f"{run.path.name}-without-drop-loss")
    changes = {"model.max_iou": foveal.load(run.path).card.architecture.options["max_iou"]}
    changes |= {f"stages.{stage}.drop_loss": None for stage in ("cached", "unfrozen")}
    length = {"time": plan.time / plan.rounds} if plan.time else {"epochs": plan.epochs}
    same = {"recipe": "cutler", "backbone": plan.backbone, "task": "segment", "val": "none", "seed": plan.seed + 1}
    if not out.exists():
        foveal.train(run.training_labels(1), out=out, images=images, set=changes, **length, **same)
    return out


def predicted(path, split):
    model = foveal.load(path)
    model.max_objects = 100
    return [objects.replace(masks=None) for objects in model.stream(map(split.image, range(len(split))), score=0.001)]


def scores(split, found):
    boxes = [objects.replace(masks=None, embeddings=None) for objects in found]
    return score_detections(split.labels(), boxes, split.class_map, class_agnostic=True)["bbox"]


def report(name, split, found):
    of_boxes = scores(split, found)
    print(f"  {name:44}", *(f"{key} {of_boxes[key]:.3f}" for key in ("CorLoc", "AP50", "AP")), sep="  ", flush=True)


def measure(data, folder, options):
    splits = read_dataset(data).splits
    whole = next(iter(splits.values()))
    halves = (whole.take(range(start, len(whole), 2)) for start in (0, 1))
    train, val = (splits["train"], splits["val"]) if "val" in splits else halves
    train, val = (own.take(spread(len(own), most)) for own, most in ((train, options.train), (val, options.val)))
    first, *cuts = untrained(val, folder / "val")
    print(f"{data.name}, on {len(val)} unseen images")
    report("one plain cut", val, max(cuts, key=lambda found: scores(val, found)["CorLoc"]))
    report("first masks", val, first)
    if not options.rounds:
        return
    started, folder = time.process_time(), folder / f"train-{len(train)}"
    run, summary = discovered(train, folder, options)
    seconds, found = time.process_time() - started, predicted(run.path, val)
    report("final model", val, found)
    report("final model, as many boxes as first masks", val, [a[: len(b)] for a, b in zip(found, first, strict=True)])
    if options.drop_loss:
        report("round 1 without DropLoss", val, predicted(without_drop_loss(run, folder / "images"), val))
    print(f"on its {len(train)} own images; agreement {summary['agreement']}; {seconds:.0f} CPU seconds")
    for name, journal in (("first masks", 0), ("revised masks", "revised"), ("final labels", "embedded")):
        entries = run.journal(journal).entries
        report(name, train, [entries.get(file, Entry(file)).objects() for file in run.journal(0).entries])


if __name__ == "__main__":
    options = parser.parse_args()
    tune_for_training()
    with tempfile.TemporaryDirectory() as scratch:
        for data in options.data:
            measure(data, (options.keep or Path(scratch)) / data.name, options)
