"""CSV files whose columns are told by a header, as programs write them and as spreadsheets save them again."""

import io
import re
from collections.abc import Callable, Iterator
from itertools import islice

from foveal.core.errors import InputError
from foveal.labels.intake.rows import csv_rows

_LINES_ABOVE_HEADER = 20
Row = dict[str, str]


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
