"""The rows that train to a score."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from commands import foveal
from sides.table import Row, figure, progress

from foveal.labels.reading import read_dataset

AP_TARGETS = {"1m": 0.53, "3m": 0.58, "10m": 0.61}
_METHOD = (
    "Both trainers anneal to a time budget, so each walks a ladder of budgets with a new seed at every run: down "
    "after a run that reaches the score, and up after one that misses. Seconds are from the process's start to its "
    "end. pycocotools scores the last weights on the validation images. The figure is interpolated between the lowest "
    "rung whose mean reaches the score and the rung below; the spread runs between those rungs. Ultralytics' other "
    "setups get one run at that lowest rung, and a ladder if they reach the score. It trains at 320 px, and does not "
    "start from its COCO weights."
)


class Run(NamedTuple):
    budget: float
    seconds: float
    ap: float


class Crossing(NamedTuple):
    """When the score is reached. It is exact only between a rung that misses and one that does not."""

    seconds: float
    missed: Run | None
    reached: Run | None

    def __str__(self):
        return f"{'' if self.missed and self.reached else 'under ' if self.reached else 'over '}{figure(self.seconds)}"


class Ladder:
    def __init__(self, budgets, goal, repeats):
        self.budgets, self.goal, self.repeats = sorted(budgets), goal, repeats
        self.rung, self.runs = (len(budgets) - 1) // 2, []

    @property
    def budget(self):
        return self.budgets[self.rung]

    def record(self, run):
        self.runs.append(run)
        self.rung = min(max(self.rung + (-1 if run.ap >= self.goal else 1), 0), len(self.budgets) - 1)

    @property
    def is_done(self):
        """After enough runs, once there is no new rung to try."""
        return len(self.runs) >= self.repeats and any(run.budget == self.budget for run in self.runs)

    def crossing(self):
        missed = None
        for budget in sorted({run.budget for run in self.runs}):
            rung = Run(*map(statistics.mean, zip(*(run for run in self.runs if run.budget == budget), strict=True)))
            if rung.ap >= self.goal:
                spare = (rung.ap - self.goal) / (rung.ap - missed.ap) * (rung.seconds - missed.seconds) if missed else 0
                return Crossing(rung.seconds - spare, missed, rung)
            missed = rung
        return Crossing(missed.seconds, missed, None)


def time_to_score(bench):
    """The row, and its method."""
    options = bench.options
    best, *others = options.peer_setups
    own, peers = (Ladder(budgets, options.goal, options.repeats) for budgets in (options.budgets, options.peer_budgets))
    log = {None: own.runs, best: peers.runs}
    _walk(bench, {None: own, best: peers})
    own, peers = own.crossing(), peers.crossing()
    for setup in others:
        log[setup] = [trial := _train(bench, setup, (peers.reached or peers.missed).budget, 0)]
        if trial.ap >= options.goal:
            _walk(bench, {setup: (ladder := Ladder(options.peer_budgets, options.goal, options.repeats))})
            log[setup] += ladder.runs
            if ladder.crossing().seconds < peers.seconds:
                best, peers = setup, ladder.crossing()
    least = peers.missed.seconds / own.reached.seconds if peers.missed and own.reached else None
    most = peers.reached.seconds / own.missed.seconds if peers.reached and own.missed else None
    if least and most:
        ratio = f"{figure(peers.seconds / own.seconds)} ({figure(least)} to {figure(most)})"
    elif least:
        ratio = f"over {figure(peers.seconds / own.seconds)}"
    else:
        ratio = f"under {figure(peers.seconds / own.seconds)}" if most else "not known: widen the ladders"
    runs = (
        f"{setup or 'Foveal'}: {', '.join(f'{run.ap:.3f} in {run.seconds:.0f} s' for run in sorted(runs))}."
        for setup, runs in log.items()
    )
    row = Row(f"Seconds to AP {options.goal:g}", str(own), f"Ultralytics, {best}", str(peers), ratio, "5")
    return row, " ".join([_METHOD, *runs])


def score_after(bench, time):
    """The row, and its method."""
    options, runs = bench.options, Path(tempfile.mkdtemp(dir=bench.scratch))
    script, seeds = Path(__file__).parents[1] / "accuracy.py", map(str, range(options.repeats))
    given = [options.data, "--time", time, "--device", options.device, "--figures", runs / "figures.json"]
    if subprocess.run([sys.executable, script, *given, "--seeds", *seeds], stdout=sys.stderr).returncode:
        sys.exit(f"Training for {time} failed.")
    scores = [row["AP"] for row in json.loads((runs / "figures.json").read_text())]
    summary = f"{statistics.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})"
    row = Row(f"AP after {time}", summary, "", "", "", str(AP_TARGETS.get(time, "")))
    return row, f"The mean of `benchmarks/accuracy.py DATA --time {time}`, with a seed for each run."


def _walk(bench, ladders):
    """By turns. The key is Ultralytics' setup, or None for Foveal."""
    while waiting := [setup for setup, ladder in ladders.items() if not ladder.is_done]:
        for setup in waiting:
            ladders[setup].record(_train(bench, setup, ladders[setup].budget, len(ladders[setup].runs)))


def _train(bench, setup, budget, seed):
    data, device = bench.options.data, bench.options.device
    if setup:
        trained, seconds = bench.run("ultralytics", "timed_training", data=data, setup=setup, budget=budget, seed=seed)
        model = trained["model"]
    else:
        run = Path(tempfile.mkdtemp(dir=bench.scratch)) / "run"
        given = "--out", run, "--time", f"{budget:g}s", "--seed", seed, "--device", device
        seconds = foveal("train", bench.copy_of(data, "foveal"), *given, quiet=True).seconds
        model = str(run / "last.safetensors")
    found, _ = bench.run("ultralytics" if setup else "foveal", "detections", data=data, model=model)
    val = read_dataset(bench.copy_of(data, "foveal")).splits["val"]
    in_order = map(val.objects, sorted(range(len(val)), key=val.path))
    truth = [[objects.boxes.tolist(), objects.classes.tolist()] for objects in in_order]
    ap = bench.run("pycocotools", "judging", truth=truth, found=found)[0]["AP"]
    progress(f"{setup or 'Foveal'}, with a budget of {budget:g} s: AP {ap:.3f} after {seconds:.0f} s")
    return Run(budget, seconds, ap)
