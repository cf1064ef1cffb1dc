"""Follows a page from top to bottom, as its reader would."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import torch
from torch.distributed.run import get_args_parser

from foveal.cli.main import _COMMANDS, main
from tests.deploy.tracing import trace_once
from tests.manual.pages import ROOT, blocks, commands
from tests.manual.stand_ins import NAMES, cut_down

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


class Reader:
    """Works in an empty folder, with every run cut down."""

    def __init__(self, stand_ins, folder, patch):
        self.stand_ins, self.patch = stand_ins, patch
        patch.chdir(folder)
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        cut_down(patch, stand_ins)

    def follow(self, page):
        """Gives the variables that its Python has set."""
        trace_once(self.patch, page)
        torch.manual_seed(0)
        variables = {}
        for language, block in blocks(page):
            if language == "python":
                self.provide(block)
                exec(compile(block, f"a block of {page.name}", "exec"), variables)
            elif language == "yaml":  # Its first line names it, for a later command.
                Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
            elif language == "json":
                json.loads(block)
            elif language != "text":  # That is a command's output.
                for words in commands(block):
                    self.type(words)
        return variables

    def provide(self, code):
        """The files that the code reads and no earlier step has made."""
        for name in NAMES:
            is_read = re.search(rf"""(?<!--out)(?<!out=)[ '"]{re.escape(name)}(?![\w.-]| =)""", code)
            if is_read and not Path(name).exists():
                self.stand_ins.copy(name, Path(name))

    def type(self, words):
        if any(re.match(pattern, " ".join(words)) for pattern in NOT_RUN):
            _only_parse(words)
            return
        self.provide(" ".join(words))
        if words[0] == "foveal":
            assert main(words[1:]) == 0, shlex.join(words)
        else:
            assert words[0] == "python", f"{shlex.join(words)} can neither be run, nor is it in NOT_RUN"
            self.patch.setattr(sys, "argv", words[1:])
            runpy.run_path(str(ROOT / words[1]), run_name="__main__")
        assert "--out" not in words or Path(words[words.index("--out") + 1]).exists()


def _only_parse(words):
    if "torchrun" in words:
        launch = get_args_parser().parse_args(words[words.index("torchrun") + 1 :])
        assert launch.module
        words = [launch.training_script, *launch.training_script_args]
    if words[0] == "foveal":
        with pytest.MonkeyPatch.context() as patch:
            for module in _COMMANDS.values():
                patch.setattr(module, "run", lambda options: None)
            assert main(words[1:]) == 0, shlex.join(words)
