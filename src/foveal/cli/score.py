"""Score predictions or a tracker's results against labels."""

import argparse

import foveal
from foveal.cli.options import add_data_options, add_scoring_options, keywords
from foveal.cli.output import print_json, print_metrics


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "predictions",
        metavar="PREDICTIONS",
        help="COCO results or labels, predict's JSON, or MOT results: a file or a folder",
    )
    parser.add_argument("data", metavar="DATA", help="a data set's folder or label file")
    add_scoring_options(parser)
    add_data_options(parser)


def run(options: argparse.Namespace) -> None:
    metrics = foveal.score(**keywords(options))
    (print_json if options.json else print_metrics)(metrics)
