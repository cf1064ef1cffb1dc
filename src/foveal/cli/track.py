"""Follow objects through video or a live stream, and count them."""

import argparse

import foveal
from foveal.cli.options import add_live_option, keywords
from foveal.cli.output import add_device_option, add_tracker_option, print_json
from foveal.cli.process import stopping_as_on_ctrl_c, tune_for_prediction
from foveal.core.messages import counted, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        nargs="?",
        help="a run folder, a model file, an export or hf:OWNER/NAME; optional with --detections",
    )
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a video, a folder of frames, a MOT sequence, or several; a stream's address or a camera's number",
    )
    parser.add_argument(
        "--out", metavar="DIR", required=True, help="a new folder for the MOT text, the videos and the counts"
    )
    add_tracker_option(parser)
    parser.add_argument("--detections", metavar="FILE", help="track these boxes, or a folder's, in place of a model's")
    parser.add_argument("--classes", action="extend", nargs="+", default=[], metavar="NAME", help="track only these")
    parser.add_argument(
        "--score", type=float, metavar="X", help="the score from which to trust a detection (default: the model's own)"
    )
    parser.add_argument("--fill-gaps", action="store_true", help="fill in boxes where a track was lost for up to 1 s")
    parser.add_argument("--no-video", dest="video", action="store_false", help="write only the text")
    add_live_option(parser)
    add_device_option(parser)
    group = parser.add_argument_group("counting, in pixels from the top left")
    group.add_argument(
        "--line",
        action="append",
        default=[],
        metavar="NAME=X1,Y1,X2,Y2",
        help="count crossings; `in` is to the left, looking from the first point to the second",
    )
    group.add_argument(
        "--zone",
        action="append",
        default=[],
        metavar="NAME=X,Y,X,Y,X,Y...",
        help="count the visits to a polygon, and the time inside",
    )
    group.add_argument(
        "--anchor", default="centre", metavar="centre|bottom", help="the point of a box that counts (default: centre)"
    )


def run(options: argparse.Namespace) -> None:
    tune_for_prediction()
    with stopping_as_on_ctrl_c():
        report = foveal.track(**keywords(options))
    if options.json:
        print_json(report)
        return
    for sequence in report.sequences:
        files = " and ".join(filter(None, (sequence.results, sequence.video)))
        found = f"{counted(sequence.tracks, 'track')} in {counted(sequence.frames, 'frame')}"
        losses = f" ({sequence.dropped:,} dropped, {counted(sequence.breaks, 'break')})"
        print(
            printable(f"{sequence.name}: {found}{losses if sequence.dropped or sequence.breaks else ''}. Wrote {files}")
        )
        for name, line in sequence.lines.items():
            print(printable(f"  {name}: {line['in']:,} in, {line['out']:,} out"))
        for name, zone in sequence.zones.items():
            print(printable(f"  {name}: {counted(int(zone['visits']), 'visit')}, {zone['seconds']:,.1f} s inside"))
    if options.line or options.zone:
        print(printable(f"The counts by class are in counts.csv, and each crossing is in events.csv, in {options.out}"))
