"""A run's `config.yaml`: its settings, resolved once and never changed."""

from pathlib import Path
from typing import Any

import msgspec
import yaml

from foveal.core.card import Architecture, ModelCard, Origin
from foveal.core.classes import ClassMap
from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.core.files import write_atomically
from foveal.core.preprocessing import Preparation
from foveal.core.settings import Settings
from foveal.core.versions import decode_versioned
from foveal.engine.folder import RunFolder
from foveal.labels.intake.documents import read_yaml
from foveal.training.options import Request
from foveal.training.recipe import Recipe

RUN_FORMAT = 1
"""Covers the layout of the run folder and the lines of `metrics.jsonl` too."""


class RunConfig(Settings, frozen=True, kw_only=True):
    format: int = RUN_FORMAT
    request: Request
    seed: int
    architecture: Architecture
    origin: Origin
    classes: ClassMap
    preparation: Preparation
    decoding: Decoding
    recipe: Recipe
    fingerprint: dict[str, dict[str, str]]
    """Digests of the data, by split."""

    def card(self) -> ModelCard:
        fields = ("architecture", "origin", "classes", "preparation", "decoding")
        tile = self.request.tile or None
        return ModelCard(task=self.architecture.task, tile=tile, **{field: getattr(self, field) for field in fields})

    def plain(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])


def write_config(path: Path, config: RunConfig) -> None:
    text = yaml.safe_dump(config.plain(), sort_keys=False, default_flow_style=None, allow_unicode=True, width=116)
    write_atomically(path, text, durable=True)


def read_settings(path: Path) -> dict[str, Any]:
    tree = read_yaml(str(path), [], typed=True)
    if not isinstance(tree, dict):
        raise InputError("does not hold settings", "Write them as a YAML mapping, such as `epochs: 20`.", path)
    return tree


def read_config(path: Path) -> RunConfig:
    if not path.is_file():
        again = "the command that started it again"
        if RunFolder(path.parent).is_cut_short:
            raise InputError("was cut short before its first save", f"Give {again}: nothing is lost.", path.parent)
        remedy = f"Name a folder that `foveal train --out` made. If the run ended before its first save, give {again}."
        raise InputError("holds no run", remedy, path.parent)
    return decode_versioned(read_settings(path), RunConfig, RUN_FORMAT, path, "Restore it.")
