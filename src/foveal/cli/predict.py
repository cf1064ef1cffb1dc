"""Find objects in images and video."""

import argparse
from contextlib import closing

from foveal.cli.options import add_tile_option, keywords
from foveal.cli.output import add_device_option, print_json
from foveal.cli.process import tune_for_prediction
from foveal.core.messages import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, a model file, an export or hf:OWNER/NAME")
    parser.add_argument("source", metavar="SOURCE", help="an image, a video, a folder, a MOT sequence or a quoted glob")
    parser.add_argument("--score", type=float, metavar="X", help="the least score to report (default: the model's own)")
    parser.add_argument("--classes", action="extend", nargs="+", default=[], metavar="NAME", help="keep only these")
    add_tile_option(parser)
    parser.add_argument("--out", metavar="DIR", help="a new folder for the drawings and predictions.jsonl")
    parser.add_argument(
        "--to", metavar="FORMAT", help="fill --out with pre-labels instead: coco, yolo, voc, labelme, cvat, dota or mot"
    )
    add_device_option(parser)


def run(options: argparse.Namespace) -> None:
    from foveal.api.predict import predict_each

    tune_for_prediction()
    with closing(predict_each(**keywords(options))) as results:
        for result in results:
            line = result.to_json()
            if options.json:
                print_json(line)
            else:
                place = line.file if line.frame is None else f"{line.file}, frame {line.frame}"
                print(printable(f"{place}: {result.objects.summary()}"), flush=True)
