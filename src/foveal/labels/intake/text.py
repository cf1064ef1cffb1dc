"""Label files as text, however they were saved."""

import math
import os
import re

from charset_normalizer import from_bytes
from charset_normalizer.utils import any_specified_encoding

from foveal.core.errors import InputError
from foveal.labels.findings import Code, Finding

MAX_FILE_BYTES = 4 * 10**9
# Any bytes decode as Windows-1252. Western text has its accents among plain letters, where other code pages give runs
# of them, or signs inside words.
_MOJIBAKE = re.compile(
    r"[^\0-\x7f\xa0]{3}|(?<![A-Za-z])[^\0-\x7f\xa0]{2}(?![A-Za-z])"
    r"|[¢-§©ª®±-³¹-¾”][A-Za-z]|\w[¡¿]|[¤¦¨¬¯¶\xb8ƒ\u02c6\u02dcÐÞðþ]"
)


def read_bytes(file: str, count: int = -1) -> bytes:
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 (sets have a file for each image, and a Path is slow)
            if os.fstat(stream.fileno()).st_size > MAX_FILE_BYTES:
                raise InputError("is over the limit of 4 GB for a label file", "Split it into several files.", file)
            return stream.read(count)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})", "Restore it, or allow reading it.", file) from error


def read_head(file: str, count: int = 65536) -> str:
    """The start of a file, to recognise its format by. Its ASCII is right in any encoding."""
    return read_bytes(file, count).replace(b"\0", b"").lstrip(b"\xff\xfe").decode("utf-8-sig", "replace")


def read_text(file: str, findings: list[Finding]) -> str:
    return decode_text(read_bytes(file), file, findings)


def read_lines(file: str, findings: list[Finding]) -> list[tuple[int, str]]:
    """The lines that hold something, stripped, with their numbers from 1."""
    lines = read_text(file, findings).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return [(number, stripped) for number, line in enumerate(lines, 1) if (stripped := line.strip().strip("\ufeff"))]


def decode_text(content: bytes, file: str, findings: list[Finding]) -> str:
    declared = any_specified_encoding(content, 100) if content.startswith(b"<?xml") else None
    encodings = [declared or "utf_8", "utf_8", "utf_16", "utf_32", "cp1252"]
    # Tables and lists of names are not the prose that the library ranks its readings by, so our order decides.
    readings = from_bytes(content, cp_isolation=encodings, threshold=math.inf, steps=1, chunk_size=16)
    best = min(readings, key=lambda reading: encodings.index(reading.encoding), default=None)
    text, legacy = str(best), best is not None and best.encoding == "cp1252"
    if best is None or (legacy and _MOJIBAKE.search(text)):
        raise InputError("is not UTF-8, UTF-16 or Western European text", "Save it again as UTF-8.", file)
    if "\0" in text:
        raise InputError("is not a text file, or is damaged", "Save it again as UTF-8, or restore it.", file)
    if legacy:
        findings.append(Code.TEXT_ENCODING.at(file, "not UTF-8"))
    return text
