"""Scores on one scale for all detectors."""

import numpy as np

from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.core.thresholds import Thresholds
from foveal.geometry.arrays import Floats


class NormalisedConfidence:
    """A score whose odds are scaled so that its class's threshold becomes 0.5."""

    def __init__(self, threshold: float | Thresholds) -> None:
        thresholds = threshold if isinstance(threshold, Thresholds) else Thresholds(threshold)
        if not 0 <= thresholds.common <= 1:
            cause = f"a threshold of {thresholds.common} is not between 0 and 1"
            raise InputError(cause, "Give one that is, such as 0.5.")
        table = thresholds.of(np.arange(len(thresholds.by_class) + 1)).astype(float).clip(1e-9, 1 - 1e-9)
        self._odds = table / (1 - table)

    def of(self, objects: Instances) -> Floats:
        capped = np.maximum(np.minimum(objects.confidence, 1, dtype=float), 0)
        odds = self._odds.take(objects.classes, mode="clip")
        confidence: Floats = capped / (odds + (1 - odds) * capped)
        return confidence

    def score_at(self, confidence: float) -> float:
        """The least score with which any class has that confidence."""
        odds = float(self._odds.min())
        return confidence * odds / (confidence * odds + 1 - confidence)
