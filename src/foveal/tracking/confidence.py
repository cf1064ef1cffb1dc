"""Scores on one scale for all detectors."""

import numpy as np

from foveal.core.errors import InputError
from foveal.geometry.arrays import Floats


class NormalisedConfidence:
    """A score whose odds are scaled so that the detector's threshold becomes 0.5."""

    def __init__(self, threshold: float) -> None:
        if not 0 <= threshold <= 1:
            raise InputError(f"a threshold of {threshold} is not between 0 and 1", "Give one that is, such as 0.5.")
        threshold = min(max(float(threshold), 1e-9), 1 - 1e-9)
        self._odds = threshold / (1 - threshold)

    def of(self, scores: Floats) -> Floats:
        capped = np.minimum(scores, 1, dtype=float)
        confidence: Floats = capped / (self._odds + (1 - self._odds) * capped)
        return confidence

    def score_at(self, confidence: float) -> float:
        return confidence * self._odds / (confidence * self._odds + 1 - confidence)
