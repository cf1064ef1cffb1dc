"""The `foveal` command. The API is imported only when a command runs, so that `--help` is instant."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import foveal
from foveal.cli import (
    check,
    compare,
    convert,
    demo,
    discover,
    doctor,
    eval,
    export,
    label,
    models,
    pick,
    predict,
    report,
    score,
    serve,
    track,
    train,
)
from foveal.core.errors import FovealError, InputError, suggest
from foveal.core.messages import printable

_COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        demo,
        check,
        convert,
        train,
        report,
        eval,
        compare,
        score,
        predict,
        track,
        label,
        pick,
        discover,
        export,
        serve,
        models,
        doctor,
    )
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message, f"See `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        print(foveal.__version__)
        parser.exit()


def _refuse(argument: str, command: argparse.ArgumentParser) -> NoReturn:
    if not argument.startswith("-"):
        command.error(f"{argument!r} is one argument too many (a glob needs quotes)")
    flag = argument.partition("=")[0]
    raise InputError(f"{command.prog} has no option {flag}", suggest(flag, command._option_string_actions))


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Redirected on Windows, it has no code for most names.
    parser = _Parser(
        prog="foveal", description="Train, score and use detectors, segmenters and trackers on your own data."
    )
    parser.add_argument("--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="show the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print only JSON on standard output")
    try:
        options, unknown = parser.parse_known_args(arguments or sys.argv[1:] or ["--help"])
        name = vars(options).pop("command")
        if unknown:
            _refuse(unknown[0], commands.choices[name])
        _COMMANDS[name].run(options)
    except FovealError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("error: interrupted.", file=sys.stderr)
        return 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
