"""What tracing a detector takes, whatever the format."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from foveal.models.backbones import Transformer
from foveal.models.detector import Detector
from foveal.models.folding import folded


def for_tracing(detector: Detector) -> Detector:
    """A copy with its norms folded."""
    detector = folded(detector, detector.example_input())
    if isinstance(detector.backbone, Transformer):  # OpenVINO would resample its positions a little differently.
        detector.backbone.fix_size(detector.preparation.size)
    return detector


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter's warnings concern its own internals, and the parity check tests the result."""
    names = "", "torch", "torch.onnx", "onnxscript", "onnx_ir"
    loggers = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
