"""Peak memory of joint training with D-FINE on clips of 4 and of 30 frames, 4 of them with gradient.

usage: python benchmarks/joint_memory.py SEQUENCE [TRAIN OPTIONS]
"""

import json
import sys
import tempfile
from pathlib import Path

from commands import FOVEAL
from watched import last_step, running, wait_until

STEPS = 4

with tempfile.TemporaryDirectory() as scratch:
    peaks = []
    for length in (4, 30):
        stages = [{"name": "joint", "clip": {"length": length, "gradient_frames": 4, "checkpoint_decoder": True}}]
        run, log = Path(scratch) / str(length), Path(scratch) / "log"
        command = [FOVEAL, "train", sys.argv[1], "--task", "track", "--model", "dfine-n", "--out", run, "--val", "none"]
        command += ["--batch", 1, "--set", "tracker.size=published", "--set", f"stages={json.dumps(stages)}"]
        with running([*command, *sys.argv[2:]], log) as process:
            wait_until(lambda run=run: last_step(run) >= STEPS, process, log)
            rows = dict(line.split(":") for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
            process.kill()
        peaks.append(int(rows["VmHWM"].split()[0]) * 1024 / 1e9)
        print(f"{length:2} frames: {peaks[-1]:.2f} GB, {peaks[-1] / peaks[0]:.2f} times", flush=True)
