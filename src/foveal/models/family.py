"""A family's entry in the catalogue."""

from collections.abc import Callable
from dataclasses import dataclass

from foveal.core.card import Architecture
from foveal.models.backbones import Backbone
from foveal.models.detector import Detector


@dataclass(frozen=True)
class Family:
    name: str
    sizes: tuple[str, ...]
    recipe: str
    """The recipe that trains it unless another is named."""
    build: Callable[[Architecture, int, Backbone | None], Detector]
    """Takes the architecture, the number of classes, and the pretrained backbone if the architecture names one."""

    def size_of(self, architecture: Architecture) -> str:
        return architecture.name.removeprefix(f"{self.name}-")
