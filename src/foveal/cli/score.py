"""Score predictions or a tracker's results against labels."""

import argparse

from foveal.cli.data_options import add_data_options, add_scoring_options, data_options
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
    from foveal.api.score import score

    metrics = score(
        options.predictions,
        options.data,
        split=options.split,
        class_agnostic=options.class_agnostic,
        **data_options(options),
    )
    (print_json if options.json else print_metrics)(metrics)
