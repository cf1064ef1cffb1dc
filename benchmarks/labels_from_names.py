"""Label a set's training images from its class names alone, and compare the result with their true labels.

An object is right if it matches a true one of its class at an IoU of 0.5. With `--time`, a model is then trained on the
model-labelled set alone, which also supplies its hold-out, and is scored on DATA's validation split.

usage: python benchmarks/labels_from_names.py DATA [--keep DIR] [--most N] [TRAIN OPTIONS, such as --time 3m]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from commands import foveal
from scipy.optimize import linear_sum_assignment

from foveal.geometry.boxes import box_ious
from foveal.labels.reading import read_dataset
from foveal.labels.splitting.roles import training_split

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("data")
parser.add_argument("--keep", type=Path, help="a folder for the labelled set; one that is there is not made again")
parser.add_argument("--most", type=int, help="training images to take, evenly spaced")
options, train_options = parser.parse_known_args()
truth = training_split(read_dataset(options.data))[1]
truth = truth.take(range(0, len(truth), -(-len(truth) // (options.most or len(truth)))))


def matches(found, true):
    fits = box_ious(found.boxes, true.boxes) >= 0.5
    return int(fits[linear_sum_assignment(fits, maximize=True)].sum())


def compare(labelled):
    split = read_dataset(labelled).splits["all"].with_classes(truth.class_map)
    by_name = {split.path(index).name: split.objects(index) for index in range(len(split))}
    counts = np.zeros((len(truth.class_map), 4))
    for index in range(len(truth)):
        found, true = by_name[truth.path(index).name], truth.objects(index).without_crowds()
        for own, row in enumerate(counts):
            marked, wanted = found[found.classes == own], true[true.classes == own]
            sure = marked.without_crowds()
            row += len(wanted), len(sure), matches(sure, wanted), matches(marked, wanted)
    print(f"{'class':16}{'true':>6}{'made':>6}{'precision':>11}{'recall':>8}{'with ignore regions':>21}")
    for name, (true, made, right, seen) in zip([*truth.class_map.names, "all"], [*counts, counts.sum(0)], strict=True):
        shares = f"{right / max(made, 1):11.3f}{right / max(true, 1):8.3f}{seen / max(true, 1):21.3f}"
        print(f"{name:16}{true:6.0f}{made:6.0f}{shares}")


with tempfile.TemporaryDirectory() as temporary:
    images, labelled, run = Path(temporary, "images"), options.keep or Path(temporary, "set"), Path(temporary, "run")
    if not (labelled / "model-labelled.json").exists():
        images.mkdir()
        for index in range(len(truth)):
            shutil.copy(truth.path(index), images)
        took = foveal("label", images, "--classes", *truth.class_map.names, "--out", labelled)
        print(f"{len(truth)} images in {took.seconds:.0f} s and {took.peak_gigabytes:.1f} GB")
    compare(labelled)
    if train_options:
        foveal("train", labelled, "--out", run, *train_options)
        scores = foveal("eval", run, options.data, "--json").json["bbox"]
        print(f"On the true validation labels: AP {scores['AP']:.3f}, AP50 {scores['AP50']:.3f}")
