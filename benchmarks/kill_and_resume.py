"""Kill a run with SIGKILL at 20 moments, resume it each time, and compare it with an unbroken one, bit by bit.

usage: python benchmarks/kill_and_resume.py [SEED]
"""

import json
import random
import sys
import tempfile
import time
from pathlib import Path

from watched import SMALL, finish, last_step, lines, require_identical, running, scenes, train_command, wait_until

KILLS = 20
QUICK_STAGES = [
    {"name": "cached", "frozen": ["backbone"], "views": 2},
    {"name": "unfrozen", "share": 0.3, "frozen": ["backbone-norms"]},
]


def kill_when(condition, command, log, delay=0.0):
    with running(command, log) as process:
        wait_until(condition, process, log)
        time.sleep(delay)
        process.kill()
        process.wait()


def dense(folder, data, chance):
    start = train_command(data, "--model", "yolox-nano", *SMALL, "--batch", 4, "--epochs", 16)
    unbroken, run, log = folder / "unbroken", folder / "killed", folder / "log"
    finish([*start, "--out", unbroken, "--workers", 0], log)
    finish([*start, "--out", folder / "workers", "--workers", 2], log)
    require_identical(folder / "workers", unbroken, "2 workers instead of 0")

    change = next(line["step"] for line in lines(unbroken) if line.get("stage") == "final") - 1
    steps = chance.sample(range(1, last_step(unbroken) - 8), KILLS - 2)
    moments = sorted([*((step, "after") for step in steps), (change // 3, "saving"), (change, "changing stage")])
    command = [*start, "--out", run]
    while moments:
        step, kind = moments.pop(0)
        # Until a resumed run has cut them off, the files still show what the killed one did.
        step, stale = max(step, last_step(run) + 1), set(run.glob("state/.*.partial"))

        def saving(stale=stale):
            return set(run.glob("state/.*.partial")) - stale

        condition = {
            "after": lambda step=step: last_step(run) >= step,
            "saving": saving,
            "changing stage": (run / "before-final.safetensors").exists,
        }[kind]
        if kind == "changing stage" and condition():
            sys.exit("An earlier kill came after the change of stage. Try another seed.")
        delay = chance.uniform(0, 0.15) if kind == "after" else 0
        kill_when(condition, [*command, "--workers", chance.randrange(3)], log, delay)
        if kind == "saving" and not saving():
            moments.insert(0, (step, kind))
            kind = "just too late for a save, at"
        print(f"killed {kind} step {last_step(run)}", flush=True)
        command = train_command("--resume", run, "--device", "cpu")
    finish(command, log)
    require_identical(run, unbroken, f"{KILLS} kills")


def quick(folder, data):
    """The cache is in memory and in a nameless file, so each kill deletes it."""
    stages = f"stages={json.dumps(QUICK_STAGES)}"
    start = train_command(data, "--model", "quick-resnet18", *SMALL, "--epochs", 8, "--set", stages)
    unbroken, run, log = folder / "quick-unbroken", folder / "quick-killed", folder / "log"
    finish([*start, "--out", unbroken], log)
    resume = train_command("--resume", run, "--device", "cpu")
    kill_when(lambda: last_step(run) >= 14, [*start, "--out", run], log)
    kill_when(lambda: last_step(run) >= 26, resume, log)
    finish(resume, log)
    require_identical(run, unbroken, "quick, with its cache lost")


with tempfile.TemporaryDirectory() as scratch:
    data = scenes(Path(scratch), train=32)
    dense(Path(scratch), data, random.Random(int(sys.argv[1]) if sys.argv[1:] else 0))
    quick(Path(scratch), data)
