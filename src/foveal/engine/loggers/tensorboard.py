"""TensorBoard."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

_FLUSH_SECONDS = 2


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
