"""Runs the installed `foveal` command and measures it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

FOVEAL = str(Path(sys.executable).with_name("foveal"))


class Measured(NamedTuple):
    output: str
    seconds: float
    peak_gigabytes: float

    @property
    def json(self):
        return json.loads(self.output)


def foveal(*arguments, quiet=False, checkout=None):
    """Wall time is from the start of the process to its end, imports included. It runs a `checkout` if one is given."""
    started = time.monotonic()
    errors = subprocess.DEVNULL if quiet else None
    command = [sys.executable, "-m", "foveal"] if checkout else [FOVEAL]
    environment = os.environ | ({"PYTHONPATH": str(checkout / "src")} if checkout else {})
    pipes = {"stdout": subprocess.PIPE, "stderr": errors, "text": True}
    with subprocess.Popen([*command, *map(str, arguments)], env=environment, **pipes) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"foveal {arguments[0]} failed")
    return Measured(output, time.monotonic() - started, usage.ru_maxrss * 1024 / 1e9)
