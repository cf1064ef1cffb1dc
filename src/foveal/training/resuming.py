"""Checks that a run can go on as it was, and restarts chosen parts of it."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from msgspec.structs import asdict, replace
from torch import Tensor

from foveal.core.errors import InputError, first_few
from foveal.core.settings import flatten
from foveal.engine.folder import RunFolder
from foveal.engine.state import TrainerState
from foveal.training.config import RunConfig
from foveal.training.data import TrainingData, read_recorded_data
from foveal.training.options import Request

PLACES = ("data", "images", "val", "unlabelled")
"""Options that may change when folders move. The fingerprint tells whether they still hold the same data."""
_NEW_RUN = "To train with other settings, start a new run with --weights and this run's folder."


def require_same_settings(folder: RunFolder, config: RunConfig, state: TrainerState, request: Request) -> None:
    """Neither the options that are given now nor `config.yaml` may differ from what the run began with."""
    recipe, architecture = config.recipe, config.architecture
    resolved: dict[str, Any] = {
        "model": architecture.name,
        "backbone": architecture.backbone,
        "recipe": recipe.name,
        "task": architecture.task,
        "seed": config.seed,
        "tile": config.request.tile or 0,
        **{name: getattr(recipe, name) for name in ("epochs", "size", "batch")},
    }
    changed = []
    for name, value in asdict(request).items():
        saved = getattr(config.request, name)
        may_move = name in PLACES and (saved or name != "unlabelled")
        if value is not None and not may_move and value not in (saved, resolved.get(name)):
            before = resolved.get(name) if saved is None else saved
            changed.append(f"--{name.replace('_', '-')} was {'left out' if before is None else before}, not {value}")
    if changed:
        cause = f"was started with other settings: {first_few(changed)}"
        raise InputError(cause, f"Leave them out. {_NEW_RUN}", folder.path)
    # Read again through today's types, so that a field added since the run began is no difference.
    old, new = (dict(flatten(_indexed(one.plain()))) for one in (msgspec.convert(state.settings, RunConfig), config))
    if edits := [
        f"{key} was {old.get(key)}, is now {new.get(key)}" for key in old | new if old.get(key) != new.get(key)
    ]:
        raise InputError(f"was edited: {first_few(edits)}", f"Undo the edit. {_NEW_RUN}", folder.config)


def _indexed(node: Any) -> Any:
    """With lists of mappings, such as the stages, as mappings from their indices."""
    if isinstance(node, list) and any(isinstance(item, Mapping) for item in node):
        node = dict(enumerate(node))
    return {key: _indexed(value) for key, value in node.items()} if isinstance(node, Mapping) else node


def relocated(config: RunConfig, request: Request) -> Request:
    """The run's request, with its data where it is now."""
    return replace(config.request, **{name: place for name in PLACES if (place := getattr(request, name))})


def read_same_data(folder: RunFolder, config: RunConfig, request: Request) -> TrainingData:
    request = relocated(config, request)
    data = read_recorded_data(request, folder, config.fingerprint)
    now = data.fingerprint()
    changed = [
        f"the {split} split's {part}"
        for split in config.fingerprint | now
        for part, digest in (config.fingerprint.get(split) or now[split]).items()
        if split not in config.fingerprint or now.get(split, {}).get(part) != digest
    ]
    if changed:
        cause = f"is not the data that the run began with; these differ: {first_few(changed)}"
        remedy = "Restore the data, or start a new run with --weights and the old run's folder."
        raise InputError(cause, remedy, request.source)
    return data


def freshened(
    tensors: dict[str, Tensor], state: TrainerState, parts: Collection[str]
) -> tuple[dict[str, Tensor], TrainerState]:
    """A checkpoint with the chosen parts as they are at the start of a run. The weights always stay."""
    plan = state.plan
    behind = plan.schedule_step(state.step) / plan.total
    if "optimizer" in parts:
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(("optimizer/", "scaler/"))}
    if "counters" in parts:
        state = TrainerState(settings=state.settings, plan=plan)
    if "counters" in parts or "schedule" in parts:
        state.plan = replace(plan, schedule_anchor=(state.step, 0.0 if "schedule" in parts else behind))
    return tensors, state
