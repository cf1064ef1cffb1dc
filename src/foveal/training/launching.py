"""A run from its options to its result. Rank 0 makes or checks the folder, and every rank then starts from that."""

import logging
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from foveal.core.errors import InputError
from foveal.core.files import write_atomically
from foveal.core.messages import logger, note
from foveal.engine.folder import RunFolder
from foveal.engine.hooks import Hook
from foveal.engine.launch import is_launched_rank, joined, launched, require_devices
from foveal.engine.loggers.relay import Relay
from foveal.engine.plan import plan_run
from foveal.engine.ranks import ranks_from_environment, under_torchrun
from foveal.engine.state import TrainerState
from foveal.models.detector import Detector
from foveal.models.devices import as_current, choose_device
from foveal.training.config import RunConfig, read_config, write_config
from foveal.training.configuring import AddTracker, NewRun, read_new_data
from foveal.training.data import TrainingData
from foveal.training.initial_model import inheriting
from foveal.training.options import Options, Request
from foveal.training.overrides import Overrides
from foveal.training.resuming import PLACES, freshened, read_same_data, require_same_settings
from foveal.training.running import Machine
from foveal.training.undertraining import undertraining

RunLoop = Callable[[RunFolder, RunConfig, TrainingData, Detector | None, Machine, float], None]
Teach = Callable[[NewRun, RunFolder], None]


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


