"""Show what Foveal runs on here, and check that training works on it."""

import argparse
from typing import Any

import foveal
from foveal.cli.output import add_device_option, print_json, print_table
from foveal.core.errors import FovealError
from foveal.core.messages import counted, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_device_option(parser)


def run(options: argparse.Namespace) -> None:
    found = foveal.doctor(device=options.device)
    (print_json if options.json else _print)(found)
    if failed := [step for step in found["steps"] if step["problem"]]:
        cause = f"a training step on {found['device']} in {failed[0]['precision']} is wrong: {failed[0]['problem']}"
        way_round = "--set precision=fp32" if failed[0]["precision"] != "fp32" else "--device cpu"
        is_last_resort = found["device"] == "cpu" and failed[0]["precision"] == "fp32"
        remedy = "Install PyTorch again." if is_last_resort else f"Upgrade PyTorch, or train with {way_round}."
        raise FovealError(cause, remedy)


def _print(found: dict[str, Any]) -> None:
    versions = {name: version or "not installed" for name, version in found["versions"].items()}
    versions["torch"] += f", for CUDA {found['cuda']}" if found["cuda"] else ", without CUDA"
    print_table(["", "version"], versions.items(), left=2)
    print(f"\nThis is {found['system']}, with {counted(found['cores'], 'usable core')}.")
    print(printable(f"The device is {found['device']} ({found['device_name']}), as {found['reason']}."))
    if found["advice"]:
        print(printable(found["advice"]))
    print(f"It trains in {found['precision']} by default. One training step, against the CPU's plainest kernels:\n")
    rows = (
        [step["precision"], step["problem"] or "agrees", step["loss_error"], step["gradient_cosine"]]
        for step in found["steps"]
    )
    print_table(["precision", "result", "loss error", "gradient cosine"], rows, left=2)
