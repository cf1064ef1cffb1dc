"""JSON, XML and YAML, parsed within the stated limits. Every failure names the file and the place."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, ParseError, fromstring

import defusedxml.ElementTree
import msgspec
import yaml

from foveal.core.errors import InputError, first_line
from foveal.labels.findings import Finding
from foveal.labels.intake.text import decode_text, read_bytes, read_text

MAX_DEPTH = 100
MAX_YAML_CHARACTERS = 10 * 10**6
REPAIR = "Correct it, or export the labels again."

_T = TypeVar("_T")
# YAML takes `0:cat` and `-cat` for plain text, where people mean an entry of a map or a list.
_UNSPACED = re.compile(r"(?m)^[ \t]*(?:(?:\d+|names|nc|path|train|val|valid|test|kpt_shape):(?=\S)|-(?=[^\W\d]))")
_TEXT_OR_NON_NUMBER = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')


def read_json(file: str, shape: type[_T], findings: list[Finding]) -> _T:
    """Numbers written as strings, and whole numbers written as floats, are accepted."""
    content = read_bytes(file)
    if not content.isascii() or b"\0" in content[:4]:
        content = decode_text(content, file, findings).encode()
    if not content or content.isspace():
        raise InputError("is empty", "Restore it, or export the labels again.", file)
    with validating(file):
        try:
            return decode_json(content, shape)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError as error:
            byte = re.search(r"\(byte (\d+)\)", str(error))
            line = content.count(b"\n", 0, int(byte[1]) if byte else None) + 1
            raise InputError(f"is not valid JSON ({first_line(error)})", REPAIR, file, f"line {line}") from error


def decode_json(content: bytes, shape: type[_T], *, strict: bool = False) -> _T:
    """Python writes `NaN` and `Infinity`, which are not JSON. They are read as null."""
    try:
        return msgspec.json.decode(content, type=shape, strict=strict)
    except msgspec.DecodeError:
        if b"NaN" not in content and b"Infinity" not in content:
            raise
    nulled = _TEXT_OR_NON_NUMBER.sub(lambda match: match[1] or b"null", content)
    return msgspec.json.decode(nulled, type=shape, strict=strict)


@contextmanager
def validating(file: str, place: str | None = None) -> Iterator[None]:
    """Explains msgspec's failures to decode or convert a part of this file."""
    try:
        yield
    except RecursionError as error:
        raise _too_deep(file, "the parser takes") from error
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"holds something unexpected ({first_line(error)})", REPAIR, file, place) from error


def read_xml(file: str, findings: list[Finding]) -> Element:
    """Tags come without their namespaces."""
    text = read_text(file, findings).lstrip()
    try:
        # Only a document type can declare entities, and the guarded parser takes over twice as long.
        root = defusedxml.ElementTree.fromstring(text) if "<!DOCTYPE" in text else fromstring(text)
    except defusedxml.DefusedXmlException as error:
        raise InputError("declares XML entities, which Foveal refuses", "Remove its DOCTYPE.", file) from error
    except ParseError as error:
        raise InputError(f"is not valid XML ({first_line(error)})", REPAIR, file) from error
    level = [root]
    for _ in range(MAX_DEPTH):
        for element in level:
            element.tag = element.tag.rpartition("}")[2]
        if not (level := [child for element in level for child in element]):
            return root
    raise _too_deep(file)


def read_yaml(file: str, findings: list[Finding], *, typed: bool = False) -> Any:
    """Unless `typed`, every value stays text, so that a class may be called `no` or `007`."""
    content = read_bytes(file, MAX_YAML_CHARACTERS + 1)
    if len(content) > MAX_YAML_CHARACTERS:
        raise InputError("is over the limit of 10 MB for a YAML file", "Check that it is the right file.", file)
    text = decode_text(content, file, findings)
    if not typed:
        text = _UNSPACED.sub(r"\g<0> ", text.replace("\xa0", " "))
    text = text.expandtabs(4)  # YAML forbids the tabs that some editors indent with.
    try:
        _limit_yaml(text, file)
        return yaml.load(text, yaml.SafeLoader if typed else yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"is not valid YAML ({getattr(error, 'problem', None) or first_line(error)})"
        raise InputError(cause, REPAIR, file, f"line {mark.line + 1}" if mark else None) from error


def _too_deep(file: str, limit: str = f"the limit of {MAX_DEPTH}") -> InputError:
    return InputError(f"is nested deeper than {limit}", "No labelling tool writes that: check it.", file)


def _limit_yaml(text: str, file: str) -> None:
    expanded, lengths = 0, {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, expanded))
            expanded += 2
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            lengths[anchor] = expanded - start
        elif isinstance(event, yaml.ScalarEvent):
            lengths[event.anchor] = len(event.value) + 1
            expanded += lengths[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            expanded += lengths.get(event.anchor, 0)
        if len(opened) > MAX_DEPTH:
            raise _too_deep(file)
        if expanded > MAX_YAML_CHARACTERS:
            raise InputError("expands past the limit of 10 MB for YAML", "Write it without aliases.", file)
