"""TensorBoard, Weights & Biases and MLflow, behind one interface."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from foveal.core.settings import flatten

_FLUSH_SECONDS = 2
_WANDB_AXIS = "step"
_MLFLOW_PARAMETERS = ("seed", "architecture", "preparation", "recipe")


class Logger(Protocol):
    identity: str | None
    """The tracker's own name for the run, which is handed back on resuming."""

    def __init__(self, run: Path, settings: dict[str, Any], step: int, identity: str | None) -> None:
        """Imports the tracker's library, and opens its run."""

    def numbers(self, values: Mapping[str, float], step: int) -> None: ...

    def picture(self, file: Path, step: int) -> None: ...

    def close(self, finished: bool) -> None: ...


class TensorBoard:
    def __init__(self, run: Path, settings: dict[str, Any], step: int, identity: str | None) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.identity = identity
        # The purge hides what a killed run logged after its last save.
        self._writer = SummaryWriter(str(run / "tensorboard"), purge_step=step + 1, flush_secs=_FLUSH_SECONDS)

    def numbers(self, values: Mapping[str, float], step: int) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)

    def picture(self, file: Path, step: int) -> None:
        with Image.open(file) as picture:
            self._writer.add_image(f"samples/{file.stem}", np.array(picture), step, dataformats="HWC")

    def close(self, finished: bool) -> None:
        self._writer.close()


class WeightsAndBiases:
    def __init__(self, run: Path, settings: dict[str, Any], step: int, identity: str | None) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self._image = wandb.Image
        self._run = wandb.init(
            dir=os.environ.get("WANDB_DIR", run),
            project=os.environ.get("WANDB_PROJECT", "foveal"),
            name=os.environ.get("WANDB_NAME", run.name),
            id=identity,
            resume="allow" if identity else None,
            reinit="create_new",
            config=settings,
            settings=wandb.Settings(console="off", quiet=True),
        )
        self.identity: str | None = self._run.id
        # W&B's own step may never go back, but a resumed run's does.
        self._run.define_metric("*", step_metric=_WANDB_AXIS)

    def numbers(self, values: Mapping[str, float], step: int) -> None:
        self._run.log({**values, _WANDB_AXIS: step})

    def picture(self, file: Path, step: int) -> None:
        self._run.log({f"samples/{file.stem}": self._image(str(file)), _WANDB_AXIS: step})

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=0 if finished else 1)


class MLflow:
    def __init__(self, run: Path, settings: dict[str, Any], step: int, identity: str | None) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        # The file store is the only local one that needs no database library.
        os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
        import mlflow

        self._client = mlflow.MlflowClient(None if mlflow.is_tracking_uri_set() else (run / "mlflow").as_uri())
        self._metric = mlflow.entities.Metric
        self._unsent: list[Any] = []
        self._sent_at = time.monotonic()
        try:
            self.identity: str | None = identity and self._client.get_run(identity).info.run_id
        except mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            self.identity = None
        if self.identity:
            self._client.update_run(self.identity, "RUNNING")
            return
        self.identity = self._client.create_run(self._experiment(), run_name=run.name).info.run_id
        chosen = flatten({section: settings[section] for section in _MLFLOW_PARAMETERS})
        self._client.log_batch(
            self.identity, params=[mlflow.entities.Param(_mlflow_key(name), str(value)) for name, value in chosen]
        )

    def numbers(self, values: Mapping[str, float], step: int) -> None:
        now = round(1000 * time.time())
        self._unsent += [self._metric(_mlflow_key(name), value, now, step) for name, value in values.items()]
        if time.monotonic() - self._sent_at >= _FLUSH_SECONDS:
            self._send()

    def picture(self, file: Path, step: int) -> None:
        self._client.log_artifact(self.identity, str(file), f"samples/{step:08d}")

    def close(self, finished: bool) -> None:
        self._send()
        self._client.set_terminated(self.identity, "FINISHED" if finished else "KILLED")

    def _experiment(self) -> str:
        if chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return chosen
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "foveal")
        found = self._client.get_experiment_by_name(name)
        return str(found.experiment_id if found else self._client.create_experiment(name))

    def _send(self) -> None:
        metrics, self._unsent = self._unsent, []
        self._client.log_batch(self.identity, metrics=metrics)
        self._sent_at = time.monotonic()


def _mlflow_key(name: str) -> str:
    """MLflow refuses other characters, and a user's own loss terms may have any."""
    return re.sub(r"[^\w./ -]", "_", name)
