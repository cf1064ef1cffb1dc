"""Shows a run on standard error: a live bar in a terminal, and a line now and then in a log."""

import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from foveal.core.messages import duration, note
from foveal.engine.hooks import Hook, Update
from foveal.metrics.detection import headline_scores

_LIVE_SECONDS = 0.2
_LOG_SECONDS = 15.0
_SMOOTHING = 0.9
_MOST_TERMS = 6
"""Beyond this many, terms such as `giou` and `giou_aux` are shown as one."""


class Display(Hook):
    def __init__(self) -> None:
        console = Console(stderr=True)
        is_live = console.is_terminal or console.is_jupyter
        self._live = (
            Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) if is_live else None
        )
        self._shown = 0.0
        self._losses: dict[str, float] = {}

    def on_start(self, run: Path, settings: dict[str, Any], step: int) -> None:
        self._shown = time.monotonic()
        if self._live:
            self._live.start()

    def on_stage(self, name: str, step: int) -> None:
        if step:
            note(f"Stage {name} starts at step {step:,}.")

    def on_update(self, update: Update) -> None:
        if not update.skipped:
            losses: dict[str, float] = defaultdict(float)
            for term, value in update.losses.items():
                losses[term.partition("_")[0] if len(update.losses) > _MOST_TERMS else term] += value
            self._losses = {
                term: _SMOOTHING * self._losses.get(term, value) + (1 - _SMOOTHING) * value
                for term, value in losses.items()
            }
        if time.monotonic() - self._shown < (_LIVE_SECONDS if self._live else _LOG_SECONDS):
            return
        self._shown = time.monotonic()
        place = f"{update.stage}, epoch {update.epoch:.1f}, step {update.step:,}/{update.total_steps:,}"
        terms = "  ".join(f"{term} {value:.3f}" for term, value in self._losses.items())
        speed = f"{update.images_per_second:.1f} images/s, {update.waiting_share:.0%} waiting for data"
        left = f"{duration(update.seconds_left)} left"
        if self._live is None:
            note(f"{place}  |  {terms}  |  {speed}, {left}")
            return
        bar = Table.grid(padding=(0, 2))
        bar.add_row(ProgressBar(update.total_steps, update.step, width=24), Text(left), Text(place))
        self._live.update(Group(bar, Text(f"{terms}  |  {speed}", "dim")), refresh=True)

    def on_evaluation(self, metrics: dict[str, Any], step: int, is_best: bool) -> None:
        scores = [f"{name} {value or 0:.3f}" for name, value in headline_scores(metrics).items()]
        trackers = metrics.get("trackers", {})
        scores += [f"{name} HOTA {trackers[name]['HOTA'] or 0:.3f}" for name in trackers if name != "winner"]
        note(f"Validation at step {step:,}: {'  '.join(scores)}{'  (kept as best)' if is_best else ''}")

    def on_end(self, finished: bool) -> None:
        if self._live:
            self._live.stop()
