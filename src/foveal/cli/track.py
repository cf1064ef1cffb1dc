"""Follow objects through video."""

import argparse

import foveal
from foveal.cli.options import keywords
from foveal.cli.output import add_device_option, add_tracker_option, print_json
from foveal.cli.process import tune_for_prediction
from foveal.core.messages import counted, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        nargs="?",
        help="a run folder, a model file, an export or hf:OWNER/NAME; optional with --detections",
    )
    parser.add_argument("source", metavar="SOURCE", help="a video, a folder of frames, a MOT sequence, or several")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder for the MOT text and the videos")
    add_tracker_option(parser)
    parser.add_argument("--detections", metavar="FILE", help="track these boxes, or a folder's, in place of a model's")
    parser.add_argument("--classes", action="extend", nargs="+", default=[], metavar="NAME", help="track only these")
    parser.add_argument(
        "--score", type=float, metavar="X", help="the score from which to trust a detection (default: the model's own)"
    )
    parser.add_argument("--fill-gaps", action="store_true", help="fill in boxes where a track was lost for up to 1 s")
    parser.add_argument("--no-video", dest="video", action="store_false", help="write only the text")
    add_device_option(parser)


def run(options: argparse.Namespace) -> None:
    tune_for_prediction()
    report = foveal.track(**keywords(options))
    if options.json:
        print_json(report)
        return
    for sequence in report.sequences:
        files = " and ".join(filter(None, (sequence.results, sequence.video)))
        found = f"{counted(sequence.tracks, 'track')} in {counted(sequence.frames, 'frame')}"
        print(printable(f"{sequence.name}: {found}. Wrote {files}"))
