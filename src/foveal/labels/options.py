"""The options of every function that reads a data set."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from foveal.labels.intake.pairing import ExifRule


class DataOptions(TypedDict, total=False):
    format: str | None
    """By default it is detected."""
    images: str | Path | None
    """The images' folder, if they are not with the labels."""
    exif: ExifRule
    """Whether the labels were drawn on images turned by their EXIF tag. By default the stated sizes tell."""
    crowds_as_objects: bool


def require_data_options(keywords: Mapping[str, object], function: str) -> None:
    """A misspelt keyword of `function` ends up among its data options, where Python does not notice it."""
    if unknown := sorted(keywords.keys() - DataOptions.__annotations__.keys()):
        raise TypeError(f"{function}() got an unexpected keyword argument {unknown[0]!r}")
