"""Tables of numbers, as YOLO and MOT write them and as spreadsheets save them again."""

import csv
import re
from collections.abc import Sequence
from math import isfinite

from foveal.core.errors import InputError
from foveal.labels.findings import Code, Finding
from foveal.labels.intake.documents import REPAIR
from foveal.labels.intake.text import read_lines

_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


def read_rows(file: str, separator: str, header: Sequence[str], findings: list[Finding]) -> list[tuple[int, list[str]]]:
    """Each row's line number and fields, with decimal points.

    `separator` is the format's own. A header row is passed over if it fits `header`, a pattern for each leading column.
    """
    rows, commas, other_separators = [], [], False
    for line, text in read_lines(file, findings):
        if text.startswith(("#", "sep=")) or not (fields := split_fields(text)):
            continue
        other_separators |= separator == " " and ("," in text or ";" in text)
        if "," in text and "," in "".join(fields):
            commas += [(line, field) for field in fields if _DECIMAL_COMMA.fullmatch(field)]
            fields = [field.replace(",", ".") if _DECIMAL_COMMA.fullmatch(field) else field for field in fields]
        rows.append((line, fields))
    if commas and all(_MAYBE_THOUSANDS.fullmatch(field) for _, field in commas):
        cause = f"the comma in {commas[0][1]!r} may mark decimals or thousands"
        raise InputError(cause, "Save the numbers with a decimal point only.", file, f"line {commas[0][0]}")
    if commas or other_separators:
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


def split_fields(text: str) -> list[str]:
    """Parted by semicolons, commas or blanks, whichever this line uses."""
    blanks = text.split()
    if ";" in text:
        separator = ";"
    elif "," in text and (len(blanks) < 2 or not all(_DECIMAL_COMMA.fullmatch(f) for f in blanks if "," in f)):
        separator = "\t" if "\t" in text and '"' in text else ","
    elif '"' in text:
        separator = "\t" if "\t" in text else " "
    else:
        return blanks
    try:
        fields = next(csv.reader([text], delimiter=separator, skipinitialspace=True)) if '"' in text else None
    except csv.Error:
        fields = None
    fields = fields or text.split(separator)
    if len(blanks) > 1:
        fields = [field.strip() for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    # A spreadsheet that took the whole line for one cell quotes it, or pads it with separators.
    return split_fields(fields[0]) if len(fields) == 1 and len(fields[0]) < len(text) else fields


def is_number(field: str) -> bool:
    try:
        return isfinite(float(field))
    except ValueError:
        return False


def numbers(fields: Sequence[str], file: str, line: int, *, finite: bool = True) -> list[float]:
    try:
        values = list(map(float, fields))
        if (total := sum(map(abs, values))) < 1e15 or not (finite or isfinite(total)):
            return values
    except ValueError:
        pass
    wrong = next((field for field in fields if not is_number(field)), max(fields, key=len))
    cause = f"{wrong[:40]!r} is not a usable number" if wrong else "a field is empty"
    raise InputError(cause, REPAIR, file, f"line {line}")
