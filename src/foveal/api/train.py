"""`foveal.train`."""

import logging
import os
import shutil
import time as clock
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from foveal.core.errors import InputError, suggest
from foveal.core.files import PathLike
from foveal.core.messages import logger, note
from foveal.engine.folder import RunFolder
from foveal.engine.hooks import Hook
from foveal.engine.launch import is_launched_rank, joined, launched, require_devices
from foveal.engine.loggers.relay import Relay
from foveal.engine.ranks import Ranks, ranks_from_environment, under_torchrun
from foveal.models.detector import Detector
from foveal.models.devices import choose_device
from foveal.reporting.ending import write_final_report
from foveal.tracking.training.tasks import tracking_task
from foveal.training.config import read_config
from foveal.training.opening import Opener
from foveal.training.options import NONE, Request, make_request, parse_changes, parse_time
from foveal.training.recipes import RECIPES
from foveal.training.resuming import FRESH_PARTS, relocated
from foveal.training.running import Machine, run_loop
from foveal.training.undertraining import undertraining

_TILES = "tiles.tmp"


@dataclass(frozen=True)
class Run:
    """A finished run. Pass it wherever a model is wanted."""

    path: Path
    model: Path
    """The best model's file."""
    steps: int
    metrics: dict[str, Any] = field(repr=False)
    """The best model's validation scores; empty if there was no validation."""
    undertrained: str | None = field(default=None, repr=False)
    """If the run was too short to be of use: how far it got, and what length to give."""

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    data: PathLike | None = None,
    *,
    out: PathLike | None = None,
    task: str | None = None,
    model: str | Detector = "auto",
    backbone: str | None = None,
    weights: PathLike | None = None,
    recipe: PathLike | None = None,
    set: Mapping[str, Any] | Sequence[str] | None = None,
    epochs: int | None = None,
    time: str | float | None = None,
    size: int | None = None,
    tile: int | None = None,
    batch: int | None = None,
    seed: int | None = None,
    val: PathLike | None = None,
    patience: int | None = None,
    save_every: int | None = None,
    resume: PathLike | None = None,
    fresh: Sequence[str] = (),
    device: str | None = None,
    devices: int = 1,
    workers: int | None = None,
    log: Sequence[str] = (),
    hooks: Sequence[Hook] = (),
    format: str | None = None,
    images: PathLike | None = None,
    exif: str = "auto",
    crowds_as_objects: bool = False,
) -> Run:
    """Train a model. The options are those of `foveal train`; `model` may also be a `Detector` of your own."""
    started = clock.monotonic()
    custom = None if isinstance(model, str) else model
    request = make_request(
        data=_place(data),
        val=_place(val, keep=NONE),
        format=format,
        images=_place(images),
        exif=None if exif == "auto" else exif,
        crowds_as_objects=crowds_as_objects or None,
        task=task,
        model=None if custom is not None or model == "auto" else model,
        backbone=backbone,
        weights=_place_or_name(weights),
        recipe=recipe if recipe in RECIPES else _place_or_name(recipe),
        set=parse_changes(set),
        epochs=epochs,
        time=parse_time(time),
        size=size,
        tile=tile,
        batch=batch,
        seed=seed,
        patience=patience,
        save_every=save_every,
    )
    fresh, log = ([names] if isinstance(names, str) else list(names) for names in (fresh, log))
    _check_launch(request, out, resume, fresh, devices, workers, custom)
    folder = RunFolder(Path(out or resume or "").expanduser())
    ranks = ranks_from_environment()
    chosen = choose_device(device, ranks.local_rank)
    require_devices(devices, chosen)
    hooks = [Relay(log), *hooks]
    with ExitStack() as stack:
        stack.enter_context(_only_leader_speaks(ranks))
        stack.enter_context(joined(ranks, chosen))
        opener = Opener(request, chosen, max(devices, ranks.count), custom, stack)
        if not is_launched_rank():
            ranks.from_leader(lambda: _open(opener, folder, resume, fresh))
        if not ranks.leads and not folder.config.exists():
            remedy = "Put the run on a file system that all the machines share."
            raise InputError(f"cannot be seen from the machine of rank {ranks.rank}", remedy, folder.path)
        progress = folder.load_checkpoint(tensors=False)[1]
        if progress.is_over:
            note(f"{folder.path} has {progress.ending}; there is nothing to resume.")
        else:
            config = read_config(folder.config)
            request = relocated(config, request)
            tiles = folder.path / _TILES
            if request.tile and ranks.leads:
                stack.callback(shutil.rmtree, tiles, ignore_errors=True)
            if devices > 1:
                ranks = stack.enter_context(
                    launched(devices, chosen, _rank_arguments(folder, request, device, workers))
                )
            # A folder for each machine, as only within one do all writers have different process ids.
            training_data = opener.same_data(config).keeping_tiles_in(tiles / str(ranks.rank - ranks.local_rank))
            machine = Machine(ranks, chosen, workers, hooks)
            started += opener.fetching_seconds
            run_loop(
                folder, config, training_data, opener.detector, machine, started, tracking_task, write_final_report
            )
        progress = ranks.from_leader(lambda: folder.load_checkpoint(tensors=False)[1])
    assert progress.best is not None
    advice = undertraining(progress, is_timed=bool(progress.settings["recipe"]["seconds"]))
    return Run(folder.path, folder.model("best"), progress.step, progress.best.metrics, advice)


