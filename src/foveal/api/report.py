"""`foveal.report`."""

import html
import os
from pathlib import Path

from foveal.api.training.config import read_config
from foveal.core.files import write_atomically
from foveal.core.messages import note
from foveal.engine.folder import RunFolder


def report(run: str | os.PathLike[str]) -> Path:
    """Write a page of the run's settings, and return its path."""
    folder = RunFolder(Path(run).expanduser())
    read_config(folder.config)
    file = folder.path / "report.html"
    write_atomically(file, f"<!doctype html><pre>{html.escape(folder.config.read_text('utf-8'))}</pre>")
    note(f"The report is {file}.")
    return file
