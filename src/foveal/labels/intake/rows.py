"""Rows of numbers and tables with a header, as programs write them and as spreadsheets save them again."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from foveal.core.errors import InputError, first_line
from foveal.labels.findings import Code, Finding
from foveal.labels.intake.documents import REPAIR
from foveal.labels.intake.numbers import MAYBE_THOUSANDS, is_number
from foveal.labels.intake.text import read_lines

_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_LINES_ABOVE_HEADER = 20
Row = dict[str, str]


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


def table_rows(text: str, file: str, is_header: Callable[[list[str]], object]) -> Iterator[tuple[int, Row]]:
    """Each row's line number and cells, by column names in lower case with only their letters and digits.

    The header is the first line that `is_header` accepts, parted by any usual separator. With none there are no rows.
    """
    for above, line in enumerate(islice(io.StringIO(text, newline=""), _LINES_ABOVE_HEADER)):
        for separator in ",;\t|":
            if is_header([_plain(name) for name in line.split(separator)]):
                return _rows(text, file, above, separator)
    return iter(())


def _rows(text: str, file: str, above: int, separator: str) -> Iterator[tuple[int, Row]]:
    rows = csv_rows(islice(io.StringIO(text, newline=""), above, None), separator, file)
    _, header = next(rows)
    names = [_plain(name) for name in header]
    # A name that comes again is numbered, so that neither column hides the other.
    names = [f"{name}#{at}" if name in names[:at] else name for at, name in enumerate(names)]
    for line, cells in rows:
        if any(cells[len(names) :]):
            cause = f"has {len(cells)} fields, but the header has {len(names)}"
            remedy = f"Put quotes around values that hold a {separator!r}."
            raise InputError(cause, remedy, file, f"line {above + line}")
        if any(cells) and cells != header and not (cells[0].startswith("#") and not any(cells[1:])):
            yield above + line, dict(zip(names, cells + [""] * len(names), strict=False))


def _plain(name: str) -> str:
    return re.sub(r"\(.*\)|\[.*\]|[^a-z0-9]", "", name.lower())
