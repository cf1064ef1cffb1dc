"""Serve a model over HTTP, with a page to try it and pre-labels for Label Studio."""

import argparse
import signal

from foveal.cli.options import add_tile_option, keywords
from foveal.cli.output import add_device_option, print_json
from foveal.cli.process import tune_for_prediction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, a model file, an export or hf:OWNER/NAME")
    parser.add_argument(
        "--host", default="127.0.0.1", help="any but loopback needs a token in FOVEAL_TOKEN (default: %(default)s)"
    )
    parser.add_argument("--port", type=int, default=8000, help="0 for any that is free (default: %(default)s)")
    parser.add_argument("--score", type=float, metavar="X", help="the least score to report (default: the model's own)")
    add_tile_option(parser)
    parser.add_argument(
        "--label-studio", metavar="URL", help="pre-label for this Label Studio, whose token is in LABEL_STUDIO_API_KEY"
    )
    add_device_option(parser)
    limits = parser.add_argument_group("limits")
    limits.add_argument("--max-mb", type=float, default=50, metavar="N", help="of a request (default: %(default)s)")
    limits.add_argument(
        "--max-megapixels", type=float, default=100, metavar="N", help="of an image (default: %(default)s)"
    )
    limits.add_argument("--queue", type=int, default=64, metavar="N", help="requests at a time (default: %(default)s)")


def run(options: argparse.Namespace) -> None:
    from foveal.api.serve import run_until_interrupted, serve

    tune_for_prediction()
    server = serve(**keywords(options), background=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if options.json:
        print_json({"url": server.url})
    run_until_interrupted(server)
