"""Hooks that send a run's figures to experiment trackers."""

from collections.abc import Sequence

from foveal.engine.hooks import Hook


def make_loggers(names: Sequence[str]) -> list[Hook]:
    return []
