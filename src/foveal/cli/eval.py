"""Score a model on labelled images or video."""

import argparse

import foveal
from foveal.cli.options import add_data_options, add_scoring_options, add_tile_option, keywords
from foveal.cli.output import add_device_option, add_tracker_option, print_json, print_metrics
from foveal.cli.process import tune_for_prediction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, a model file, an export or hf:OWNER/NAME")
    parser.add_argument("data", nargs="+", metavar="DATA", help="a data set's folder or label file, or several to join")
    add_scoring_options(parser)
    parser.add_argument("--report", metavar="FILE", help="also write an HTML report of the scores and errors")
    add_tracker_option(parser)
    add_tile_option(parser)
    add_device_option(parser)
    add_data_options(parser)


def run(options: argparse.Namespace) -> None:
    tune_for_prediction()
    metrics = foveal.evaluate(**keywords(options))
    (print_json if options.json else print_metrics)(metrics)
