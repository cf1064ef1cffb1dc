"""Write a data set in another format."""

import argparse

import foveal
from foveal.cli.options import add_data_options, keywords
from foveal.cli.output import print_json
from foveal.core.messages import counted, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help="a data set's folder or label file, or several to join")
    parser.add_argument("out", metavar="OUT", help="a new or empty folder")
    parser.add_argument("--to", metavar="FORMAT", required=True, help="coco, yolo, voc, labelme, cvat, dota or mot")
    add_data_options(parser)


def run(options: argparse.Namespace) -> None:
    from foveal.labels.findings import announce

    result = foveal.convert(**keywords(options))
    announce(result.findings, examples=3, data=options.data[0] if len(options.data) == 1 else ".")
    if options.json:
        print_json(result)
        return
    print(printable(f"Converted {result.source_format} to {result.format} in {result.out}"))
    for name, split in result.splits.items():
        print(f"  {name}: {counted(split.images, 'image')}, {counted(split.objects, 'object')}")
