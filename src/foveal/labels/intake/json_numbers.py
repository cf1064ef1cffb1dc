"""Python's `json` writes `NaN` and `Infinity`, which are not JSON."""

import re
from typing import TypeVar

import msgspec

_T = TypeVar("_T")
_TEXT_OR_NON_NUMBER = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')


def decode_json(content: bytes, shape: type[_T], *, strict: bool = False) -> _T:
    """They are read as null. A valid file is decoded only once."""
    try:
        return msgspec.json.decode(content, type=shape, strict=strict)
    except msgspec.DecodeError:
        if b"NaN" not in content and b"Infinity" not in content:
            raise
    nulled = _TEXT_OR_NON_NUMBER.sub(lambda match: match[1] or b"null", content)
    return msgspec.json.decode(nulled, type=shape, strict=strict)
