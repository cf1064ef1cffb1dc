"""Train a detector, segmenter or tracker on labelled data."""

import argparse
import os
import time

from foveal.cli.options import add_data_options, keywords
from foveal.cli.output import print_json, print_metrics
from foveal.cli.process import tune_for_training
from foveal.training.options import Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "foveal train DATA... --out RUN [options]\n       foveal train --resume RUN"
    parser.add_argument("data", nargs="*", metavar="DATA", help="a data set's folder or label file, or several to join")
    groups: dict[str, argparse._ActionsContainer] = {"": parser}
    for name, flag in Options.flags().items():
        if flag.help:
            group = groups[flag.group] = groups.get(flag.group) or parser.add_argument_group(flag.group)
            action, kind = "append" if flag.repeats else "store", int if flag.is_number else str
            group.add_argument(
                f"--{name.replace('_', '-')}", action=action, type=kind, metavar=flag.metavar, help=flag.help
            )
    add_data_options(parser)


def run(options: argparse.Namespace) -> None:
    started = time.monotonic()
    from foveal.api.train import train_since
    from foveal.training.config import read_config

    tune_for_training()
    options.data = options.data or None
    result = train_since(started, **keywords(options))
    if os.environ.get("RANK", "0") != "0":
        return
    if options.json:
        files = {"run": str(result.path), "model": str(result.model)}
        print_json(files | {"steps": result.steps, "metrics": result.metrics, "undertrained": result.undertrained})
        return
    if result.metrics:
        print_metrics(result.metrics, confusion=False)
    architecture = read_config(result.path / "config.yaml").architecture
    use = "predict {} IMAGES --out pictures"
    if tracker := architecture.tracker:
        use = "track {} VIDEO --out tracks" + ("" if tracker.looks else " --detections FILE")
    verdict = "It is undertrained: see above." if result.undertrained else f"Try it: foveal {use.format(result.path)}"
    print(f"\nThe model is {result.model}. {verdict}")
