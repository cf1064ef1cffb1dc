"""Opens a model to run it. An export needs no torch, and so does not wait for it to be imported."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from foveal.core.card import ModelCard
from foveal.core.errors import InputError
from foveal.inference.exports.runner import Exported, find_export
from foveal.inference.runner import Runner

if TYPE_CHECKING:
    from foveal.models.detector import Detector


def open_runner(
    model: str | os.PathLike[str], device: str | None, network: "Detector | None"
) -> tuple[Runner, ModelCard]:
    if found := find_export(Path(model).expanduser()):
        exported = Exported(*found, device)
        return exported, exported.description.card
    from foveal.inference.predictor import Predictor
    from foveal.models.devices import choose_device
    from foveal.models.motip.boxes_only import NO_DETECTOR, WITH_A_DETECTOR, BoxesOnly
    from foveal.models.opening import open_model

    chosen = choose_device(device)
    detector, card = open_model(model, network)
    if isinstance(detector, BoxesOnly):
        raise InputError(NO_DETECTOR, WITH_A_DETECTOR, model)
    return Predictor(detector, chosen), card
