"""Numbers that label files hold as text."""

import math
import re
from collections.abc import Callable, Sequence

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


def numbers(fields: Sequence[str], file: str, line: int, *, finite: bool = True) -> list[float]:
    try:
        values = list(map(float, fields))
        if (total := sum(map(abs, values))) < 1e15 or not (finite or math.isfinite(total)):
            return values
    except ValueError:
        pass
    wrong = next((field for field in fields if not is_number(field)), max(fields, key=len))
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
