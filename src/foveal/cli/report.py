"""Write a run's report.html again, at any point of its training."""

import argparse

from foveal.cli.output import add_device_option, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="a folder that `foveal train` made")
    add_device_option(parser)
    moved = parser.add_argument_group("if the data has moved")
    moved.add_argument("--data", metavar="DATA", help="where the run's data set is now")
    moved.add_argument("--images", metavar="DIR", help="where the folder that --images named is now")
    moved.add_argument("--val", metavar="DATA", help="where the set that --val named is now")


def run(options: argparse.Namespace) -> None:
    from foveal.api.report import report

    file = report(options.folder, data=options.data, images=options.images, val=options.val, device=options.device)
    if options.json:
        print_json({"report": str(file)})
