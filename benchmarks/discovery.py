"""Discover objects in a labelled set's training images, without their labels, and score each round on other images.

Scores are class-agnostic. On each image a model gets as many guesses as there are first masks.
With `--rounds 0`, the first masks of the images that were given are scored and timed.

usage: python benchmarks/discovery.py DATA|scenes [--held-out DATA] [--most N] [OPTIONS] [DISCOVER OPTIONS]
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import torch
from commands import foveal

from foveal import load
from foveal.labelling.discovery.folder import DiscoveryFolder
from foveal.labelling.maskcut.first_masks import first_masks
from foveal.labelling.maskcut.patches import PatchReader
from foveal.labels.reading import read_dataset
from foveal.labels.scenes import write_scenes
from foveal.metrics.detection import score_detections

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("data")
parser.add_argument("--held-out", help="the set to score on (default: DATA's val split)")
parser.add_argument("--most", type=int, default=80, help="images to take from each, evenly spaced")
parser.add_argument("--keep", help="a folder to keep the runs in; finished ones there are not run again")
parser.add_argument("--unrefined", action="store_true", help="also score first masks without GrabCut")
options, discover_options = parser.parse_known_args()


def discovered(split, folder, *arguments):
    """Runs on copies of the images alone."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for index in range(len(split)):
        shutil.copyfile(split.path(index), folder / "images" / f"{index:05d}{split.path(index).suffix}")
    return foveal("discover", folder / "images", "--out", folder / "run", "--json", *arguments)


def sampled(split):
    return split.take(range(0, len(split), -(-len(split) // options.most)))


def report(name, split, found):
    metrics = score_detections(split.labels(), found, split.class_map, split.sizes, class_agnostic=True)
    scores = {key: metrics["bbox"][key] for key in ("CorLoc", "AP50", "AR100")}
    scores |= {f"mask {key}": metrics["segm"][key] for key in ("AP50", "AP") if "segm" in metrics}
    print(
        f"{name:12}",
        f"{sum(map(len, found))} guesses",
        *(f"{key} {value:.3f}" for key, value in scores.items()),
        sep="  ",
    )


with tempfile.TemporaryDirectory() as scratch:
    folder, data = Path(options.keep or scratch), options.data
    if data == "scenes":
        data = folder / "scenes"
        write_scenes(data, {"train": options.most, "val": options.most // 2}, 256)
    splits = read_dataset(data).splits
    train = sampled(splits.get("train") or next(iter(splits.values())))
    run = discovered(train, folder / "train", *discover_options)
    trained_rounds = len(run.json["rounds"]) - 1
    print(
        json.dumps(run.json["rounds"]),
        f"objects by round; {run.seconds / len(train):.2f} s an image, start-up included",
    )
    unseen, first = train, folder / "train" / "run"
    if trained_rounds:
        unseen = sampled(
            next(iter(read_dataset(options.held_out).splits.values())) if options.held_out else splits["val"]
        )
        first = Path(discovered(unseen, folder / "unseen", "--rounds", 0).json["run"])
    masks = [entry.objects().replace(embeddings=None) for entry in DiscoveryFolder(first).journal(0).entries.values()]
    report("first masks", unseen, masks)
    if options.unrefined:
        patches = PatchReader.load("dinov2-small", torch.device("cpu"))
        images = map(unseen.image, range(len(unseen)))
        report("unrefined", unseen, [first_masks(image, patches(image), refined=False) for image in images])
    for number in range(1, trained_rounds + 1):
        model = load(DiscoveryFolder(folder / "train" / "run").run(number).path)
        found = model.stream(map(unseen.path, range(len(unseen))), score=0.001)
        report(f"round {number}", unseen, [objects[: len(own)] for objects, own in zip(found, masks, strict=True)])
