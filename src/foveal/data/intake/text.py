"""Label files as text, however they were saved."""

import codecs
import os
import re
from contextlib import suppress

from foveal.core.errors import InputError
from foveal.data.findings import Code, Finding

MAX_FILE_BYTES = 4 * 10**9
_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_XML_DECLARATION = re.compile(rb"""\s*<\?xml[^>]*encoding=["']([\w.-]+)""")


def read_bytes(file: str, count: int = -1) -> bytes:
    try:
        with open(file, "rb") as stream:  # noqa: PTH123 (sets have a file for each image, and a Path is slow)
            if os.fstat(stream.fileno()).st_size > MAX_FILE_BYTES:
                raise InputError("is over the limit of 4 GB for a label file", "Split it into several files.", file)
            return stream.read(count)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})", "Restore it, or allow reading it.", file) from error


def read_head(file: str, count: int = 65536) -> str:
    """The start of a file, to recognise its format by."""
    content = read_bytes(file, count)
    return content.decode(_marked_encoding(content) or "utf-8", "replace")


def read_text(file: str, findings: list[Finding]) -> str:
    return decode_text(read_bytes(file), file, findings)


def read_lines(file: str, findings: list[Finding]) -> list[tuple[int, str]]:
    """The lines that hold something, stripped, with their numbers from 1."""
    lines = read_text(file, findings).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return [(number, stripped) for number, line in enumerate(lines, 1) if (stripped := line.strip().strip("\ufeff"))]


def decode_text(content: bytes, file: str, findings: list[Finding]) -> str:
    encoding = _marked_encoding(content)
    if (declared := _XML_DECLARATION.match(content)) and not declared[1].lower().startswith(b"utf"):
        with suppress(LookupError, UnicodeError):
            return content.decode(declared[1].decode())
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding:
            cause = f"starts as {encoding.upper().removesuffix('-SIG')} text, but byte {error.start:,} is not"
            raise InputError(cause, "Save it again as UTF-8.", file) from error
        text = _decode_legacy(content, file, findings)
    if "\0" in text:
        raise InputError("is not a text file, or is damaged", "Restore it, or export the labels again.", file)
    # DOS programs end a file with Ctrl-Z.
    return text.rstrip("\x1a")


def _marked_encoding(content: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    # Label files start with ASCII, which UTF-16 pads with zero bytes.
    zeros = [byte == 0 for byte in content[:4]]
    return "utf-16-le" if zeros == [False, True] * 2 else "utf-16-be" if zeros == [True, False] * 2 else None


def _decode_legacy(content: bytes, file: str, findings: list[Finding]) -> str:
    try:
        text = content.decode("cp1252")
    except UnicodeDecodeError as error:
        cause = f"is not UTF-8, UTF-16 or Windows-1252 text (see byte {error.start:,})"
        raise InputError(cause, "Save it again as UTF-8.", file) from error
    findings.append(Code.TEXT_ENCODING.at(file, "not UTF-8"))
    return text
