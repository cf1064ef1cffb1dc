"""Write a run's report.html again, at any point of its training."""

import argparse

from foveal.cli.output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="a folder that `foveal train` made")


def run(options: argparse.Namespace) -> None:
    from foveal.api.report import report

    file = report(options.folder)
    if options.json:
        print_json({"report": str(file)})
