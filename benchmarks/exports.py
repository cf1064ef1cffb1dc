"""Export a model in every form, and compare each with PyTorch: AP, size, and time from a file to its boxes.

usage: python benchmarks/exports.py MODEL DATA [--cpu-time]

--cpu-time counts the processor's time and not the clock's, for one thread on a machine that has other work.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import foveal
from foveal.cli.process import tune_for_prediction
from foveal.labels.reading import read_dataset
from foveal.labels.splitting.roles import train_and_val

TURNS, FILES = 5, 30
FORMS = {
    "ONNX": {"to": "onnx"},
    "ONNX, INT8": {"to": "onnx", "int8": True},
    "OpenVINO": {"to": "openvino"},
    "OpenVINO, INT8": {"to": "openvino", "int8": True},
    "ncnn": {"to": "ncnn"},
}

clock = time.process_time if "--cpu-time" in sys.argv else time.perf_counter


def milliseconds(model, files):
    model.predict(files[0])
    started = clock()
    for file in files:
        model.predict(file)
    return 1000 * (clock() - started) / len(files)


source, data = (argument for argument in sys.argv[1:] if argument != "--cpu-time")
tune_for_prediction()
val = train_and_val(read_dataset(data))[1]
files = [val.path(index) for index in range(min(FILES, len(val)))]
with tempfile.TemporaryDirectory() as scratch:
    models, figures = {"PyTorch": foveal.load(source)}, {}
    for name, form in FORMS.items():
        result = foveal.export(source, out=Path(scratch) / name, data=data, max_drop=1, **form)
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
