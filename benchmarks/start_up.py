"""Time `foveal --help` and the demo.

usage: python benchmarks/start_up.py [--help-only]     (under `unshare -n` with an empty HF_HOME for the offline demo)
"""

import statistics
import sys
import tempfile
from pathlib import Path

from commands import foveal

print(f"foveal --help: {statistics.median(foveal('--help').seconds for _ in range(11)):.3f} s, median of 11")
if "--help-only" not in sys.argv:
    with tempfile.TemporaryDirectory() as scratch:
        demo = foveal("demo", "--out", Path(scratch) / "demo", "--json")
    boxes = demo.json["metrics"]["bbox"]
    print(f"foveal demo: {demo.seconds:.0f} s, AP50 {boxes['AP50']:.3f}, AP {boxes['AP']:.3f}")
