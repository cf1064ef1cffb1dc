"""MLflow."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from foveal.core.settings import flatten

_SEND_SECONDS = 2
_PARAMETERS = ("seed", "architecture", "preparation", "recipe")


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
        chosen = flatten({section: settings[section] for section in _PARAMETERS})
        self._client.log_batch(
            self.identity, params=[mlflow.entities.Param(_key(name), str(value)) for name, value in chosen]
        )

    def numbers(self, values: Mapping[str, float], step: int) -> None:
        now = round(1000 * time.time())
        self._unsent += [self._metric(_key(name), value, now, step) for name, value in values.items()]
        if time.monotonic() - self._sent_at >= _SEND_SECONDS:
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


def _key(name: str) -> str:
    """MLflow refuses other characters, and a user's own loss terms may have any."""
    return re.sub(r"[^\w./ -]", "_", name)
