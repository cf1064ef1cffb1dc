"""Score a model on labelled images or video."""

import argparse

from foveal.cli.data_options import add_data_options, add_scoring_options, data_options
from foveal.cli.output import add_device_option, add_tracker_option, print_json, print_metrics


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, a model file, an export or hf:OWNER/NAME")
    parser.add_argument("data", metavar="DATA", help="a data set's folder or label file")
    add_scoring_options(parser)
    parser.add_argument("--report", metavar="FILE", help="also write an HTML report of the scores and errors")
    add_tracker_option(parser)
    parser.add_argument(
        "--tile", type=int, metavar="PX", help="cut larger images into tiles; 0 for none (default: as it was trained)"
    )
    add_device_option(parser)
    add_data_options(parser)


def run(options: argparse.Namespace) -> None:
    from foveal.api.evaluate import evaluate
    from foveal.cli.process import tune_for_prediction

    tune_for_prediction()
    metrics = evaluate(
        options.model,
        options.data,
        split=options.split,
        class_agnostic=options.class_agnostic,
        report=options.report,
        tracker=options.tracker,
        tile=options.tile,
        device=options.device,
        **data_options(options),
    )
    (print_json if options.json else print_metrics)(metrics)
