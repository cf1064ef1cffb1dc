"""Checks that a run can go on as it was, and restarts chosen parts of it."""

from collections.abc import Collection
from typing import Any

import msgspec
from msgspec.structs import asdict, replace
from torch import Tensor

from foveal.core.errors import InputError, first_few
from foveal.engine.folder import RunFolder
from foveal.engine.state import TrainerState
from foveal.training.config import RunConfig, differences
from foveal.training.data import TrainingData
from foveal.training.options import Request

FRESH_PARTS = ("optimizer", "schedule", "counters")
_PLACES = ("data", "images", "val")
"""Options that may change when folders move. The fingerprint tells whether they still hold the same data."""
_NEW_RUN = "To train with other settings, start a new run with --weights and this run's folder."


def require_same_request(folder: RunFolder, config: RunConfig, request: Request) -> None:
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
        if value is not None and name not in _PLACES and value not in (saved, resolved.get(name)):
            before = resolved.get(name) if saved is None else saved
            changed.append(f"--{name.replace('_', '-')} was {'left out' if before is None else before}, not {value}")
    if changed:
        raise InputError(
            f"was started with other settings: {first_few(changed)}", f"Leave them out. {_NEW_RUN}", folder.path
        )


def require_unedited(folder: RunFolder, config: RunConfig, progress: TrainerState) -> None:
    # Read again through today's types, so that a field added since the run began is no difference.
    written = msgspec.convert(progress.settings, RunConfig).plain()
    if changed := differences(written, config.plain()):
        raise InputError(f"was edited: {first_few(changed)}", f"Undo the edit. {_NEW_RUN}", folder.config)


def relocated(config: RunConfig, request: Request) -> Request:
    """The run's request, with its data where it is now."""
    return replace(config.request, **{name: place for name in _PLACES if (place := getattr(request, name))})


def require_same_data(config: RunConfig, data: TrainingData, source: str | None) -> None:
    now = data.fingerprint()
    changed = [
        f"the {split} split's {part}"
        for split in config.fingerprint | now
        for part, digest in (config.fingerprint.get(split) or now[split]).items()
        if split not in config.fingerprint or now.get(split, {}).get(part) != digest
    ]
    if changed:
        cause = f"is not the data that the run began with; these differ: {first_few(changed)}"
        raise InputError(cause, "Restore the data, or start a new run with --weights and the old run's folder.", source)


def freshened(
    tensors: dict[str, Tensor], progress: TrainerState, parts: Collection[str]
) -> tuple[dict[str, Tensor], TrainerState]:
    """A saved state with the chosen parts as they are at the start of a run. The weights always stay."""
    plan = progress.plan
    behind = plan.schedule_step(progress.step) / plan.total
    if "optimizer" in parts:
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(("optimizer/", "scaler/"))}
    if "counters" in parts:
        progress = TrainerState(settings=progress.settings, plan=plan)
    anchor = (progress.step, 0.0 if "schedule" in parts else behind)
    if "counters" in parts or "schedule" in parts:
        progress.plan = replace(plan, schedule_anchor=anchor)
    return tensors, progress
