"""MkDocs hooks. A file of the repository that the manual links to becomes a page, so each link works in both places."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from pygments.formatters import HtmlFormatter

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
OUTSIDE = "repository/"
_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = [_source_of(file) for file in files.documentation_pages()]
    for page in pages:
        for link in _LINK.findall(_markdown_of(page)):
            target = (page.parent / link).resolve()
            if target.is_file() and not target.is_relative_to(DOCS) and target not in pages:
                pages.append(target)
                files.append(File.generated(config, _address_of(target), content=_markdown_of(target)))
    files.append(File.generated(config, "site/code.css", content=HtmlFormatter().get_style_defs(".highlight")))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    source, folder = _source_of(page.file), posixpath.dirname(page.file.src_uri) or "."

    def relink(link: re.Match[str]) -> str:
        target = (source.parent / link[0]).resolve()
        return posixpath.relpath(_address_of(target), folder) if target.is_file() else link[0]

    return _LINK.sub(relink, markdown)


def _source_of(file: File) -> Path:
    return ROOT / file.src_uri.removeprefix(OUTSIDE) if file.src_uri.startswith(OUTSIDE) else DOCS / file.src_uri


def _address_of(source: Path) -> str:
    if source.is_relative_to(DOCS):
        return source.relative_to(DOCS).as_posix()
    return f"{OUTSIDE}{source.relative_to(ROOT).as_posix().removesuffix('.md')}.md"


def _markdown_of(source: Path) -> str:
    text = source.read_text(encoding="utf-8")
    if source.suffix == ".md":
        return text
    return f"# `{source.relative_to(ROOT).as_posix()}`\n\n````{source.suffix[1:]}\n{text}````\n"