class Launcher:
    """One process's part in a run. It keeps the data and the detector that opening the folder has loaded."""

    def __init__(
        self,
        options: Options,
        custom: Detector | None,
        add_tracker: AddTracker,
        teach: Teach | None = None,
        data: TrainingData | None = None,
        startup: float = 0.0,
    ) -> None:
        """`data` is that of the options, if it has been read already. `startup` is the seconds spent before this."""
        if options.devices > 1 and under_torchrun():
            raise InputError("--devices starts processes, and so does torchrun", "Leave --devices out.")
        if options.devices > 1 and custom is not None:
            raise InputError("other processes cannot be given your own detector", "Start your script with torchrun.")
        self._options, self._detector, self._add_tracker = options, custom, add_tracker
        self._teach, self._data, self._startup = teach, data, startup
        self.fetching_seconds = 0.0
        """What a new run's start took that its time budget leaves out."""
        self._folder = RunFolder(Path(options.out or options.resume or "").expanduser())
        self._started, self._ranks, self._stack = time.monotonic(), ranks_from_environment(), ExitStack()
        self._device = choose_device(options.device, self._ranks.local_rank)
        self._rank_count = max(options.devices, self._ranks.count)
        require_devices(options.devices, self._device)

    def run(self, run_loop: RunLoop, hooks: Sequence[Hook]) -> Run:
        folder, hooks = self._folder, [Relay(self._options.log), *hooks]
        with self._stack as stack:
            if not self._ranks.leads:
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.ERROR)
            stack.enter_context(as_current(self._device))
            stack.enter_context(joined(self._ranks, self._device))
            if not is_launched_rank():
                self._ranks.from_leader(self._open)
            if not self._ranks.leads and not folder.config.exists():
                remedy = "Put the run on a file system that all the machines share."
                raise InputError(f"cannot be seen from the machine of rank {self._ranks.rank}", remedy, folder.path)
            config, state = read_config(folder.config), folder.load_checkpoint(tensors=False)[1]
            if state.is_over:
                note(f"{folder.path} has {state.ending}; there is nothing to resume.")
            else:
                self._train(config, run_loop, hooks)
            state = self._ranks.from_leader(lambda: folder.load_checkpoint(tensors=False)[1])
        assert state.best is not None
        advice = undertraining(state, is_timed=bool(config.recipe.seconds))
        return Run(folder.path, folder.model("best"), state.step, state.best.metrics, advice)

    def _train(self, config: RunConfig, run_loop: RunLoop, hooks: Sequence[Hook]) -> None:
        options, tiles = self._options, self._folder.path / "tiles.tmp"
        if config.request.tile and self._ranks.leads:
            self._stack.callback(shutil.rmtree, tiles, ignore_errors=True)
        if options.devices > 1:
            passed = {name: getattr(options, name) for name in (*PLACES, "device", "workers") if name != "data"}
            arguments = ["train", *(options.sets or config.request.sets), f"--resume={self._folder.path}"]
            arguments += [f"--{name}={value}" for name, value in passed.items() if value is not None]
            self._ranks = self._stack.enter_context(launched(options.devices, self._device, arguments))
        # Every rank checks the data, as each machine may have a copy of its own.
        data = (self._data or read_same_data(self._folder, config, options)).keeping_tiles_in(tiles)
        machine = Machine(self._ranks, self._device, options.workers, hooks)
        run_loop(self._folder, config, data, self._detector, machine, self._started)

    def _open(self) -> None:
        options, folder = self._options, self._folder
        source = options.resume and RunFolder(Path(options.resume).expanduser())
        # `torchrun` and job schedulers restart a job with the command that first started it.
        if under_torchrun() and folder.config.exists():
            self._resume()
        elif not source:
            self._create()
        elif source.path.resolve() == folder.path.resolve() and not options.fresh:
            self._resume()
        else:
            self._branch(source)

    def _create(self) -> None:
        overrides = Overrides.read(self._options)
        request = inheriting(self._options.request, overrides)
        if self._has_only_begun(request):
            self._resume()
            return
        self._folder.require_unused(is_taught=self._teach is not None)
        data, machine = self._data or read_new_data(request), (self._device, self._rank_count)
        new = NewRun(
            request, overrides, data, self._detector, *machine, self._add_tracker, self._started, self._startup
        )
        if self._teach:
            self._teach(new, self._folder)
        config = new.configure()
        self.fetching_seconds, self._started = new.started - self._started, new.started
        self._data, self._detector = new.data, new.model.detector
        self._claim(config)
        tensors = {f"model/{name}": tensor for name, tensor in self._detector.state_dict().items()}
        plan = plan_run(config.recipe, len(self._data.train))
        self._folder.save_first_checkpoint(tensors, TrainerState(settings=config.plain(), plan=plan))
        write_config(self._folder.config, config)

    def _resume(self) -> None:
        config = read_config(self._folder.config)
        state = self._folder.load_checkpoint(tensors=False)[1]
        require_same_settings(self._folder, config, state, self._options.request)
        if not state.is_over:  # A finished run is only read, and taking the lock would write to it.
            self._stack.enter_context(self._folder.locked())
            self._require_enough_images(config)
            self._data = read_same_data(self._folder, config, self._options)
            note(f"Resuming at step {state.step:,}.")

    def _branch(self, source: RunFolder) -> None:
        """Go on from another run's checkpoint, in a new folder, with some parts of it started afresh."""
        config, folder, fresh = read_config(source.config), self._folder, self._options.fresh
        folder.require_unused()
        tensors, state = source.load_checkpoint()
        require_same_settings(source, config, state, self._options.request)
        if state.ending and "counters" not in fresh:
            raise InputError("has no steps left", "Add --fresh counters to go through its stages again.", source.path)
        self._data = read_same_data(source, config, self._options)
        tensors, state = freshened(tensors, state, fresh)
        self._claim(config)
        folder.save_checkpoint(tensors, state)
        best = [source.checkpoint("initial"), source.checkpoint("best"), source.model("best")] if state.best else []
        for file in (source.taught_labels, *best):
            if file.exists():
                write_atomically(folder.path / file.relative_to(source.path), file.read_bytes(), durable=True)
        write_config(folder.config, config)
        note(f"Going on from {source.path} at step {state.step:,}; fresh: {', '.join(fresh) or 'nothing'}.")

    def _has_only_begun(self, request: Request) -> bool:
        """Whether the folder holds a run of this very request that was stopped before it saved a step."""
        with suppress(InputError):
            state = self._folder.load_checkpoint(tensors=False)[1]
            saved = read_config(self._folder.config).request
            is_same = request in (saved, replace(saved, tile=None))  # The planner may have chosen the tile.
            return is_same and not state.step and not state.is_over
        return False

    def _claim(self, config: RunConfig) -> None:
        self._require_enough_images(config)
        self._stack.enter_context(self._folder.locked())
        self._folder.require_unused(is_taught=self._teach is not None)

    def _require_enough_images(self, config: RunConfig) -> None:
        if config.recipe.batch < self._rank_count:
            cause = f"a batch of {config.recipe.batch} cannot be shared among {self._rank_count} ranks"
            raise InputError(cause, "--batch is the total over all ranks: raise it, or use fewer.")
