"""Compare runs on the same images, and tell a gain from noise."""

import argparse
from typing import Any

import foveal
from foveal.cli.options import add_data_options, keywords
from foveal.cli.output import add_device_option, print_json, print_table
from foveal.cli.process import tune_for_prediction
from foveal.core.messages import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="runs or other models; the first is the baseline")
    parser.add_argument(
        "--data", action="append", metavar="DATA", help="the set to score on (default: the first run's)"
    )
    parser.add_argument("--split", metavar="NAME", help="val or test (default: val)")
    add_device_option(parser)
    add_data_options(parser)


def run(options: argparse.Namespace) -> None:
    tune_for_prediction()
    given = keywords(options)
    (print_json if options.json else _print_comparison)(foveal.compare(*given.pop("runs"), **given))


def _print_comparison(result: dict[str, Any]) -> None:
    from foveal.metrics.detection import scored_geometries

    runs = result["runs"]
    for geometry in scored_geometries(runs[0]):
        scores = [run[geometry.metric_key] for run in runs]
        by_class = scores[0]["per_class"] if len(scores[0]["per_class"]) > 1 else ()
        parts = [("all", scores), *((name, [own["per_class"][name] for own in scores]) for name in by_class)]
        header = ["class", "run", f"{geometry.noun} AP", *["difference", ""] * (len(runs) > 1)]
        rows = (
            ["" if place else name, runs[place]["run"], _cell(own, ".3f"), *_difference(own)]
            for name, each in parts
            for place, own in enumerate(each)
        )
        print()
        print_table(header, rows, left=len(header))
    images = counted(result["images"], "image")
    groups = f" in {counted(result['groups'], 'group')}" if result["groups"] < result["images"] else ""
    print(f"\nIn brackets are {result['confidence']:.0%} intervals, from resampling {images}{groups}.")
    if len(runs) > 1:
        print("Differences are from the first run. One whose interval holds 0 is unclear.")
        print("Another --seed can move a score further than these intervals show.")


def _difference(scores: dict[str, Any]) -> list[str]:
    return [_cell(change, "+.3f"), change["verdict"]] if (change := scores.get("difference")) else []


def _cell(estimate: dict[str, Any], form: str) -> str:
    ends = ", ".join(format(end, form) for end in estimate["interval"] or ())
    return f"{estimate['AP']:{form}} ({ends or 'too few'})"
