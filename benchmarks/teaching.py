"""What a light model gains from unlabelled images: AP on all of each set's validation split, alone and taught.

usage: python benchmarks/teaching.py FOLDER [--time 3m] [--taught-time 4m] [--sets NAME...] [--model NAME] [--keep DIR]

FOLDER holds the YOLO sets that docs/benchmarks.md names. All but a seeded 20 of a set's training images lose their
label files. One run is on those 20 alone, for --time. The other is as a user would start it, and its --taught-time
covers the teacher, the labelling and the student, which gets 40% or more. A set takes both times and half a minute.
"""

import argparse
import json
import random
import shutil
import statistics
import tempfile
from pathlib import Path

import yaml
from commands import foveal

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("folder", type=Path)
parser.add_argument("--sets", nargs="+", default=["vehicles", "hard-hats", "thermal-dogs"])
parser.add_argument("--time", default="3m")
parser.add_argument("--taught-time", default="4m")
parser.add_argument("--model", default="quick-resnet18")
parser.add_argument("--labelled", type=int, default=20)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--keep", type=Path, help="a new folder for the sets and the runs")
options = parser.parse_args()


def with_few_labels(source, data):
    for file in filter(Path.is_file, source.rglob("*")):
        (copy := data / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    images = sorted((data / "images" / "train").iterdir())
    random.Random(options.seed).shuffle(images)
    for number, image in enumerate(images):
        file = data / "labels" / "train" / f"{image.stem}.txt"
        if number < options.labelled:
            file.touch()  # Background has an empty one.
        else:
            file.unlink(missing_ok=True)
    return data


def measure(data, run, *more):
    common = ("--out", run, "--task", "detect", "--model", options.model, "--seed", options.seed, "--json")
    trained = foveal("train", data, *common, *more, quiet=True)
    scores = trained.json["metrics"]
    # A timed run may validate on a sample.
    scores = foveal("eval", run, data, "--json", quiet=True).json if "sample" in scores else scores
    ap = scores["bbox"]
    return ap["AP"], f"AP {ap['AP']:.3f}  AP50 {ap['AP50']:.3f}  {trained.json['steps']} steps  {trained.seconds:.0f} s"


def lesson(run):
    if not (labels := run / "teaching" / "labels.json").exists():
        return "no image was model-labelled"
    teacher, student = (yaml.safe_load((own / "config.yaml").read_text()) for own in (run / "teaching/teacher", run))
    return (
        f"{teacher['architecture']['name']} at {teacher['recipe']['size']} px in {teacher['recipe']['seconds']:.0f} s, "
        f"{len(json.loads(labels.read_text())['images'])} images, the student in {student['recipe']['seconds']:.0f} s"
    )


gains = []
with tempfile.TemporaryDirectory() as scratch:
    for name in options.sets:
        home = (options.keep or Path(scratch)) / name
        data = with_few_labels(options.folder / name, home / "data")
        alone, line = measure(data, home / "alone", "--time", options.time, "--unlabelled", "none")
        print(f"{name:14}alone   {line}", flush=True)
        taught, line = measure(data, home / "taught", "--time", options.taught_time)
        print(f"{name:14}taught  {line}  ({lesson(home / 'taught')})", flush=True)
        gains.append(taught - alone)
print(f"mean gain in AP over {len(gains)}: {statistics.mean(gains):+.3f}")
