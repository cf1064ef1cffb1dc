"""What `label` and `pick` share: the options of the set that they write, and its summary."""

import argparse
import shlex
from typing import TYPE_CHECKING

from foveal.cli.output import add_device_option, print_json, print_table
from foveal.core.errors import first_few
from foveal.core.messages import counted, printable

if TYPE_CHECKING:
    from foveal.labelling.new_set import LabelledSet


def add_set_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder for the labels and their images")
    parser.add_argument("--to", metavar="FORMAT", default="coco", help="coco (default), yolo, voc, labelme or cvat")
    add_device_option(parser)


def print_set(result: "LabelledSet", as_json: bool, advice: str, other_data: str = "") -> None:
    """`advice` leads to the command that trains on the set, after `other_data`."""
    if as_json:
        print_json(result)
        return
    counts = result.classes.values()
    columns: dict[str, list[object]] = {
        "class": list(result.classes),
        "objects": [own.objects for own in counts],
        "masks": [own.masks for own in counts],
        "ignore regions": [own.ignore_regions for own in counts],
        "threshold": [result.thresholds.get(name) for name in result.classes],
    }
    shown = {title: cells for title, cells in columns.items() if any(cells) or title == "objects"}
    print()
    print_table(list(shown), zip(*shown.values(), strict=True))
    lines = [f"\n{result.description}", f"Wrote {counted(result.images, 'image')} as {result.format} to {result.out}"]
    if result.skipped:
        lines.append(f"Skipped {counted(len(result.skipped), 'unreadable file')}: {first_few(result.skipped)}.")
    command = f"  foveal train {other_data}{shlex.quote(result.out)} --out RUN"
    print(printable("\n".join([*lines, f"Look at {result.sheet} first.", advice, command])))
