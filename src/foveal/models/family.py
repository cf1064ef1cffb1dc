"""A family's entry in the catalogue."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from foveal.core.card import Architecture, Origin
from foveal.core.errors import InputError, suggest
from foveal.models.backbones import Backbone
from foveal.models.detector import Detector

OptionsT = TypeVar("OptionsT", bound=msgspec.Struct)


def read_options(architecture: Architecture, schema: type[OptionsT], prefix: str = "model") -> OptionsT:
    """The settings that `--set model.KEY=VALUE` changes, checked against a family's own."""
    known = schema.__struct_fields__
    for key in architecture.options:
        if key not in known:
            remedy = suggest(key, known) if known else "It has none: leave the setting out."
            raise InputError(f"{architecture.name} has no setting named {key!r}", remedy)
    try:
        return msgspec.convert(architecture.options, schema, strict=False)
    except msgspec.ValidationError as error:
        cause = f"a setting of {architecture.name} is wrong ({str(error).replace('$.', prefix + '.')})"
        raise InputError(cause, "Correct it, or leave it out.") from error


@dataclass(frozen=True)
class Caching:
    """How a model trains behind a frozen backbone. The defaults suit new heads."""

    share: float = 0.45
    """Of a time budget, for computing views. A head of boxes alone is so cheap that it would overfit fewer."""
    share_with_heads: float = 0.25
    passes: int = 5
    """Over each view, beyond which the heads overfit."""
    samples: int = 16_000
    """In a run that is given no length."""
    ample_pixels: int = 32
    """The input grows until every class's median object is this wide."""
    enlargement: float = 1
    """The most that it may be of the images' size. If that is above 1, it also grows with no time budget."""
    ample_views: Callable[[int, int], int] = lambda images, classes: 4 * images
    """Those that a time budget must still pay for, if it is to grow."""


@dataclass(frozen=True)
class Rules:
    """What a family tells the planner."""

    recipe: str
    """The recipe that trains it unless another is named."""
    tracking_recipe: str = "motip"
    input_sizes: tuple[int, ...] = ()
    """The long sides from which a new model's is chosen, by the objects' sizes. With none it keeps its own."""
    largest_size: int | None = None
    """Of the inputs that it can take at all."""
    least_pixels: int = 12
    """The width that nine objects in ten must have at the size that is chosen."""
    caching: Caching = Caching()
    fine_models: tuple[str, ...] = ()
    """Those that take the setting `fine`, for small objects."""


@dataclass(frozen=True)
class FineTuning:
    """What changes when a trained model is fine-tuned as a detector."""

    options: Mapping[str, object] = field(default_factory=dict)
    """Settings that apply unless the model or the user gives them."""
    rules: Rules | None = None
    """In place of the family's."""


@dataclass(frozen=True)
class Family:
    name: str
    sizes: tuple[str, ...]
    rules: Rules
    build: Callable[[Architecture, int, Backbone | None], Detector]
    """Takes the architecture, the number of classes, and the pretrained backbone if the architecture names one."""
    options: type[msgspec.Struct] = msgspec.Struct
    """The settings that it takes, with their types and defaults."""
    published: Mapping[str, Origin] = field(default_factory=dict)
    """For each size that has one, the checkpoint to fine-tune by default. `import_pretrained` reads its source."""
    start: Callable[[Detector, Sequence[str]], None] | None = None
    """Gives a new detector the published weights for these class names, where `import_pretrained` cannot."""
    tasks: tuple[str, ...] = ("detect",)
    """What it can learn; the first unless more is asked of it."""
    fine_tuning: Callable[[Architecture, bool], FineTuning] = lambda architecture, is_cpu: FineTuning()

    def size_of(self, architecture: Architecture) -> str:
        return architecture.name.removeprefix(f"{self.name}-")
