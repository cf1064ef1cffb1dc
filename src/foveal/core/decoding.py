"""The rules by which image files become pixels."""

import math
from collections.abc import Iterable

import msgspec

_NOISE = 0.1


class Decoding(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How files become pixels. A model keeps its training set's rules, so that prediction sees the same."""

    apply_exif: bool = True
    white_level: float | None = None
    """The value that becomes 255 in images of more than 8 bits. By default 65535 for integers and 1 for floats."""
    black_level: float = 0.0
    """The value that becomes 0 in those images."""

    def holding(self, ranges: Iterable[tuple[float, float]]) -> "Decoding":
        """With levels for images of these least and largest values. A few or slightly negative values are noise."""
        lows, peaks = zip((0.0, 0.0), *ranges, strict=True)
        black = float(math.floor(min(lows))) if min(lows) < -_NOISE * max(peaks) else 0.0
        return msgspec.structs.replace(self, black_level=black, white_level=_white_level_for(max(peaks)))

    def scaling(self) -> str:
        return f"values from {self.black_level:g} to {self.white_level:g} become 0 to 255"


def _white_level_for(peak: float) -> float:
    """The least sensor depth that holds that value, so that 12-bit images are not nearly black."""
    if 1 < peak < 32:  # Such as reflectances a little over 1.
        return float(math.ceil(peak))
    return next((2.0**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if peak <= 2**bits - 1), peak)
