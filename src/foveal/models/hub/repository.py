"""The files of a model in transformers' layout, and what they say about it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import torch
import yaml
from huggingface_hub import metadata_load, snapshot_download
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]
from safetensors.torch import load_file
from torch import Tensor

from foveal.core.card import Origin
from foveal.core.classes import ClassMap
from foveal.core.errors import InputError, first_line
from foveal.core.messages import warn
from foveal.models.download import downloading

T = TypeVar("T")
HUB_PREFIX = "hf:"
CONFIG, PROCESSOR, _CARD = "config.json", "preprocessor_config.json", "README.md"
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_OBJECTS365_ROWS = 366
_LAYOUT = "Name a folder that transformers' save_pretrained wrote, or hf:OWNER/NAME."


class _Labels(msgspec.Struct):
    id2label: dict[int, str] | None = None
    num_labels: int = 2


@dataclass(frozen=True)
class Repository:
    source: str
    folder: Path
    weights: Path

    @classmethod
    def open(cls, source: str) -> "Repository":
        folder = _download(source) if source.startswith(HUB_PREFIX) else Path(source).expanduser()
        if not (folder / CONFIG).is_file():
            raise InputError(f"has no {CONFIG}" if folder.exists() else "does not exist", _LAYOUT, source)
        for name in _WEIGHTS:
            if (folder / name).is_file():
                return cls(source, folder, folder / name)
        raise InputError(f"has neither {' nor '.join(_WEIGHTS)}", _LAYOUT, source)

    def read(self, name: str, schema: type[T]) -> T:
        path = self.folder / name
        try:
            return msgspec.json.decode(path.read_text("utf-8-sig"), type=schema)
        except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise InputError(f"cannot be read ({first_line(error)})", "Restore the file.", path) from error

    def config(self) -> dict[str, Any]:
        return self.read(CONFIG, dict[str, Any])

    def tensors(self) -> dict[str, Tensor]:
        try:
            if self.weights.suffix == ".safetensors":
                return load_file(self.weights)
            stored = torch.load(self.weights, map_location="cpu", weights_only=True)
            return {name: tensor.detach() for name, tensor in stored.items()}
        # A damaged file can fail in any way.
        except Exception as error:
            raise InputError("is damaged, or holds more than tensors", "Restore the file.", self.weights) from error

    def classes(self) -> tuple[ClassMap, int]:
        """The named classes, whose ids are their rows in the class head, and the number of rows with placeholders."""
        labels = self.read(CONFIG, _Labels)
        names = labels.id2label or {row: f"LABEL_{row}" for row in range(labels.num_labels)}
        if sorted(names) != list(range(len(names))):
            raise InputError("has gaps in id2label", "Number the classes from 0.", self.folder / CONFIG)
        unused = {row for row, name in names.items() if name == "N/A"}
        if len(names) == _OBJECTS365_ROWS and names[0] == "None":
            unused.add(0)
        rows = sorted(names.keys() - unused)
        if not rows:
            raise InputError("names no class", "Fill in id2label.", self.folder / CONFIG)
        return ClassMap(tuple(names[row] for row in rows), tuple(rows)), len(names)

    def origin(self) -> Origin:
        """From the head of the model card."""
        path = self.folder / _CARD
        try:
            stated = (metadata_load(path) if path.is_file() else None) or {}
        except (OSError, ValueError, yaml.YAMLError) as error:
            warn(f"{path} cannot be read ({first_line(error)}), so the licence of these weights is unknown.")
            stated = {}
        licence = stated.get("license_name") or stated.get("license")
        return Origin(self.source, _in_words(licence), _in_words(stated.get("datasets")))


def _in_words(stated: object) -> str | None:
    items = stated if isinstance(stated, list) else [stated]
    return ", ".join(item for item in items if isinstance(item, str)) or None


def _download(source: str) -> Path:
    """Only the files that are read, and a pickle only where there is nothing else."""
    name = source.removeprefix(HUB_PREFIX)
    try:
        validate_repo_id(name)
    except HFValidationError as error:
        raise InputError(f"{source} is not the name of a hub model", "Write it as hf:OWNER/NAME.") from error
    with downloading(source, "Check the name and the network, or name a folder that holds the model."):
        for weights in _WEIGHTS:
            folder = Path(snapshot_download(name, allow_patterns=[CONFIG, PROCESSOR, _CARD, weights]))
            if (folder / weights).is_file():
                break
    return folder
