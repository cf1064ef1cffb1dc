"""CSV files whose columns are told by a header, as programs write them and as spreadsheets save them again."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice

from foveal.core.errors import InputError, first_line
from foveal.labels.intake.documents import REPAIR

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
    lines = islice(io.StringIO(text, newline=""), above, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        header = next(reader)
        names = [_plain(name) for name in header]
        # A name that comes again is numbered, so that neither column hides the other.
        names = [f"{name}#{at}" if name in names[:at] else name for at, name in enumerate(names)]
        for cells in reader:
            line, stripped = above + reader.line_num, [cell.strip() for cell in cells]
            if any(stripped[len(names) :]):
                remedy = f"Put quotes around values that hold a {separator!r}."
                raise InputError(
                    f"has {len(cells)} fields, but the header has {len(names)}", remedy, file, f"line {line}"
                )
            if any(stripped) and cells != header and not (stripped[0].startswith("#") and not any(stripped[1:])):
                yield line, dict(zip(names, stripped + [""] * len(names), strict=False))
    except csv.Error as error:
        cause = f"is damaged ({first_line(error)})"
        raise InputError(cause, REPAIR, file, f"line {above + reader.line_num}") from error


def _plain(name: str) -> str:
    return re.sub(r"\(.*\)|\[.*\]|[^a-z0-9]", "", name.lower())
