"""Train the defaults on each set, by turns with another checkout, and print AP on all of its validation split.

usage: python benchmarks/suite.py FOLDER --time 3m [--beside CHECKOUT] [--sets NAME...] [TRAIN OPTIONS]

FOLDER holds the sets that docs/benchmarks.md names. A name that ends in `:masks` is trained and scored as a segmenter.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import yaml
from commands import foveal

BOXES = "vehicles hard-hats potholes-seg thermal-dogs bccd road-signs football aerial-thermal".split()  # noqa: SIM905
MASKS = ["nuclei:masks", "potholes-seg:masks"]

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("folder", type=Path)
parser.add_argument("--sets", nargs="+", default=BOXES + MASKS)
parser.add_argument("--beside", type=Path, help="a checkout of another commit, which gets the same options")
options, train_options = parser.parse_known_args()
sides = {"this": None} | ({"other": options.beside} if options.beside else {})


def measure(name, checkout):
    folder, _, masks = name.partition(":")
    data, task = options.folder / folder, "segment" if masks else "detect"
    with tempfile.TemporaryDirectory() as scratch:
        run, source = Path(scratch) / "run", {"checkout": checkout, "quiet": True}
        trained = foveal("train", data, "--out", run, "--task", task, "--json", *train_options, **source)
        # A timed run may validate on a sample.
        scores = trained.json["metrics"]
        scores = foveal("eval", run, data, "--json", **source).json if "sample" in scores else scores
        config = yaml.safe_load((run / "config.yaml").read_text())
    ap = scores["segm" if masks else "bbox"]
    line = f"AP {ap['AP']:.3f}  AP50 {ap['AP50']:.3f}  {trained.json['steps']} steps  {trained.seconds:.0f} s"
    return ap[
        "AP"
    ], f"{line}  {trained.peak_gigabytes:.1f} GB  {config['architecture']['name']} at {config['recipe']['size']} px"


found = {}
for name in options.sets:
    for side, checkout in sides.items():
        found[name, side], line = measure(name, checkout)
        print(f"{name:20}{side:7}{line}", flush=True)
for kind, is_masks in (("box", False), ("mask", True)):
    if names := [name for name in options.sets if name.endswith(":masks") == is_masks]:
        means = (f"{side} {statistics.mean(found[name, side] for name in names):.3f}" for side in sides)
        print(f"mean {kind} AP over {len(names)}: {', '.join(means)}")
