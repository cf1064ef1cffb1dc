"""Train keypoints or rotated boxes for a time budget, with the defaults and with Ultralytics, and score both alike.

usage: python benchmarks/shapes.py DATA --task pose|obb [--seconds 180] [--peer-python PATH [--peer-size PX]]
"""

import argparse
import json
import tempfile
from pathlib import Path

import commands
from sides.launching import Bench

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("data", type=Path)
parser.add_argument("--task", choices=("pose", "obb"), required=True)
parser.add_argument("--seconds", type=int, default=180)
parser.add_argument("--peer-python", help="of an environment that has Ultralytics and timm")
parser.add_argument("--peer-size", type=int, default=320)
parser.add_argument("--peer-setup", choices=("default", "tuned", "resnet18-tuned"), default="resnet18-tuned")
parser.add_argument("--peer-only", action="store_true")
parser.add_argument("--allow-network", action="store_true", help="run Ultralytics even where it cannot be cut off")
parser.set_defaults(device="cpu", cpu_time=False)
options = parser.parse_args()


def show(side, metrics, seconds):
    scores = metrics[{"pose": "keypoints", "obb": "obb"}[options.task]]
    figures = "  ".join(f"{key} {scores[key]:.3f}" for key in ("AP", "AP50", "AP75"))
    print(f"{side:14}{figures}  box AP50 {metrics['bbox']['AP50']:.3f}  {seconds:.0f} s", flush=True)


with tempfile.TemporaryDirectory() as scratch:
    if not options.peer_only:
        run, budget = Path(scratch) / "run", f"{options.seconds}s"
        trained = commands.foveal("train", options.data, "--out", run, "--task", options.task, "--time", budget)
        show("Foveal", commands.foveal("eval", run, options.data, "--json", quiet=True).json, trained.seconds)
    if options.peer_python:
        job = {"task": options.task, "setup": options.peer_setup, "size": options.peer_size, "budget": options.seconds}
        bench, file = Bench(options, scratch), Path(scratch) / "found.jsonl"
        found, seconds = bench.run("ultralytics", "timed_shapes", data=options.data, **job)
        unknown = {"frame": None, "width": 0, "height": 0}
        lines = (unknown | {"file": name, "objects": objects} for name, objects in found["images"].items())
        file.write_text("\n".join(map(json.dumps, lines)))
        show("Ultralytics", commands.foveal("score", file, options.data, "--split", "val", "--json").json, seconds)
