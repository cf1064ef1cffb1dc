"""Train once for each seed, and print validation AP, wall time and peak memory. Other options go to `foveal train`.

usage: python benchmarks/accuracy.py DATA --time 1m [--seeds 0 1 2] [--test] [--keep DIR] [TRAIN OPTIONS]
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from commands import foveal

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("data")
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
parser.add_argument("--test", action="store_true", help="also score the test split")
parser.add_argument("--keep", help="a folder to keep the runs in")
parser.add_argument("--figures", type=Path, help="a file to write each seed's figures to, as JSON")
options, train_options = parser.parse_known_args()

rows = []
with tempfile.TemporaryDirectory() as scratch:
    for seed in options.seeds:
        run = Path(options.keep or scratch) / f"seed-{seed}"
        trained = foveal("train", options.data, "--out", run, "--seed", seed, "--json", *train_options)
        boxes = trained.json["metrics"]["bbox"]
        row = {"AP": boxes["AP"], "AP50": boxes["AP50"], "steps": trained.json["steps"]}
        if masks := trained.json["metrics"].get("segm"):
            row |= {"mask AP": masks["AP"], "mask AP50": masks["AP50"]}
        row["skipped"] = sum(json.loads(line).get("skipped", 0) for line in (run / "metrics.jsonl").open())
        if options.test:
            row["test AP"] = foveal("eval", run, options.data, "--split", "test", "--json").json["bbox"]["AP"]
        rows.append(row | {"seconds": trained.seconds, "peak GB": trained.peak_gigabytes})
        print(f"seed {seed}:", "  ".join(f"{name} {value:.4g}" for name, value in rows[-1].items()), flush=True)
print("mean:  ", "  ".join(f"{name} {statistics.mean(row[name] for row in rows):.4g}" for name in rows[0]))
if options.figures:
    options.figures.write_text(json.dumps(rows))
