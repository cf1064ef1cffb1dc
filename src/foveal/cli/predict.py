"""Find objects in images, video and live streams."""

import argparse
from contextlib import closing

from foveal.cli.options import add_live_option, add_tile_option, keywords
from foveal.cli.output import add_device_option, print_json
from foveal.cli.process import stopping_as_on_ctrl_c, tune_for_prediction
from foveal.core.messages import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, a model file, an export or hf:OWNER/NAME")
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="an image, a video, a folder, a MOT sequence, a quoted glob, a stream's address or a camera's number",
    )
    parser.add_argument("--score", type=float, metavar="X", help="the least score to report (default: the model's own)")
    parser.add_argument("--classes", action="extend", nargs="+", default=[], metavar="NAME", help="keep only these")
    add_tile_option(parser)
    parser.add_argument("--out", metavar="DIR", help="a new folder for the drawings and predictions.jsonl")
    parser.add_argument(
        "--to", metavar="FORMAT", help="fill --out with pre-labels instead: coco, yolo, voc, labelme, cvat, dota or mot"
    )
    parser.add_argument("--csv", metavar="FILE", help="a new table with each image's counts and mask areas by class")
    add_live_option(parser)
    add_device_option(parser)


def run(options: argparse.Namespace) -> None:
    from foveal.api.predict import predict_each, until_stopped
    from foveal.core.results import json_line

    tune_for_prediction()
    with stopping_as_on_ctrl_c(), closing(predict_each(**keywords(options))) as results, until_stopped(options.source):
        for result in results:
            frame = result.objects.frame
            if options.json:
                print_json(json_line(result.objects))
            elif frame:
                place = frame.file if frame.number is None else f"{frame.file}, frame {frame.number}"
                print(printable(f"{place}: {result.objects.summary()}"), flush=True)
