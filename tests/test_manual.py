"""The manual cannot go stale: each page is followed from top to bottom, and all that it names must exist."""

import io
import json
import re
import runpy
import shlex
import sys
import tomllib
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import torch
from msgspec import inspect
from torch.distributed.run import get_args_parser

import foveal
from foveal.cli.main import _COMMANDS, main
from foveal.labels.findings import Code
from foveal.training.recipe import Recipe
from tests.deploy.tracing import trace_once
from tests.manual.pages import PAGES, ROOT, anchors, blocks, commands, links, spans, text_of
from tests.manual.stand_ins import NAMES, StandIns, cut_down

# Any other command is run. Of these, Foveal's and torchrun's arguments are still parsed.
NOT_RUN = {
    r"git clone |pip install |python3 -m venv |\. \.venv/|make ": "it downloads or installs",
    r"ruff |mypy$|lint-imports$|pytest": "it is what runs this test",
    r"foveal train .*--devices ": "it wants several GPUs; tests/engine/test_distributed.py has two ranks on a CPU",
    r"(srun )?torchrun |head=\$\(scontrol ": "it needs a cluster",
    r"foveal serve |curl |export |docker ": "a server runs until it is stopped; tests/serving starts its own",
    r"foveal (track|predict) \w+ (rtsp://|0 )": "it needs a camera; tests/tracking/test_live.py serves its own",
    r"(python )?benchmarks/": "it takes minutes, on real data",
}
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


def provide(stand_ins, code):
    """The files that the code reads and no earlier step has made."""
    for name in NAMES:
        is_read = re.search(rf"""(?<!--out)(?<!out=)[ '"]{re.escape(name)}(?![\w.-]| =)""", code)
        if is_read and not Path(name).exists():
            stand_ins.copy(name, Path(name))


def run(words, monkeypatch):
    if words[0] == "foveal":
        assert main(words[1:]) == 0, shlex.join(words)
    else:
        assert words[0] == "python", f"{shlex.join(words)} can neither be run, nor is it in NOT_RUN"
        monkeypatch.setattr(sys, "argv", words[1:])
        runpy.run_path(str(ROOT / words[1]), run_name="__main__")
    if "--out" in words:
        assert Path(words[words.index("--out") + 1]).exists()


def only_parse(words):
    if "torchrun" in words:
        launch = get_args_parser().parse_args(words[words.index("torchrun") + 1 :])
        assert launch.module
        words = [launch.training_script, *launch.training_script_args]
    if words[0] == "foveal":
        with pytest.MonkeyPatch.context() as patch:
            for module in _COMMANDS.values():
                patch.setattr(module, "run", lambda options: None)
            assert main(words[1:]) == 0, shlex.join(words)


@each(filter(blocks, PAGES))
def test_a_page_can_be_followed(page, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cut_down(monkeypatch, stand_ins)
    trace_once(monkeypatch, page)
    torch.manual_seed(0)
    variables = {}
    for language, block in blocks(page):
        if language == "python":
            provide(stand_ins, block)
            exec(compile(block, f"a block of {page.name}", "exec"), variables)
        elif language == "yaml":  # Its first line names it, for a later command.
            Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
        elif language == "json":
            json.loads(block)
        elif language != "text":  # That is a command's output.
            for words in commands(block):
                if any(re.match(pattern, " ".join(words)) for pattern in NOT_RUN):
                    only_parse(words)
                else:
                    provide(stand_ins, " ".join(words))
                    run(words, monkeypatch)


@each(PAGES)
def test_links_lead_somewhere(page):
    assert not [
        (file, anchor) for file, anchor in links(page) if not file.exists() or (anchor and anchor not in anchors(file))
    ]


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(ROOT / "README.md")}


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
    assert set(re.findall(r"'\.\[(\w+)\]'", text)) <= set(extras)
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
