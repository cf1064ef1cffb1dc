"""The manual cannot go stale: each page is followed from top to bottom, and all that it names must exist."""

import io
import re
import tomllib
from contextlib import redirect_stdout

import pytest
from msgspec import inspect

import foveal
from foveal.cli.main import _COMMANDS, main
from foveal.labels.findings import Code
from foveal.training.recipe import Recipe
from tests.manual.pages import PAGES, ROOT, TUTORIALS, anchors, blocks, links, spans, text_of
from tests.manual.reader import Reader
from tests.manual.stand_ins import StandIns

DOCS = ROOT / "docs"
FLAG = r"(?<![\w-])--[a-z][a-z0-9-]*"


def each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    return StandIns(tmp_path_factory.mktemp("stand-ins"))


@pytest.fixture(scope="module")
def flags():
    """Those of each command."""

    def of(command):
        with pytest.raises(SystemExit), redirect_stdout(io.StringIO()) as printed:
            main([command, "--help"])
        return set(re.findall(rf"^  (?:-h, )?({FLAG})", printed.getvalue(), re.MULTILINE))

    return {name: of(name) for name in _COMMANDS}


@each(page for page in PAGES if blocks(page) and page not in TUTORIALS)
def test_a_page_can_be_followed(page, stand_ins, tmp_path, monkeypatch):
    Reader(stand_ins, tmp_path, monkeypatch).follow(page)


@each(PAGES)
def test_links_lead_somewhere(page):
    assert not [
        (file, anchor) for file, anchor in links(page) if not file.exists() or (anchor and anchor not in anchors(file))
    ]


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(ROOT / "README.md")}


def test_the_python_reference_has_every_public_name():
    assert sorted(re.findall(r"^::: foveal\.(\w+)$", text_of(DOCS / "python.md"), re.MULTILINE)) == sorted(
        foveal.__all__
    )


@each(PAGES)
def test_the_flags_and_functions_in_sentences_exist(page, flags):
    for span in spans(page):
        if command := re.match(r"(?!foveal --)(?:foveal )?(\w+) .*--", span):
            known = flags.get(command[1])
            assert known or not span.startswith("foveal "), span
        else:
            known = set().union(*flags.values(), ["--version"]) if span.startswith("--") else None
        assert known is None or set(re.findall(FLAG, span)) <= known, span
        assert set(re.findall(r"^foveal\.(\w+)", span)) <= {*dir(foveal), "__all__"}, span


@each(PAGES)
def test_the_files_extras_and_targets_that_are_named_exist(page):
    text = text_of(page)
    files = re.findall(r"(?<![\w/])(?:benchmarks|examples|tests|src)/[\w/]+\.(?:py|sh)", text)
    missing = [file for file in files if not (ROOT / file).exists()]
    assert not missing
    extras = tomllib.loads(text_of(ROOT / "pyproject.toml"))["project"]["optional-dependencies"]
    assert {extra for named in re.findall(r"'\.\[([\w,]+)\]'", text) for extra in named.split(",")} <= set(extras)
    targets = re.findall(r"^(\w+):", text_of(ROOT / "Makefile"), re.MULTILINE)
    assert set(re.findall(r"(?:^|`)make (\w+)(?:`|$| +#)", text, re.MULTILINE)) <= set(targets)


def test_every_flag_is_in_the_manual(flags):
    assert set().union(*flags.values()) <= set(re.findall(FLAG, "".join(map(text_of, PAGES))))


def test_every_finding_is_listed():
    listed = re.findall(r"`([a-z-]+)`(?=[^|\n]*\| (?:note|warning) \|)", text_of(DOCS / "findings.md"))
    assert sorted(listed) == sorted(code.name.lower().replace("_", "-") for code in Code)


def test_every_field_of_a_recipe_is_explained():
    def fields(kind):
        for field in getattr(kind, "fields", ()):
            yield field.encode_name
            yield from fields(field.type)
        for part in getattr(kind, "types", [kind.item_type] if hasattr(kind, "item_type") else []):
            yield from fields(part)

    pages = ("recipes.md", "masks.md", "learned-tracking.md")
    explained = {word for page in pages for span in spans(DOCS / page) for word in re.findall(r"\w+", span)}
    assert set(fields(inspect.type_info(Recipe))) <= explained


def test_the_architecture_has_the_layers_that_are_enforced():
    contract, *_ = tomllib.loads(text_of(ROOT / "pyproject.toml"))["tool"]["importlinter"]["contracts"]
    rows = re.findall(r"^\| ((?:`\w+/`(?:, )?)+) \|", text_of(DOCS / "architecture.md"), re.MULTILINE)
    layers = [re.findall(r"\w+", row) for row in rows]
    assert layers == [re.findall(r"\w+", layer) for layer in contract["layers"]]
    packages = {file.parent.name for file in ROOT.glob("src/foveal/*/__init__.py")}
    assert {name for layer in layers for name in layer} == packages


@pytest.mark.parametrize("example", sorted(file.name for file in ROOT.glob("examples/*.py")))
def test_an_example_is_run_by_a_test(example):
    assert any(f'"{example}"' in text_of(test) for test in ROOT.glob("tests/**/test_*.py"))
