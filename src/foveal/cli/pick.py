"""Choose the next images to label, and write them with a model's labels to correct."""

import argparse

import foveal
from foveal.cli.labelled_sets import add_set_options, print_set
from foveal.cli.options import keywords
from foveal.cli.process import tune_for_prediction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, a model file, an export or hf:OWNER/NAME")
    parser.add_argument("images", metavar="IMAGES", help="a folder or a quoted glob")
    parser.add_argument("--count", type=int, metavar="N", required=True, help="how many images to pick")
    known = "images that are labelled already, beyond those of the model's run"
    parser.add_argument("--exclude", action="extend", nargs="+", default=[], metavar="IMAGES", help=known)
    add_set_options(parser)


def run(options: argparse.Namespace) -> None:
    tune_for_prediction()
    advice = "Correct the labels in a labelling tool, and then train on them with the rest of your data:"
    print_set(foveal.pick(**keywords(options)), options.json, advice, "DATA ")
