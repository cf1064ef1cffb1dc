"""Train, score and use object detectors, segmenters and trackers on your own data."""

from importlib import import_module
from typing import Any

import lazy_loader

# The names that __init__.pyi lists are imported on first use, so that `import foveal` does not wait for torch.
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    return import_module("importlib.metadata").version("foveal") if name == "__version__" else _import_name(name)
