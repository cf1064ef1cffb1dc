"""What an experiment tracker's file provides."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol


class Logger(Protocol):
    identity: str | None
    """The tracker's own name for the run, which is handed back on resuming."""

    def __init__(self, run: Path, settings: dict[str, Any], step: int, identity: str | None) -> None:
        """Imports the tracker's library, and opens its run."""

    def numbers(self, values: Mapping[str, float], step: int) -> None: ...

    def picture(self, file: Path, step: int) -> None: ...

    def close(self, finished: bool) -> None: ...
