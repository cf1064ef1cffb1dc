"""Starts each side as a process of its own: the peers in their environment, and cut off from the network."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import foveal
from foveal.core.cores import usable_cores

_OFFLINE = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false", "HF_HUB_OFFLINE": "1"}


def without_network():
    """The words to put before a command, or None where this system cannot do it."""
    for prefix in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
        if shutil.which("unshare") and not subprocess.run([*prefix, "true"], capture_output=True).returncode:
            return prefix
    return None


class Bench:
    def __init__(self, options, scratch):
        self.options, self.scratch, self.isolation = options, Path(scratch), without_network()

    def copy_of(self, data, side):
        """In YOLO's layout, and one for each side: Ultralytics writes into the data that it is given."""
        folder = self.scratch / f"{side}-{'boxes' if data == self.options.data else 'masks'}"
        if not folder.exists():
            foveal.convert(data, folder, to="yolo")
        return str(folder)

    def run(self, side, name, *, threads=None, data=None, **given):
        """The job's figures, and the seconds from its process's start to its end."""
        folder, threads = Path(tempfile.mkdtemp(dir=self.scratch)), threads or usable_cores()
        job = {"name": name, "device": self.options.device, "threads": threads, "cpu_time": self.options.cpu_time}
        job |= {"scratch": str(folder), "data": data and self.copy_of(data, side)} | given
        (file := folder / "job.json").write_text(json.dumps(job))
        environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        python = [sys.executable]
        if side != "foveal":
            python = [*self._peer_prefix(side), self.options.peer_python]
            environment |= _OFFLINE | {"YOLO_CONFIG_DIR": str(self.scratch), "PYTHONPATH": ""}
        command, started = [*python, Path(__file__).resolve().with_name(f"with_{side}.py"), file], time.monotonic()
        done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{side} failed at {name}: {''.join(done.stderr.strip().splitlines()[-1:])}")
        return json.loads(file.read_text()), time.monotonic() - started

    def _peer_prefix(self, side):
        if side == "ultralytics" and not self.isolation and not self.options.allow_network:
            sys.exit("Ultralytics sends usage events, and `unshare --net` does not work here. See --allow-network.")
        return self.isolation or []
