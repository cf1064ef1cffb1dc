"""Train, score and use object detectors on your own data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foveal.core.errors import FovealError as FovealError
    from foveal.core.errors import InputError as InputError
    from foveal.core.instances import Instances as Instances

# Names are imported on first use, so that `import foveal` does not wait for torch.
_HOMES = {
    "FovealError": "foveal.core.errors",
    "InputError": "foveal.core.errors",
    "Instances": "foveal.core.instances",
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
