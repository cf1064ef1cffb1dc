"""Export a model in every form, and compare each with PyTorch: AP, size, and time from a file to its boxes.

usage: python benchmarks/exports.py MODEL DATA
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from commands import foveal as command

import foveal
from foveal.labels.reading import read_dataset
from foveal.labels.splitting.roles import train_and_val

TURNS = 5
FORMS = {
    "ONNX": ["onnx"],
    "ONNX, INT8": ["onnx", "--int8"],
    "OpenVINO": ["openvino"],
    "OpenVINO, INT8": ["openvino", "--int8"],
}


def milliseconds(model, files):
    model.predict(files[0])
    started = time.perf_counter()
    for file in files:
        model.predict(file)
    return 1000 * (time.perf_counter() - started) / len(files)


source, data = sys.argv[1:]
val = train_and_val(read_dataset(data))[1]
files = [val.path(index) for index in range(min(30, len(val)))]
with tempfile.TemporaryDirectory() as scratch:
    models, figures = {"PyTorch": foveal.load(source)}, {}
    for name, form in FORMS.items():
        result = command("export", source, "--to", *form, "--out", Path(scratch) / name, "--data", data, "--json").json
        models[name] = foveal.load(result["path"])
        for row, side in (("PyTorch", "source"), (name, "exported")):
            scores = " / ".join(f"{result[side][part]['AP']:.3f}" for part in ("bbox", "segm") if part in result[side])
            figures[row] = f"{scores} | {result['bytes'][side] / 1e6:.1f}"
    turns = [{name: milliseconds(model, files) for name, model in models.items()} for _ in range(TURNS)]

print("| | AP | MB | ms | Times as fast |\n|---|--:|--:|--:|--:|")
for name in models:
    ratios = sorted(turn["PyTorch"] / turn[name] for turn in turns)
    spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    print(f"| {name} | {figures[name]} | {statistics.median(turn[name] for turn in turns):.1f} | {spread} |")
