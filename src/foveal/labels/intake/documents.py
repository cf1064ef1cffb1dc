"""JSON, XML and YAML, parsed within the stated limits. Every failure names the file and the place."""

import math
import re
from typing import Any, TypeVar
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import defusedxml.ElementTree
import msgspec
import numpy as np
import yaml

from foveal.core.errors import InputError, first_line
from foveal.labels.findings import Finding
from foveal.labels.intake.json_numbers import decode_json
from foveal.labels.intake.text import decode_text, read_bytes, read_text

MAX_DEPTH = 100
MAX_YAML_CHARACTERS = 10 * 10**6
REPAIR = "Correct it, or export the labels again."

_T = TypeVar("_T")
# YAML takes `0:cat` and `-cat` for plain text, where people mean an entry of a map or a list.
_UNSPACED = re.compile(r"(?m)^[ \t]*(?:(?:\d+|names|nc|path|train|val|valid|test|kpt_shape):(?=\S)|-(?=[^\W\d]))")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_STEPS = np.zeros(256, np.int8)
_DEPTH_STEPS[list(b"[{")], _DEPTH_STEPS[list(b"]}")] = 1, -1


def read_json(file: str, shape: type[_T], findings: list[Finding]) -> _T:
    """Numbers written as strings, and whole numbers written as floats, are accepted."""
    content = read_bytes(file)
    if not content.isascii() or b"\0" in content[:4]:
        content = decode_text(content, file, findings).encode()
    if not content or content.isspace():
        raise InputError("is empty", "Restore it, or export the labels again.", file)
    _limit_json_depth(content, file)
    try:
        return decode_json(content, shape)
    except msgspec.ValidationError as error:
        raise InputError(f"holds something unexpected ({first_line(error)})", REPAIR, file) from error
    except (msgspec.DecodeError, UnicodeError) as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        line = content.count(b"\n", 0, int(byte[1]) if byte else None) + 1
        raise InputError(f"is not valid JSON ({first_line(error)})", REPAIR, file, f"line {line}") from error


def read_xml(file: str, findings: list[Finding]) -> Element:
    """Tags come without their namespaces."""
    text = read_text(file, findings).lstrip()
    parser: Any = ElementTree.XMLPullParser(("start", "end"))
    depth, elements = 0, []
    try:
        # Only a document type can declare entities, and the guarded parser is several times slower.
        if "<!DOCTYPE" in text:
            defusedxml.ElementTree.XMLParser(target=object()).feed(text)
        for start in range(0, len(text), 65536):
            parser.feed(text[start : start + 65536])
            for event, element in parser.read_events():
                depth += 1 if event == "start" else -1
                if depth > MAX_DEPTH:
                    raise _too_deep(file)
                element.tag = element.tag.rpartition("}")[2]
                elements = [element]
        parser.close()
    except defusedxml.DefusedXmlException as error:
        raise InputError("declares XML entities, which Foveal refuses", "Remove its DOCTYPE.", file) from error
    except ElementTree.ParseError as error:
        raise InputError(f"is not valid XML ({first_line(error)})", REPAIR, file) from error
    root: Element = elements[0]
    return root


def read_yaml(file: str, findings: list[Finding], *, typed: bool = False) -> Any:
    """Unless `typed`, every value stays text, so that a class may be called `no` or `007`."""
    content = read_bytes(file, MAX_YAML_CHARACTERS + 1)
    if len(content) > MAX_YAML_CHARACTERS:
        raise InputError("is over the limit of 10 MB for a YAML file", "Check that it is the right file.", file)
    text = decode_text(content, file, findings)
    if not typed:
        text = _UNSPACED.sub(r"\g<0> ", text.replace("\xa0", " "))
    # YAML forbids the tabs that some editors indent with.
    text = re.sub(r"(?m)^[ \t]+|(?<=:)\t+|[ \t]+(?=\r?$)", lambda match: match[0].expandtabs(4), text)
    kind = "SafeLoader" if typed else "BaseLoader"
    loader = getattr(yaml, f"C{kind}", getattr(yaml, kind))
    try:
        _limit_yaml(text, loader, file)
        return yaml.load(text, loader)
    except yaml.YAMLError as error:
        if "nesting depth" in str(error):
            raise _too_deep(file) from error
        mark = getattr(error, "problem_mark", None)
        cause = f"is not valid YAML ({getattr(error, 'problem', None) or first_line(error)})"
        raise InputError(cause, REPAIR, file, f"line {mark.line + 1}" if mark else None) from error


def number(text: str | None, what: str, file: str, place: str | None) -> float:
    """A finite number, with a decimal point or a decimal comma."""
    if text is None or not text.strip():
        raise InputError(f"{what} is missing", REPAIR, file, place)
    if re.fullmatch(r"\s*-?[1-9]\d{0,2},\d{3}\s*", text):
        cause = f"{what} is {text.strip()!r}, where the comma may mark decimals or thousands"
        raise InputError(cause, "Write it with a decimal point and no other separator.", file, place)
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) < 1e15:
        raise InputError(f"{what} is {text.strip()[:40]!r}, which is not a usable number", REPAIR, file, place)
    return value


def _too_deep(file: str) -> InputError:
    return InputError(
        f"is nested deeper than the limit of {MAX_DEPTH}", "No labelling tool writes that: check it.", file
    )


def _limit_json_depth(content: bytes, file: str) -> None:
    depth = quotes = start = 0
    while start < len(content):
        block = content[start : start + 2**20]
        start += len(block)
        if b"\\" in block:
            block = block.replace(b"\\\\", b"").replace(b'\\"', b"")
            # A last backslash escapes the next block's first byte.
            start += block.endswith(b"\\")
        marks = np.frombuffer(block.translate(None, _NOT_STRUCTURE).replace(b'""', b""), np.uint8)
        if marks.size:
            quoted = (quotes + np.cumsum(marks == ord('"'))) & 1
            depths = depth + np.cumsum(_DEPTH_STEPS[marks] * (quoted == 0))
            if depths.max() > MAX_DEPTH:
                raise _too_deep(file)
            depth, quotes = int(depths[-1]), int(quoted[-1])


def _limit_yaml(text: str, loader: Any, file: str) -> None:
    expanded, lengths = 0, {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, loader):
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
