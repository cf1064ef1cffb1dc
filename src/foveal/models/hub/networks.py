"""Building and reading transformers' networks. Nothing else imports that library, and this only when called."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from foveal.core.errors import InputError, first_few, first_line, install_extra
from foveal.core.messages import counted
from foveal.models.download import without_telemetry
from foveal.models.hub.kinds import kind_of
from foveal.models.hub.repository import CONFIG, Repository

_NOT_KEPT = ("auto_map", "implementation", "name_or_path", "quantization_config")
"""Endings of settings that could name code or files to fetch, or a place on someone's disk."""
_CLASS_SETTINGS = ("id2label", "label2id", "num_labels")
_CLASS_LAYERS = ("class_labels_classifier", "class_embed", "enc_score_head")


@contextmanager
def quiet_transformers(users: str = "hub models") -> Iterator[ModuleType]:
    """The library, with its progress bars and loading reports off: what they would say is checked here."""
    try:
        import transformers
    except ImportError as error:
        raise InputError(f"{users} need the transformers package", install_extra("hub")) from error
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with without_telemetry():  # It asks the hub about a backbone that a configuration only names.
            yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _without(settings: dict[str, Any], endings: tuple[str, ...]) -> dict[str, Any]:
    return {
        key: _without(value, endings) if isinstance(value, dict) else value
        for key, value in settings.items()
        if not key.endswith(endings)
    }


def _configuration(transformers: ModuleType, config: dict[str, Any], class_count: int) -> Any:
    settings = _without(config, _NOT_KEPT + _CLASS_SETTINGS) | {"num_labels": class_count, **kind_of(config).settings}
    return transformers.CONFIG_MAPPING[config["model_type"]].from_dict(settings)


def new_network(config: dict[str, Any], class_count: int) -> nn.Module:
    """With random weights."""
    with quiet_transformers() as transformers:
        try:
            configuration = _configuration(transformers, config, class_count)
            network: Any = transformers.AutoModelForObjectDetection.from_config(configuration, dtype=torch.float32)
        # Wrong settings surface as any error of the layer that first uses them.
        except Exception as error:
            cause = f"transformers cannot build this {config['model_type']} model ({first_line(error)})"
            raise InputError(cause, "Check its settings, or upgrade transformers.") from error
    if config["model_type"] == "deformable_detr" and config.get("with_box_refine"):
        # transformers gives a new network one class head for all layers, but the published ones have one each.
        network.class_embed = nn.ModuleList(copy.deepcopy(head) for head in network.class_embed)
    built: nn.Module = network
    return built


def read_network(repository: Repository, class_count: int) -> tuple[nn.Module, dict[str, Any]]:
    """The trained network, and settings from which `new_network` builds its like without a download."""
    with quiet_transformers() as transformers:
        config, tensors = repository.config(), repository.tensors()
        try:
            configuration = _configuration(transformers, config, class_count)
            # It is handed the settings and tensors but not the folder, so it can load nothing else from there.
            network, report = transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING[type(configuration)].from_pretrained(
                None,
                config=configuration,
                state_dict=tensors,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        except Exception as error:
            cause = f"transformers cannot load it ({first_line(error)})"
            raise InputError(cause, "Restore its files, or upgrade transformers.", repository.source) from error
    if unfilled := sorted({*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}):
        cause = f"does not fit {CONFIG}: {counted(len(unfilled), 'tensor')} missing or of the wrong shape"
        raise InputError(f"{cause} ({first_few(unfilled)})", "Use a trained detector's files.", repository.weights)
    settings = json.loads(configuration.to_json_string(use_diff=False))
    return network, _without(settings, _NOT_KEPT + _CLASS_SETTINGS)


def class_parameters(network: nn.Module) -> Iterator[Tensor]:
    """Those with a row for each class, once each."""
    found: dict[Tensor, None] = {}
    for name, module in network.named_modules():
        if name.rpartition(".")[2] in _CLASS_LAYERS:
            last = getattr(module, "layers", [module])[-1]
            found |= dict.fromkeys(last.parameters())
    return iter(found)
