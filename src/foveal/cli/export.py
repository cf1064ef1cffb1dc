"""Write a model for ONNX Runtime, OpenVINO or ncnn, and prove that it is the same."""

import argparse
from typing import Any

import foveal
from foveal.cli.options import add_data_options, keywords
from foveal.cli.output import print_json, print_table
from foveal.core.messages import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder or a model file")
    parser.add_argument("--to", required=True, choices=("onnx", "openvino", "ncnn"), help="the format")
    parser.add_argument("--out", required=True, metavar="PATH", help="a new folder, or .onnx, .xml or .param file")
    parser.add_argument("--int8", action="store_true", help="compute in 8-bit integers, calibrated on --data")
    parser.add_argument("--data", metavar="DATA", help="a data set on whose validation split both models are scored")
    parser.add_argument(
        "--max-drop", type=float, metavar="AP", help="fail if AP falls by more (default: 0.005, or 0.02 with --int8)"
    )
    parser.add_argument("--device", help="where the export is checked and timed (default: the best that it can use)")
    add_data_options(parser)


def run(options: argparse.Namespace) -> None:
    result = foveal.export(**keywords(options))
    (print_json if options.json else _print)(result)


def _print(result: dict[str, Any]) -> None:
    from foveal.geometry import GEOMETRIES

    sides = ("source", "exported")
    rows = [
        ["size, MB", *(f"{result['bytes'][side] / 1e6:.1f}" for side in sides)],
        ["one image, ms", *(f"{result['latency_ms'][side]:.1f}" for side in sides)],
    ]
    for geometry in GEOMETRIES:
        if (key := geometry.metric_key) in result.get("source", {}):
            rows.append([f"{geometry.noun} AP", *(result[side].get(key, {}).get("AP") for side in sides)])
    print()
    print_table(["", "PyTorch", "export"], rows)
    agreed = result["agreement"]
    limits = agreed["tolerance"]
    print(
        f"\n{agreed['share']:.1%} of {agreed['objects']:,} objects agree, to a box IoU of {limits['box_iou']}"
        f" and {limits['score_logit']} in the score's logit."
    )
    if "source" not in result:
        print("With --data, AP would be compared too.")
    print(f"The export is {printable(result['path'])}.")
