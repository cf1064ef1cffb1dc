"""Train a detector, segmenter or tracker on labelled data."""

import argparse
import os

from foveal.cli.options import add_data_options
from foveal.cli.output import add_device_option, print_json, print_metrics


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "foveal train DATA --out RUN [options]\n       foveal train --resume RUN"
    parser.add_argument("data", nargs="?", metavar="DATA", help="a data set's folder or label file")
    parser.add_argument("--out", metavar="RUN", help="a new folder for the models, scores and pictures")
    parser.add_argument("--val", metavar="DATA|none", help="other data to validate on (default: the set's own)")

    model = parser.add_argument_group("model")
    model.add_argument(
        "--task", choices=("detect", "segment", "track"), help="(default: segment if the labels have masks)"
    )
    model.add_argument("--model", default="auto", metavar="NAME", help="auto, hf:OWNER/NAME, or one of `foveal models`")
    model.add_argument("--backbone", metavar="NAME", help="a pretrained timm backbone, or dinov2-small")
    model.add_argument("--weights", metavar="SOURCE|none", help="a model to start from, or none for random weights")
    model.add_argument("--size", type=int, metavar="PX", help="the input's long side, a multiple of 32")
    model.add_argument("--tile", type=int, metavar="PX", help="cut larger images into tiles, to see small objects")

    recipe = parser.add_argument_group("length and recipe")
    recipe.add_argument("--epochs", type=int, metavar="N", help="passes over the data")
    recipe.add_argument("--time", metavar="90s|5m|2h", help="a time budget, in place of --epochs")
    recipe.add_argument("--patience", type=int, metavar="N", help="end a stage after N epochs with no better score")
    recipe.add_argument("--batch", type=int, metavar="N", help="images in a step, over all devices")
    recipe.add_argument("--seed", type=int, metavar="N", help="(default: 0)")
    recipe.add_argument(
        "--recipe", metavar="NAME|FILE", help="quick, yolov8, yolox, rtmdet, dfine, detr, motip or a YAML file"
    )
    recipe.add_argument(
        "--set", action="append", metavar="KEY=VALUE", help="change a field, such as optimizer.rate=0.002"
    )

    keeping = parser.add_argument_group("saving and resuming")
    keeping.add_argument("--save-every", type=int, metavar="N", help="also keep the model of every N-th epoch")
    keeping.add_argument("--resume", metavar="RUN", help="go on with a run that was stopped")
    keeping.add_argument(
        "--fresh",
        action="append",
        default=[],
        metavar="PART",
        help="with --resume and a new --out: start the optimizer, schedule or counters afresh",
    )
    keeping.add_argument("--log", action="append", default=[], metavar="NAME", help="tensorboard, wandb or mlflow")

    machine = parser.add_argument_group("machine")
    add_device_option(machine)
    machine.add_argument("--devices", type=int, default=1, metavar="N", help="train on N processes of this machine")
    machine.add_argument("--workers", type=int, metavar="N", help="loader processes for each device")
    add_data_options(parser)


def run(options: argparse.Namespace) -> None:
    from foveal.api.train import train
    from foveal.cli.process import tune_for_training
    from foveal.training.config import read_config

    tune_for_training()
    result = train(**{name: value for name, value in vars(options).items() if name not in ("run", "json")})
    if os.environ.get("RANK", "0") != "0":
        return
    if options.json:
        files = {"run": str(result.path), "model": str(result.model)}
        print_json(files | {"steps": result.steps, "metrics": result.metrics, "undertrained": result.undertrained})
        return
    if result.metrics:
        print_metrics(result.metrics, confusion=False)
    architecture = read_config(result.path / "config.yaml").architecture
    use = "predict {} IMAGES --out pictures"
    if tracker := architecture.tracker:
        use = "track {} VIDEO --out tracks" + ("" if tracker.looks else " --detections FILE")
    verdict = "It is undertrained: see above." if result.undertrained else f"Try it: foveal {use.format(result.path)}"
    print(f"\nThe model is {result.model}. {verdict}")
