"""Builds the loop on one rank, from a run's folder, and runs it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from foveal.core.cores import usable_cores
from foveal.core.errors import FovealError, InputError
from foveal.core.messages import counted, duration, note, warn
from foveal.engine.clock import Clock
from foveal.engine.folder import RunFolder
from foveal.engine.hooks import Hook
from foveal.engine.learner import Learner
from foveal.engine.loop import Loop
from foveal.engine.ranks import Ranks
from foveal.engine.scheduler import Scheduler
from foveal.inference.evaluation import warn_if_crowded
from foveal.models.catalogue import build_detector
from foveal.models.detector import Detector
from foveal.models.devices import choose_dtype, placed, precision_name, typed_memory_errors
from foveal.models.motip.decoder import IdentityDecoder
from foveal.models.storage import CUSTOM
from foveal.models.weights import require_fit
from foveal.training.config import RunConfig
from foveal.training.data import TrainingData
from foveal.training.detection import DetectionTask
from foveal.training.display import Display
from foveal.training.recall import announce_recalls
from foveal.training.recording import Report, RunRecorder
from foveal.training.sampling import require_sources
from foveal.training.undertraining import undertraining

_MOST_WORKERS = 8


@dataclass(frozen=True)
class Machine:
    """How a run is carried out. All of it may change when the run is resumed."""

    ranks: Ranks
    device: torch.device
    workers: int | None
    hooks: Sequence[Hook]

    def worker_count(self) -> int:
        if self.workers is not None:
            return self.workers
        cores = usable_cores() // self.ranks.local_count
        # On a CPU the network has a better use for the cores.
        return min(_MOST_WORKERS, cores // 8 if self.device.type == "cpu" else cores - 1)


def run_loop(
    folder: RunFolder,
    config: RunConfig,
    data: TrainingData,
    detector: Detector | None,
    machine: Machine,
    started: float,
    tracking_task: Callable[..., DetectionTask],
    report: Report,
) -> None:
    """`started` is the monotonic time from which this process counts against a time budget.

    `tracking_task`, which takes the arguments of `DetectionTask`, and `report` come from the packages above this one.
    """
    recipe, ranks, request = config.recipe, machine.ranks, config.request
    if detector is None:
        if config.architecture.name == CUSTOM:
            remedy = "Resume it in Python, with an instance of that class: foveal.train(resume=..., model=...)."
            raise InputError("trains a detector that is not Foveal's own", remedy, folder.path)
        detector = build_detector(config.architecture, len(config.classes))
    if config.architecture.tracker and detector.tracker is None:
        detector.tracker = IdentityDecoder(config.architecture.tracker)
    detector.preparation = config.preparation
    placed(detector, machine.device)
    detects = config.architecture.detects
    dtype, workers = choose_dtype(recipe.precision, machine.device), machine.worker_count() if detects else 0
    new_task = tracking_task if detector.tracker else DetectionTask
    task = new_task(detector, config, data, ranks, dtype, workers, folder.path)
    require_sources(recipe, task.sampler.image_counts, ranks.count)
    learner: Learner[Any] = Learner(task, recipe, config.seed, ranks, dtype)
    tensors, state = folder.load_checkpoint()
    saved = {name.removeprefix("model/"): tensor for name, tensor in tensors.items() if name.startswith("model/")}
    require_fit(detector.state_dict(), saved, folder.checkpoint())
    learner.load_state_dict(tensors)
    del tensors, saved
    ranks.gather(None)  # Rank 0 may not replace the checkpoint until all have read it.

    if detects:
        for split in data.splits.values():
            warn_if_crowded(split, detector.max_objects, request.tile if split is data.val else None)
    processes = f"{ranks.count} ranks on " if ranks.count > 1 else ""
    loaders = counted(workers, "loader worker")
    note(f"Running on {processes}{machine.device.type} in {precision_name(dtype)}, with {loaders}.")
    if recipe.epochs:
        note(f"Plan: {Scheduler(recipe, state.plan).describe()}.")
    recorder = RunRecorder(folder, learner, [Display(), *machine.hooks], task, report) if ranks.leads else None
    clock = Clock(recipe.seconds, state.seconds + time.monotonic() - started)
    try:
        with typed_memory_errors():
            Loop(learner, state, folder, clock, recorder, request.patience, request.save_every).run()
    except torch.OutOfMemoryError as error:
        cause = f"{machine.device} ran out of memory at step {state.step:,}, where splitting the batch cannot help"
        raise FovealError(cause, f"Free it, then go on with: {folder.resume_command}") from error
    finally:
        # The user's own detector may be passed in again, and what a stage froze must not look frozen by them.
        task.unfreeze()
    if recipe.seconds:
        note(f"Plan, as fitted to the time: {Scheduler(recipe, state.plan).describe()}.")
    if detector.tracker and not detector.tracker.has_learnt:
        warn("The tracker has learnt nothing: the time ran out, or the detector found no objects. Train for longer.")
    if state.skipped:
        warn(f"{counted(state.skipped, 'update')} had values that were not finite, and changed nothing.")
    note(f"Training {state.ending}, after {duration(clock.seconds)}.")
    if request.recall and state.best:
        announce_recalls(state.best.metrics)
    if advice := undertraining(state, is_timed=bool(recipe.seconds)):
        warn(advice)
    if recorder and recorder.has_reported:
        note(f"The report is {folder.report}.")
