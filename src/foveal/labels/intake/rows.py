"""Tables of numbers, as YOLO and MOT write them and as spreadsheets save them again."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence

from foveal.core.errors import InputError, first_line
from foveal.labels.findings import Code, Finding
from foveal.labels.intake.documents import REPAIR
from foveal.labels.intake.numbers import MAYBE_THOUSANDS, is_number
from foveal.labels.intake.text import read_lines

_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")


def read_rows(file: str, separator: str, header: Sequence[str], findings: list[Finding]) -> list[tuple[int, list[str]]]:
    """Each row's line number and fields, with decimal points.

    `separator` is the format's own. A header row is passed over if it fits `header`, a pattern for each leading column.
    """
    lines = [(line, text) for line, text in read_lines(file, findings) if not text.startswith(("#", "sep="))]
    rows, commas = [], []
    for index, fields in split_rows([text for _, text in lines], file):
        line = lines[index][0]
        if "," in "".join(fields):
            commas += [(line, field) for field in fields if _DECIMAL_COMMA.fullmatch(field)]
            fields = [field.replace(",", ".") if _DECIMAL_COMMA.fullmatch(field) else field for field in fields]
        rows.append((line, fields))
    if commas and all(MAYBE_THOUSANDS.fullmatch(field) for _, field in commas):
        cause = f"the comma in {commas[0][1]!r} may mark decimals or thousands"
        raise InputError(cause, "Save the numbers with a decimal point only.", file, f"line {commas[0][0]}")
    if commas or (separator == " " and any("," in text or ";" in text for _, text in lines)):
        form = "decimal commas" if commas else "commas or semicolons between the fields"
        findings.append(Code.ROWS_REINTERPRETED.at(file, form))
    if rows and len(names := rows[0][1]) >= len(header) and not any(map(is_number, names)):
        line = rows.pop(0)[0]
        for pattern, name in zip(header, names, strict=False):
            if not re.fullmatch(pattern, re.sub("[^a-z0-9]", "", name.lower())):
                cause = f"the header has {name[:40]!r} where the format has {pattern.partition('|')[0]!r}"
                raise InputError(cause, "Put the columns in the format's order, with no header.", file, f"line {line}")
        findings.append(Code.ROWS_REINTERPRETED.at(file, f"line {line} is a header"))
    return rows


def first_rows(head: str) -> list[list[str]]:
    """From the start of a file, to recognise its format by."""
    rows = (row for line in head.strip().splitlines()[:3] for row in split_rows([line.strip()], ""))
    return [[field.replace(",", ".") for field in fields] for _, fields in rows]


def split_rows(lines: list[str], file: str) -> Iterator[tuple[int, list[str]]]:
    """The index and fields of each line that has any. One delimiter parts them all: semicolons, commas or blanks."""
    # A spreadsheet that took the whole line for one cell pads it with delimiters, or quotes it.
    lines = [line.rstrip(",; \t") for line in lines]
    lines = [line[1:-1] if line.startswith('"') and line.find('"', 1) == len(line) - 1 else line for line in lines]
    sample = max(lines[:20], key=lambda line: len(re.findall(r"\d+", line)), default="")
    words = sample.replace('"', "").split()
    commas_mark_decimals = len(words) > 1 and all(_DECIMAL_COMMA.fullmatch(word) for word in words if "," in word)
    delimiter = ";" if ";" in sample else "," if "," in sample and not commas_mark_decimals else " "
    if delimiter == " ":
        lines = [" ".join(line.split()) for line in lines]
    for index, (last_line, fields) in enumerate(csv_rows(lines, delimiter, file)):
        if last_line > index + 1:
            raise InputError(f"a quote is not closed in {lines[index][:60]!r}", REPAIR, file)
        while fields and not fields[-1]:
            fields.pop()
        if fields:
            yield index, fields


def csv_rows(lines: Iterable[str], delimiter: str, file: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's last line, counted from 1, and its stripped cells."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, list(map(str.strip, cells))
    except csv.Error as error:
        raise InputError(f"is damaged ({first_line(error)})", REPAIR, file, f"row {reader.line_num}") from error
