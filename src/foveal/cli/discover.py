"""Find objects in images with no labels, and train a segmenter on them."""

import argparse

import foveal
from foveal.cli.options import keywords
from foveal.cli.output import add_device_option, print_json
from foveal.cli.process import tune_for_training
from foveal.core.errors import first_few
from foveal.core.messages import counted, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "foveal discover IMAGES --out RUN [options]\n       foveal discover --resume RUN"
    parser.add_argument("images", nargs="?", metavar="IMAGES", help="a folder or a quoted glob")
    parser.add_argument("--out", metavar="RUN", help="a new folder for the labels, the model and the pictures")
    parser.add_argument("--rounds", type=int, metavar="N", help="of training; 0 stops at the first masks (default: 1)")
    parser.add_argument("--time", metavar="90s|5m|2h", help="for training, over all rounds (default: by the images)")
    parser.add_argument("--epochs", type=int, metavar="N", help="of each round, in place of --time")
    parser.add_argument("--backbone", metavar="NAME", help="a self-supervised ViT (default: dinov2-small)")
    parser.add_argument("--groups", type=int, metavar="N", help="how many groups to sort the objects into")
    parser.add_argument("--seed", type=int, metavar="N", help="(default: 0)")
    parser.add_argument("--resume", metavar="RUN", help="go on with a discovery that was stopped")
    add_device_option(parser)


def run(options: argparse.Namespace) -> None:
    tune_for_training()
    result = foveal.discover(**keywords(options))
    summary = result.summary
    if options.json:
        files = {"run": str(result.path), "labels": str(result.labels), "model": result.model and str(result.model)}
        print_json(files | {"image_folder": str(result.image_folder)} | summary)
        return
    lines = [
        f"\nFound {counted(summary['objects'], 'model-labelled object')} in {counted(summary['images'], 'image')}.",
        f"  {result.path / 'sheet.jpg'}: look at this first",
        f"  {result.labels}: COCO labels, to correct in a labelling tool",
    ]
    if summary["groups"]:
        lines.append(f"  {result.path / 'groups'}: {counted(summary['groups'], 'group')}, to name in its labels.json")
    if result.model:
        lines.append(f"  {result.model}: for `foveal predict`, or to start from with `foveal train --weights`")
    if summary["skipped"]:
        lines.append(f"Skipped {counted(len(summary['skipped']), 'unreadable file')}: {first_few(summary['skipped'])}.")
    lines.append(f"To train on either label file, add --images {result.image_folder}")
    print(printable("\n".join(lines)))
