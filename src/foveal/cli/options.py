"""Options that several commands share."""

import argparse
from typing import Any


def add_data_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the data")
    group.add_argument(
        "--format",
        help="coco, yolo, voc, labelme, cvat, label-studio, via, kitti, dota, createml, csv, mot or masks "
        "(default: detected)",
    )
    group.add_argument("--images", metavar="DIR", help="the images' folder, if they are not with the labels")
    group.add_argument(
        "--exif",
        choices=("auto", "apply", "ignore"),
        default="auto",
        help="whether the labels were drawn on images turned by their EXIF tag (default: tell from the stated sizes)",
    )
    group.add_argument("--crowds-as-objects", action="store_true", help="train on and score objects marked as crowds")


def add_scoring_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--split", metavar="NAME", help="train, val or test (default: val)")
    parser.add_argument("--class-agnostic", action="store_true", help="treat all classes as one, and add CorLoc")


def add_tile_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tile", type=int, metavar="PX", help="cut larger images into tiles; 0 for none (default: as it was trained)"
    )


def add_live_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--time", metavar="90s|5m|2h", help="how long to follow a camera or a stream (default: until Ctrl-C)"
    )


def keywords(options: argparse.Namespace) -> dict[str, Any]:
    """A command's options, which have the names of its function's parameters."""
    return {name: value for name, value in vars(options).items() if name != "json"}
