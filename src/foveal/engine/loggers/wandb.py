"""Weights & Biases."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_AXIS = "step"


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
        self._run.define_metric("*", step_metric=_AXIS)

    def numbers(self, values: Mapping[str, float], step: int) -> None:
        self._run.log({**values, _AXIS: step})

    def picture(self, file: Path, step: int) -> None:
        self._run.log({f"samples/{file.stem}": self._image(str(file)), _AXIS: step})

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=0 if finished else 1)
