"""What a user asked `train` for."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np

from foveal.core.errors import InputError
from foveal.core.settings import Count, Positive, Settings, Side
from foveal.core.tiles import require_tile
from foveal.training.editing import flatten, parse_value

S = TypeVar("S", bound=Settings)
NONE = "none"
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_TIME_PART = r"\s*(\d+(?:\.\d*)?|\.\d+)\s*(s|m|h|d)(?:ec|in)?\s*"


class Request(Settings, frozen=True, kw_only=True, omit_defaults=True):
    """The options that decide a run's result. One that was not given is None."""

    data: str | None = None
    val: str | None = None
    format: str | None = None
    images: str | None = None
    exif: Literal["apply", "ignore"] | None = None
    crowds_as_objects: bool | None = None
    task: Literal["detect", "segment", "track"] | None = None
    model: str | None = None
    backbone: str | None = None
    weights: str | None = None
    recipe: str | None = None
    set: dict[str, Any] | None = None
    epochs: Count | None = None
    time: Positive | None = None
    """Seconds."""
    size: Side | None = None
    tile: int | None = None
    batch: Count | None = None
    seed: Annotated[int, msgspec.Meta(ge=0, le=2**62)] | None = None
    patience: Count | None = None
    save_every: Count | None = None


def make_request(**options: Any) -> Request:
    if options["epochs"] is not None and options["time"] is not None:
        raise InputError("--epochs and --time both set the run's length", "Give one of them.")
    if options.get("tile") is not None:
        require_tile(options["tile"])
    return checked_options(options, Request, "train")


def checked_options(options: Mapping[str, Any], schema: type[S], command: str) -> S:
    options = {name: value.item() if isinstance(value, np.generic) else value for name, value in options.items()}
    try:
        return msgspec.convert(options, schema)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at ")
        name = place.strip("`$.")
        cause = f"--{name.replace('_', '-')} cannot be {options.get(name)!r} ({cause.replace('`', '').lower()})"
        raise InputError(cause, f"See `foveal {command} --help`.") from error


def parse_time(time: str | float | None) -> float | None:
    """Seconds, from a number of them or from text such as `90s`, `5m` or `1h30m`."""
    if not isinstance(time, str):
        return time
    if not re.fullmatch(f"(?:{_TIME_PART})+", time):
        raise InputError(f"--time {time!r} is not a length of time", "Give a number and a unit: 90s, 5m or 2h.")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_TIME_PART, time))


def parse_changes(changes: Mapping[str, Any] | Sequence[str] | None) -> dict[str, Any] | None:
    """`--set` as a mapping of plain values, from one or from KEY=VALUE texts."""
    if not changes:
        return None
    if isinstance(changes, Mapping):
        encoded = msgspec.json.encode(dict(changes), enc_hook=_plain)
        return dict(flatten(msgspec.json.decode(encoded)))
    parsed = {}
    for change in [changes] if isinstance(changes, str) else changes:
        key, equals, value = change.partition("=")
        if not equals:
            raise InputError(f"--set {change!r} has no value", "Write KEY=VALUE, such as optimizer.rate=0.002.")
        parsed[key.strip()] = parse_value(value)
    return dict(flatten(parsed))


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InputError(f"a {type(value).__name__} cannot be a setting", "Use numbers, text, lists and mappings.")
