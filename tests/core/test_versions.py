from pathlib import Path

import msgspec
import pytest

from foveal.core.errors import InputError
from foveal.core.versions import decode_versioned


class Stored(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    names: dict[int, str] = {}


def decode(document):
    return decode_versioned(document, Stored, 2, Path("a.json"), "Restore it.", card=1)


@pytest.mark.parametrize("document", ['{"format": 2, "names": {"7": "cat"}}', {"format": 2, "names": {7: "cat"}}])
def test_json_and_parsed_trees_decode_alike(document):
    assert decode(document) == Stored(2, {7: "cat"})


@pytest.mark.parametrize("document", ['{"format": 3, "unknown": 0}', {"format": 1, "card": {"format": 2}}])
def test_a_newer_format_is_named_whatever_else_it_holds(document):
    with pytest.raises(InputError, match=r"a.json: has format \d, which a newer Foveal wrote. Upgrade"):
        decode(document)


@pytest.mark.parametrize("document", ["", "[]", '{"format": "x"}', b'{"\xff": 1}', '{"a":' * 10**5], ids=range(5))
def test_damage_is_one_error(document):
    with pytest.raises(InputError, match=r"a.json: is damaged.*Restore it"):
        decode(document)
