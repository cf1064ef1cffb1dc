"""Opens whatever a user calls a model: a run, a model file, an official YOLOX file or a hub model."""

import os
from pathlib import Path

from foveal.core.card import ModelCard
from foveal.core.errors import InputError
from foveal.core.model_files import find_export, model_file
from foveal.models.catalogue import build_detector
from foveal.models.detector import Detector
from foveal.models.hub.loading import import_pretrained
from foveal.models.hub.repository import CONFIG, HUB_PREFIX
from foveal.models.motip.boxes_only import NO_DETECTOR, WITH_A_DETECTOR
from foveal.models.motip.decoder import IdentityDecoder
from foveal.models.storage import CUSTOM, read_model
from foveal.models.weights import load_exactly
from foveal.models.yolox.weights import import_yolox


def is_hub_model(source: str | os.PathLike[str] | None) -> bool:
    """Whether it names a model in transformers' layout, on the hub or in a folder."""
    if source is None:
        return False
    return os.fspath(source).startswith(HUB_PREFIX) or (Path(source).expanduser() / CONFIG).is_file()


def stored_card(source: str | os.PathLike[str] | None) -> ModelCard | None:
    """The card of a run or a model file, without reading its weights. Other sources have none."""
    file = model_file(Path(source).expanduser()) if source else None
    if file is None or file.suffix != ".safetensors" or not file.is_file():
        return None
    return read_model(file, tensors=False)[1]


def open_detector(
    source: str | os.PathLike[str], network: Detector | None, remedy: str = WITH_A_DETECTOR
) -> tuple[Detector, ModelCard]:
    """Like `open_model`, but a model that only tracks is refused."""
    detector, card = open_model(source, network)
    if not card.architecture.detects:
        raise InputError(NO_DETECTOR, remedy, source)
    return detector, card


def open_model(source: str | os.PathLike[str], network: Detector | None = None) -> tuple[Detector, ModelCard]:
    """`network` receives the weights of a model of the user's own class."""
    path = Path(source).expanduser()
    if is_hub_model(source):
        return import_pretrained(os.fspath(source))
    if find_export(path):
        remedy = "Name the run or the model file that it came from."
        raise InputError("is an export, which can only be run", remedy, path)
    if path.is_dir():
        path = model_file(path)
        if not path.is_file():
            remedy = "Name a run that has been evaluated at least once, or a model file."
            raise InputError("holds no best.safetensors", remedy, path.parent)
    if not path.is_file():
        raise InputError("does not exist", "Name a run folder, a model file or hf:OWNER/NAME.", path)
    if path.suffix.lower() in (".pth", ".pt"):
        return import_yolox(path)
    tensors, card = read_model(path)
    if network is None and card.architecture.name == CUSTOM:
        remedy = "Open it in Python, with an instance of that class: foveal.load(path, network=MyDetector(...))."
        raise InputError(f"holds a {card.architecture.options.get('class')}, which is not Foveal's own", remedy, path)
    detector = network or build_detector(card.architecture, len(card.classes))
    if network is not None and card.architecture.tracker:
        network.tracker = IdentityDecoder(card.architecture.tracker)
    load_exactly(detector, tensors, path)
    detector.preparation, detector.origin = card.preparation, card.origin
    return detector, card
