import inspect
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from foveal.core.files import PathLike
from foveal.core.sources import Sources
from foveal.engine.hooks import Hook
from foveal.labelling.teaching.running import going_on, teach
from foveal.models.detector import Detector
from foveal.reporting.run import write_final_report
from foveal.tracking.training.initial_tracker import add_tracker
from foveal.tracking.training.tasks import tracking_task
from foveal.training.data import TrainingData
from foveal.training.launching import Launcher, Run
from foveal.training.options import Options
from foveal.training.running import run_loop

_LOOP = partial(run_loop, tracking_task=tracking_task, report=write_final_report)


def train(
    data: Sources | None = None, *, model: PathLike | Detector = "auto", hooks: Sequence[Hook] = (), **options: Any
) -> Run:
    """Train a model. The options are those of `foveal train`; `model` may also be a `Detector` of your own."""
    return train_since(time.monotonic(), data, model=model, hooks=hooks, **options)


def train_since(
    started: float,
    data: Sources | None,
    *,
    model: PathLike | Detector = "auto",
    hooks: Sequence[Hook] = (),
    **options: Any,
) -> Run:
    """For the command, whose imports began at that monotonic time and count against `--time`."""
    name, custom = (None, model) if isinstance(model, Detector) else (model, None)
    given = going_on(Options.of(options | {"data": data, "model": name}))
    teaching = partial(teach, options=given, train=_train_teacher)
    return Launcher(given, custom, add_tracker, teaching, startup=time.monotonic() - started).run(_LOOP, hooks)


def _train_teacher(options: Options, data: TrainingData) -> tuple[Run, float]:
    launcher = Launcher(options, None, add_tracker, data=data)
    return launcher.run(_LOOP, ()), launcher.fetching_seconds


# For `help` and editors, the signature names every option.
*_own, _ = inspect.signature(train).parameters.values()
_others = (option for option in inspect.signature(Options).parameters.values() if option.name not in ("data", "model"))
train.__signature__ = inspect.Signature([*_own, *_others], return_annotation=Run)  # type: ignore[attr-defined]
