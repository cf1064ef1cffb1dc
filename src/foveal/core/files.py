"""Writes that either happen whole or not at all."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from foveal.core.errors import FovealError, InputError

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"


def as_path(given: object, role: str) -> Path:
    """With `~` expanded. Programs may pass anything."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{role} cannot be of the type {type(given).__name__}", "Give a path.")
    return Path(given).expanduser()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explain the operating system's refusals while `path` is written."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "Free some space and try again; what was saved before is intact."
            raise FovealError("the disk is full", remedy, path) from error
        raise InputError(f"cannot be written ({error.strerror})", "Choose another place to write to.", path) from error


def write_atomically(path: Path, content: bytes | str, *, durable: bool = False) -> None:
    """Replace `path` in one step, making its folder if need be. A durable write also outlasts a power cut."""
    # Not from `tempfile`, whose files only their owner can read.
    partial = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()


def require_unused(folder: Path) -> None:
    """Refuse an output folder that already holds something."""
    with writing(folder):
        is_used = folder.is_file() or (folder.is_dir() and any(folder.iterdir()))
    if is_used:
        raise InputError("already holds files, which Foveal never overwrites", "Name a new or empty folder.", folder)
