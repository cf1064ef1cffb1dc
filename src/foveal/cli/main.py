"""The `foveal` command. Modules here import the API only when they run, so that `--help` is instant."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from foveal.core.errors import FovealError, InputError
from foveal.core.messages import printable

_COMMANDS = ()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message, f"See `{self.prog} --help`.")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="foveal", description="Train, score and use object detectors on your own data.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print only JSON on standard output")
        command.set_defaults(run=module.run)
    try:
        options = parser.parse_args(arguments)
        options.run(options)
    except FovealError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
