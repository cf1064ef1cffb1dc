"""Find objects in images and video."""

import argparse
from contextlib import closing

from foveal.cli.options import add_tile_option
from foveal.cli.output import add_device_option, print_json
from foveal.core.messages import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, a model file, an export or hf:OWNER/NAME")
    parser.add_argument("source", metavar="SOURCE", help="an image, a video, a folder, a MOT sequence or a quoted glob")
    parser.add_argument("--score", type=float, metavar="X", help="the least score to report (default: the model's own)")
    parser.add_argument("--classes", action="extend", nargs="+", default=[], metavar="NAME", help="keep only these")
    add_tile_option(parser)
    parser.add_argument("--out", metavar="DIR", help="a new folder for the drawings and predictions.jsonl")
    parser.add_argument(
        "--to", metavar="FORMAT", help="fill --out with pre-labels instead: coco, yolo, voc, labelme, cvat or mot"
    )
    add_device_option(parser)


def run(options: argparse.Namespace) -> None:
    import msgspec

    from foveal.api.predict import predict_each
    from foveal.cli.process import tune_for_prediction
    from foveal.labels.predictions import ImagePrediction

    tune_for_prediction()
    choices = {name: getattr(options, name) for name in ("score", "classes", "out", "to", "tile", "device")}
    with closing(predict_each(options.model, options.source, **choices)) as results:
        for objects, frame in results:
            found = ImagePrediction.of(objects, frame)
            if options.json:
                print_json(msgspec.to_builtins(found))
            else:
                place = found.file if frame is None else f"{found.file}, frame {frame}"
                print(printable(f"{place}: {objects.summary()}"), flush=True)
