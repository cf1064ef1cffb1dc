"""Chooses the task that trains a tracker."""

from typing import Any

from foveal.models.detector import Detector
from foveal.tracking.training.from_boxes import BoxTrackingTask
from foveal.tracking.training.with_frames import TrackingTask
from foveal.training.config import RunConfig


def tracking_task(model: Detector, config: RunConfig, *others: Any) -> TrackingTask:
    """The arguments are those of `DetectionTask`."""
    return (TrackingTask if config.architecture.detects else BoxTrackingTask)(model, config, *others)
