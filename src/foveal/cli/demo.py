"""Generate scenes, train on them, and draw what the model finds."""

import argparse

import foveal
from foveal.cli.options import keywords
from foveal.cli.output import add_device_option, print_json, print_metrics
from foveal.cli.process import tune_for_training


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", help="a new folder for the data, the run and the pictures")
    parser.add_argument("--time", default="45s", metavar="90s|5m", help="how long to train (default: 45s)")
    add_device_option(parser)


def run(options: argparse.Namespace) -> None:
    tune_for_training()
    result = foveal.demo(**keywords(options))
    if options.json:
        files = {"run": str(result.path), "model": str(result.model)}
        print_json(files | {"steps": result.steps, "metrics": result.metrics})
        return
    print_metrics(result.metrics, confusion=False)
    print(f"\nLook at {result.path.parent / 'predictions.jpg'}, and open {result.path / 'report.html'}.")
    print("On your own data: foveal train DATA --out RUN --time 3m")
