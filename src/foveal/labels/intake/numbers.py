"""Numbers that label files hold as text."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from foveal.core.errors import InputError
from foveal.labels.intake.documents import REPAIR

MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_NO_NUMBER = ("nan", "inf", "infinity", "null", "none", "na", "n/a", "")


def number(text: str | None, what: str, file: str, place: str | None) -> float:
    """A finite number, with a decimal point or a decimal comma."""
    if text is None or not text.strip():
        raise InputError(f"{what} is missing", REPAIR, file, place)
    if MAYBE_THOUSANDS.fullmatch(text.strip()):
        cause = f"{what} is {text.strip()!r}, where the comma may mark decimals or thousands"
        raise InputError(cause, "Write it with a decimal point and no other separator.", file, place)
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) < 1e15:
        raise InputError(f"{what} is {text.strip()[:40]!r}, which is not a usable number", REPAIR, file, place)
    return value


def is_number(field: str) -> bool:
    try:
        return math.isfinite(float(field))
    except ValueError:
        return False


def is_value(field: str) -> bool:
    """A number, or what stands for one that is missing."""
    return is_number(field) or field.lstrip("+-").lower() in ("nan", "inf", "infinity")


def numbers(fields: Sequence[str], file: str, line: int) -> list[float]:
    """NaN and infinity pass, and cost their object."""
    with suppress(ValueError):
        values = list(map(float, fields))
        if not 1e15 <= sum(map(abs, values)) < math.inf:
            return values
    wrong = next((field for field in fields if not is_value(field)), max(fields, key=len))
    cause = f"{wrong[:40]!r} is not a usable number" if wrong else "a field is empty"
    raise InputError(cause, REPAIR, file, f"line {line}")


def is_no_number(value: object) -> bool:
    """Whether this is what some program writes where it has no number."""
    return value is None or (isinstance(value, str) and value.strip().lstrip("+-").lower() in _NO_NUMBER)


def coordinate(text: str | None, what: str, file: str, place: str) -> float:
    """NaN where there is no number, which costs that object and not the file."""
    return math.nan if text is not None and is_no_number(text) else number(text, what, file, place)


def stated_size(text_of: Callable[[str], str | None], file: str, place: str | None = None) -> tuple[float, float]:
    """The `height` and the `width`, each 0 where it is left out."""
    height, width = (number((text_of(side) or "").strip() or "0", side, file, place) for side in ("height", "width"))
    return height, width


def nulls_as_nan(value: Any) -> Any:
    """Throughout a shape's coordinates, where JSON has no other way to say that one is not a number."""
    if isinstance(value, dict):
        return {key: nulls_as_nan(inner) for key, inner in value.items()}
    return list(map(nulls_as_nan, value)) if isinstance(value, list) else math.nan if is_no_number(value) else value
