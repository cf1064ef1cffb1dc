"""Rank 0's work before the loop: making a run's folder, or checking one that is to go on."""

from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from foveal.core.card import MODEL_FORMAT, ModelCard
from foveal.core.errors import InputError
from foveal.core.files import write_atomically
from foveal.core.messages import note
from foveal.engine.folder import RunFolder
from foveal.engine.plan import plan_run
from foveal.engine.state import TrainerState
from foveal.models.detector import Detector
from foveal.models.storage import read_tensors
from foveal.training.config import RunConfig, read_config, write_config
from foveal.training.data import TrainingData, read_training_data
from foveal.training.options import Request
from foveal.training.overrides import read_overrides
from foveal.training.resolve import resolve
from foveal.training.resuming import freshened, relocated, require_same_data, require_same_request, require_unedited


@dataclass
class Opener:
    """Leaves a folder with settings and a state, from which any rank can start. Keeps what rank 0 can reuse."""

    request: Request
    device: torch.device
    rank_count: int
    detector: Detector | None
    locks: ExitStack
    data: TrainingData | None = None
    fetching_seconds: float = 0.0

    def create(self, folder: RunFolder) -> None:
        if self._has_only_begun(folder):
            self.reopen(folder)
            return
        folder.require_unused()
        if self.request.data is None:
            raise InputError("there is no data to train on", "Name its folder: foveal train DATA --out RUN.")
        request = read_overrides(self.request)[0]
        self.data = read_training_data(request, val=_validated_on(request.weights))
        config, self.detector, self.fetching_seconds = resolve(
            self.request, self.data, self.device, self.rank_count, self.detector
        )
        self._require_enough_images(config)
        self._claim(folder)
        tensors = {f"model/{name}": tensor for name, tensor in self.detector.state_dict().items()}
        plan = plan_run(config.recipe, len(self.data.train))
        folder.save_checkpoint(tensors, TrainerState(settings=config.plain(), plan=plan))
        write_config(folder.config, config)

    def reopen(self, folder: RunFolder) -> None:
        config = read_config(folder.config)
        self.locks.enter_context(folder.locked())
        require_same_request(folder, config, self.request)
        progress = folder.load_checkpoint(tensors=False)[1]
        require_unedited(folder, config, progress)
        if not progress.is_over:
            self._require_enough_images(config)
            self.same_data(config)
            note(f"Resuming at step {progress.step:,}.")

    def branch(self, source: RunFolder, folder: RunFolder, fresh: Collection[str]) -> None:
        """Go on from another run's state, in a new folder, with some parts of it started afresh."""
        config = read_config(source.config)
        require_same_request(source, config, self.request)
        folder.require_unused()
        tensors, progress = source.load_checkpoint()
        require_unedited(source, config, progress)
        if progress.ending and "counters" not in fresh:
            raise InputError("has no steps left", "Add --fresh counters to go through its stages again.", source.path)
        self._require_enough_images(config)
        self.same_data(config)
        tensors, progress = freshened(tensors, progress, fresh)
        self._claim(folder)
        folder.save_checkpoint(tensors, progress)
        for old, new in (
            (source.checkpoint("best"), folder.checkpoint("best")),
            (source.model("best"), folder.model("best")),
        ):
            if progress.best and old.exists():
                write_atomically(new, old.read_bytes(), durable=True)
        write_config(folder.config, config)
        note(f"Going on from {source.path} at step {progress.step:,}; fresh: {', '.join(fresh) or 'nothing'}.")

    def same_data(self, config: RunConfig) -> TrainingData:
        """The run's data. Every rank checks it, as each machine may have a copy of its own."""
        if self.data is None:
            request = relocated(config, self.request)
            self.data = read_training_data(request, **config.fingerprint)
            require_same_data(config, self.data, request.data)
        return self.data

    def _has_only_begun(self, folder: RunFolder) -> bool:
        """Whether the folder holds a run of this very request that was stopped before it saved a step."""
        with suppress(InputError):
            is_same = read_config(folder.config).request == read_overrides(self.request)[0]
            return is_same and not (progress := folder.load_checkpoint(tensors=False)[1]).step and not progress.is_over
        return False

    def _claim(self, folder: RunFolder) -> None:
        self.locks.enter_context(folder.locked())
        folder.require_unused()

    def _require_enough_images(self, config: RunConfig) -> None:
        if config.recipe.batch < self.rank_count:
            cause = f"a batch of {config.recipe.batch} cannot be shared among {self.rank_count} ranks"
            raise InputError(cause, "--batch is the total over all ranks: raise it, or use fewer.")


def _validated_on(weights: str | None) -> dict[str, str]:
    """The fingerprint in the starting weights, if Foveal trained them."""
    path = Path(weights or "").expanduser()
    with suppress(InputError):
        file = RunFolder(path).model("best") if weights and path.is_dir() else path
        return read_tensors(file, "foveal", ModelCard, MODEL_FORMAT, "", tensors=False)[1].validated_on
    return {}
