"""List the models that can be trained."""

import argparse

import foveal
from foveal.cli.output import print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Parameters are counted at 80 classes."


def run(options: argparse.Namespace) -> None:
    models = foveal.list_models()
    if options.json:
        print_json(models)
        return
    print_table(
        ["name", "can", "starts from", "trained on", "licence", "parameters"],
        (
            [
                model["name"],
                ", ".join(model["tasks"]),
                model["weights"] or "random weights",
                model["trained_on"],
                model["licence"],
                f"{model['parameters']:,}",
            ]
            for model in models
        ),
        left=5,
    )
    print("\nAny detector takes a pretrained --backbone from timm, such as resnet18.a1_in1k.")