def _open(opener: Opener, folder: RunFolder, resume: PathLike | None, fresh: Sequence[str]) -> None:
    source = None if resume is None else RunFolder(Path(resume).expanduser())
    # `torchrun` and job schedulers restart a job with the command that first started it.
    restarted = under_torchrun() and folder.config.exists()
    if restarted or (source is not None and source.path.resolve() == folder.path.resolve() and not fresh):
        opener.reopen(folder)
    elif source is None:
        opener.create(folder)
    else:
        opener.branch(source, folder, fresh)


def _check_launch(
    request: Request,
    out: PathLike | None,
    resume: PathLike | None,
    fresh: Sequence[str],
    devices: int,
    workers: int | None,
    custom: Detector | None,
) -> None:
    if unknown := [part for part in fresh if part not in FRESH_PARTS]:
        raise InputError(f"--fresh cannot be {unknown[0]!r}", suggest(unknown[0], FRESH_PARTS))
    if fresh and not (resume and out):
        raise InputError("--fresh makes a new run from an old one", "Give both --resume OLD and --out NEW.")
    if not out and not resume:
        raise InputError("the run needs a folder", "Give --out RUN, or --resume RUN to go on with one.")
    if devices < 1 or (workers or 0) < 0:
        raise InputError("--devices is below 1, or --workers below 0", "See `foveal train --help`.")
    if devices > 1 and under_torchrun():
        raise InputError("--devices starts processes, and so does torchrun", "Leave --devices out.")
    if devices > 1 and custom is not None:
        raise InputError("other processes cannot be given your own detector", "Start your script with torchrun.")
    if request.patience and request.val == NONE:
        raise InputError("--patience needs scores, and --val none gives none", "Leave one of them out.")


def _rank_arguments(folder: RunFolder, request: Request, device: str | None, workers: int | None) -> list[str]:
    options = {
        "resume": folder.path,
        "images": request.images,
        "val": request.val,
        "device": device,
        "workers": workers,
    }
    return ["train", str(request.data), *(f"--{name}={value}" for name, value in options.items() if value is not None)]


def _place(path: PathLike | None, keep: str | None = None) -> str | None:
    """An absolute path, so that the run can be resumed from any folder."""
    if path is None or os.fspath(path) in (keep, ""):
        return None if path is None else os.fspath(path)
    return os.path.abspath(Path(path).expanduser())  # noqa: PTH100 (links are the user's, and stay)


def _place_or_name(source: PathLike | None) -> str | None:
    is_name = source is not None and (os.fspath(source) == NONE or not Path(source).expanduser().exists())
    return _place(source, keep=os.fspath(source) if source is not None and is_name else None)


@contextmanager
def _only_leader_speaks(ranks: Ranks) -> Iterator[None]:
    level = logger.level
    logger.setLevel(level if ranks.leads else logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
