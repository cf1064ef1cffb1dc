"""Run Foveal and its peers by turns, and print each comparison with its spread and its method, as Markdown.

usage: python benchmarks/versus.py BCCD --masks POTHOLES --peer-python PATH [--only ROW...]

The peers' environment: pip install ultralytics==8.4.190 timm transformers scipy pycocotools
"""

import argparse
import tempfile
from pathlib import Path

from sides import learning, speeds
from sides.launching import Bench
from sides.table import HEAD, markdown

from foveal.core.cores import usable_cores

ROWS = ("time-to-ap", "ap", *speeds.SPEEDS, "arithmetic")
SETUPS = ("resnet18-tuned", "default", "tuned")

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", help="a set with boxes, and with train and val splits")
parser.add_argument("--masks", help="a set with polygons")
parser.add_argument("--peer-python", required=True, type=lambda path: Path(path).absolute())
parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=", ".join(ROWS))
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--device", default="cpu")
parser.add_argument("--share", type=float, default=1.0, help="do this share of each timed piece of work")
parser.add_argument("--cpu-time", action="store_true", help="on one core of a busy machine, count CPU time instead")
parser.add_argument("--allow-network", action="store_true", help="run Ultralytics even where it cannot be cut off")
parser.add_argument("--times", nargs="+", default=list(learning.AP_TARGETS), help="the budgets of the `ap` rows")
ladders = parser.add_argument_group("time-to-ap", "Budgets are in seconds. A walk starts in the middle of its ladder.")
ladders.add_argument("--goal", type=float, default=0.45)
ladders.add_argument("--budgets", type=float, nargs="+", default=[6, 9, 12, 16, 21, 28, 36, 48])
ladders.add_argument("--peer-budgets", type=float, nargs="+", default=[60, 80, 105, 135, 175, 225, 290, 375])
ladders.add_argument("--peer-setups", nargs="+", choices=SETUPS, default=SETUPS[:2], help="the likeliest first")
options = parser.parse_args()
if "mask-loader" in options.only and not options.masks:
    parser.error("the row mask-loader needs --masks")

with tempfile.TemporaryDirectory() as scratch:
    bench, measured = Bench(options, scratch), []
    try:
        if "time-to-ap" in options.only:
            measured.append(learning.time_to_score(bench))
        for time in options.times if "ap" in options.only else ():
            measured.append(learning.score_after(bench, time))
        for speed in (speed for name, speed in speeds.SPEEDS.items() if name in options.only):
            measured.append(speeds.compare(bench, speed))
    finally:  # A row that fails must not lose those before it.
        if measured:
            clock = "CPU time" if options.cpu_time else "wall time"
            print(f"Device: {options.device}. Cores: {usable_cores()}. Turns: {options.repeats}, by {clock}.", end=" ")
            print("Speeds and leads are medians, with the least and the greatest lead in brackets.\n")
            print(markdown(HEAD, [row for row, _ in measured]), end="\n\n")
            print("\n".join(f"- **{row.work}.** {method}" for row, method in measured), end="\n\n", flush=True)
    if "arithmetic" in options.only:
        print(speeds.arithmetic(bench))
