"""Opens a model to run it. An export needs no torch, and so does not wait for it to be imported."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from foveal.core.card import ModelCard
from foveal.core.model_files import find_export
from foveal.inference.exports.runner import Exported
from foveal.inference.exports.runtimes import RUNTIMES
from foveal.inference.runner import Runner

if TYPE_CHECKING:
    from foveal.models.detector import Detector


def open_runner(
    model: str | os.PathLike[str], device: str | None, network: "Detector | None"
) -> tuple[Runner, ModelCard]:
    if file := find_export(Path(model).expanduser()):
        (runtime,) = (runtime for runtime in RUNTIMES if runtime.suffix == file.suffix.lower())
        exported = Exported(runtime, file, device)
        return exported, exported.description.card
    from foveal.inference.predictor import Predictor
    from foveal.models.devices import choose_device
    from foveal.models.opening import open_detector

    chosen = choose_device(device)
    detector, card = open_detector(model, network)
    return Predictor(detector, chosen), card
