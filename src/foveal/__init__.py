"""Train, score and use object detectors, segmenters and trackers on your own data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foveal.api.check import check as check
    from foveal.api.convert import convert as convert
    from foveal.api.demo import demo as demo
    from foveal.api.discover import Discovery as Discovery
    from foveal.api.discover import discover as discover
    from foveal.api.evaluate import evaluate as evaluate
    from foveal.api.export import export as export
    from foveal.api.models import list_models as list_models
    from foveal.api.predict import predict as predict
    from foveal.api.report import report as report
    from foveal.api.score import score as score
    from foveal.api.track import track as track
    from foveal.api.train import Run as Run
    from foveal.api.train import train as train
    from foveal.core.errors import FovealError as FovealError
    from foveal.core.errors import InputError as InputError
    from foveal.core.instances import Instances as Instances
    from foveal.core.preprocessing import Preparation as Preparation
    from foveal.engine.hooks import Hook as Hook
    from foveal.engine.hooks import Update as Update
    from foveal.inference.model import Model as Model
    from foveal.inference.model import load as load
    from foveal.models.detector import Detector as Detector
    from foveal.models.detector import Loss as Loss
    from foveal.models.detector import Targets as Targets
    from foveal.tracking.bytetrack import ByteTrack as ByteTrack
    from foveal.tracking.choice import load_tracker as load_tracker

# Names are imported on first use, so that `import foveal` does not wait for torch.
_HOMES = {
    "Run": "foveal.api.train",
    "train": "foveal.api.train",
    "Model": "foveal.inference.model",
    "load": "foveal.inference.model",
    "evaluate": "foveal.api.evaluate",
    "export": "foveal.api.export",
    "score": "foveal.api.score",
    "predict": "foveal.api.predict",
    "track": "foveal.api.track",
    "load_tracker": "foveal.tracking.choice",
    "ByteTrack": "foveal.tracking.bytetrack",
    "list_models": "foveal.api.models",
    "discover": "foveal.api.discover",
    "Discovery": "foveal.api.discover",
    "report": "foveal.api.report",
    "demo": "foveal.api.demo",
    "Hook": "foveal.engine.hooks",
    "Update": "foveal.engine.hooks",
    "Detector": "foveal.models.detector",
    "Loss": "foveal.models.detector",
    "Targets": "foveal.models.detector",
    "Preparation": "foveal.core.preprocessing",
    "FovealError": "foveal.core.errors",
    "InputError": "foveal.core.errors",
    "Instances": "foveal.core.instances",
    "check": "foveal.api.check",
    "convert": "foveal.api.convert",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("foveal")
    if name not in _HOMES:
        raise AttributeError(f"module 'foveal' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
