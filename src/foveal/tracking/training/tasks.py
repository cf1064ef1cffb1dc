"""Chooses the task that trains a tracker."""

from typing import Any

from foveal.engine.task import Task
from foveal.tracking.training.from_boxes import BoxTrackingTask
from foveal.tracking.training.with_frames import TrackingTask
from foveal.training.detection import DetectionTask


def tracking_task(detection: DetectionTask, crowds: bool) -> Task[Any]:
    if detection.card.architecture.detects:
        return TrackingTask(detection, crowds)
    return BoxTrackingTask(detection.model, detection.card, detection.train, detection.val, detection.ranks, crowds)
