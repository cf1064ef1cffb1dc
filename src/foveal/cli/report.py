"""Write a run's report.html again, at any point of its training."""

import argparse

import foveal
from foveal.cli.options import keywords
from foveal.cli.output import add_device_option, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a folder that `foveal train` made")
    add_device_option(parser)
    moved = parser.add_argument_group("if the data has moved")
    moved.add_argument("--data", action="append", metavar="DATA", help="where the run's data set is now, once for each")
    moved.add_argument("--images", metavar="DIR", help="where the folder that --images named is now")
    moved.add_argument("--val", metavar="DATA", help="where the set that --val named is now")


def run(options: argparse.Namespace) -> None:
    file = foveal.report(**keywords(options))
    if options.json:
        print_json({"report": str(file)})
