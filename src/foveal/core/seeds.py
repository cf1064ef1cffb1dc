"""Random numbers that are a function of a run's seed and a few counters, so that no generator need be saved."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """Keeps draws that share a seed and a counter independent."""

    ORDER = 0
    SAMPLE = 1
    VIEW = 2
    SIZE = 3
    NETWORK = 4


def generator(seed: int, stream: Stream, *counters: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, *counters])
