"""The manual's pages, and the code, links and headings in them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md")), *TUTORIALS]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    """The language and the text of each."""
    return _FENCED.findall(text_of(page))


def commands(block):
    """The words of each command in a block of shell."""
    lines = re.split(r"\n|&&", block.replace("\\\n", " "))
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def prose(page):
    return _FENCED.sub("", text_of(page))


def spans(page):
    """The code that stands in sentences and tables."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def links(page):
    """The file and the anchor of each link within the project."""
    targets = (target.partition("#") for target in re.findall(r"\]\((?!https://)([^)]+)\)", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
