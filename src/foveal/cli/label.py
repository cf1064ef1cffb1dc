"""Label images from class names alone, or give a set's boxes masks."""

import argparse

import foveal
from foveal.cli.labelled_sets import add_set_options, print_set
from foveal.cli.options import add_data_options, keywords
from foveal.cli.process import tune_for_prediction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "foveal label IMAGES --classes NAME... --out DIR\n       foveal label DATA --masks --out DIR"
    parser.add_argument("source", metavar="IMAGES|DATA", help="a folder or a quoted glob; or a set that has boxes")
    what = "what to look for, in English; NAME=WORDS looks for the words and writes the name"
    parser.add_argument("--classes", action="extend", nargs="+", default=[], metavar="NAME", help=what)
    parser.add_argument("--masks", action="store_true", help="give each box a mask (needs the extra `hub`)")
    parser.add_argument("--score", type=float, metavar="X", help="one threshold for all names (default: each its own)")
    add_set_options(parser)
    add_data_options(parser)


def run(options: argparse.Namespace) -> None:
    tune_for_prediction()
    advice = "Correct what is wrong in a labelling tool, or train on the labels as they are:"
    print_set(foveal.label(**keywords(options)), options.json, advice)
