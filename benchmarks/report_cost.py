"""The processor time and size of a report, from predictions that are already made, as at the end of a run.

python benchmarks/report_cost.py RUN

First for the run's validation images, then for those repeated to 5,000 images and dealt among 1,000 classes.
"""

import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import foveal
from foveal.core.classes import ClassMap
from foveal.engine.folder import RunFolder
from foveal.metrics.splits import score_split
from foveal.reporting.data import Predicted
from foveal.reporting.page import write_report
from foveal.reporting.run import run_report, with_predictions
from foveal.training.config import read_config
from foveal.training.data import read_training_data

IMAGES, CLASSES = 5000, 1000


def enlarged(predicted):
    images = np.arange(IMAGES) % len(predicted.split)
    split, shifts = predicted.split.take(images), np.random.default_rng(0).integers(CLASSES, size=IMAGES)
    classes = ClassMap.numbered(f"class {number}" for number in range(CLASSES))
    split = replace(split, class_map=classes, classes=(split.classes + shifts[split.owners]) % CLASSES)
    found = (predicted.found[image] for image in images)
    return Predicted(
        split, [own.replace(classes=(own.classes + shift) % CLASSES) for own, shift in zip(found, shifts, strict=True)]
    )


def main():
    folder = RunFolder(Path(sys.argv[1]))
    config, state = read_config(folder.config), folder.load_checkpoint(tensors=False)[1]
    data = read_training_data(config.request)
    report_data = partial(run_report, folder, config, state, config.request, data)
    own = with_predictions(report_data(), foveal.load(folder.path), data.val).predicted
    for predicted in (own, enlarged(own)):
        metrics = score_split(predicted.split, predicted.found, False)
        with tempfile.TemporaryDirectory() as scratch:
            file, started = Path(scratch) / "report.html", time.process_time()
            write_report(file, replace(report_data(), predicted=predicted, metrics=metrics))
            seconds, megabytes = time.process_time() - started, file.stat().st_size / 1e6
        predictions = sum(map(len, predicted.found))
        print(f"{len(predicted.split):,} images, {predictions:,} predictions: {seconds:.2f} s, {megabytes:.1f} MB")


if __name__ == "__main__":
    main()
