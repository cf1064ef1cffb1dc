"""The rows of the result, as Markdown."""

import statistics
import sys
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    foveal: str
    peer: str
    peer_figure: str
    ratio: str
    target: str


HEAD = Row("Same work", "Foveal", "Peer", "Its figure", "Foveal's lead", "Target")


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def with_spread(values):
    """The median, and the least and the greatest."""
    return f"{figure(statistics.median(values))} ({figure(min(values))} to {figure(max(values))})"


def markdown(head, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def progress(text):
    print(text, file=sys.stderr, flush=True)
