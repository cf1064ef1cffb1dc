"""The hook that passes a run's figures on to experiment trackers, and keeps their failures away from the run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from foveal.core.errors import InputError, first_line, install_extra, suggest
from foveal.core.files import write_atomically
from foveal.core.messages import note, warn
from foveal.engine.hooks import Hook, Update
from foveal.engine.loggers.services import Logger, MLflow, TensorBoard, WeightsAndBiases

LOGGERS: dict[str, type[Logger]] = {"tensorboard": TensorBoard, "wandb": WeightsAndBiases, "mlflow": MLflow}
"""Each name is also that of the library, and of the extra that installs it."""
_FILE = "loggers.json"


class _Remembered(msgspec.Struct):
    format: int = 1
    identities: dict[str, str | None] = {}


class Relay(Hook):
    """A run remembers its loggers, so that resuming goes on with them unasked."""

    def __init__(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in LOGGERS:
                raise InputError(f"--log cannot be {name!r}", suggest(name, LOGGERS))
            if find_spec(name) is None:
                raise InputError(f"--log {name} needs a library that is missing", install_extra(name))
        self._names = names
        self._open: dict[str, Logger] = {}

    def on_start(self, run: Path, settings: dict[str, Any], step: int) -> None:
        identities = dict.fromkeys(self._names) | _recall(run / _FILE)
        for name, identity in identities.items():
            with self._guarded(name):
                self._open[name] = LOGGERS[name](run.absolute(), settings, step, identity)
                identities[name] = self._open[name].identity
        if identities:
            write_atomically(run / _FILE, msgspec.json.encode(_Remembered(identities=identities)))
        if self._open:
            note(f"Logging to {', '.join(self._open)}.")

    def on_update(self, update: Update) -> None:
        if not update.skipped:
            overall = ("loss", "gradient_norm", "epoch", "images_per_second")
            sections = {"train": {name: getattr(update, name) for name in overall}}
            sections |= {"loss": update.losses, "rate": update.rates, "gradient_norm": update.gradient_norms}
            self._numbers(sections, update.step)

    def on_evaluation(self, metrics: dict[str, Any], step: int, is_best: bool) -> None:
        trackers = {name: scores for name, scores in metrics.get("trackers", {}).items() if name != "winner"}
        self._numbers(metrics | trackers, step)

    def on_picture(self, file: Path, step: int) -> None:
        for name, logger in list(self._open.items()):
            with self._guarded(name):
                logger.picture(file, step)

    def on_end(self, finished: bool) -> None:
        for name in list(self._open):
            with self._guarded(name):
                self._open.pop(name).close(finished)

    def _numbers(self, sections: Mapping[str, Mapping[str, Any]], step: int) -> None:
        values = {
            f"{section}/{name}": float(value)
            for section, figures in sections.items()
            for name, value in figures.items()
            if isinstance(value, int | float)
        }
        for name, logger in list(self._open.items()):
            with self._guarded(name):
                logger.numbers(values, step)

    @contextmanager
    def _guarded(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            warn(f"Logging to {name} has stopped ({first_line(error)}). The run goes on; metrics.jsonl has it all.")
            if logger := self._open.pop(name, None):
                with suppress(Exception):
                    logger.close(False)


def _recall(file: Path) -> dict[str, str | None]:
    try:
        return msgspec.json.decode(file.read_bytes(), type=_Remembered).identities
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError) as error:
        warn(f"{file} cannot be read ({first_line(error)}), so only the loggers that --log names start, afresh.")
        return {}
