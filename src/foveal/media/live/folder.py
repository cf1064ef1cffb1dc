"""The folder of a live source's results, to which the same command adds when it is started again."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from foveal.core.classes import ClassMap
from foveal.core.errors import InputError
from foveal.core.files import require_unused, write_atomically, writing
from foveal.core.versions import decode_versioned
from foveal.media.live.source import LiveSource

_RECORD, _LOCK, _FORMAT = "stream.json", ".lock", 1
_REMEDY = "Name a new or empty folder."


class _Record(msgspec.Struct):
    format: int
    command: str
    source: str
    classes: dict[int, str]


@contextmanager
def live_folder(folder: Path, source: LiveSource, command: str, classes: ClassMap) -> Iterator[None]:
    """Connects the source, holds the folder for it, and names it apart from the earlier starts."""
    record = _Record(_FORMAT, command, source.address.shown, dict(zip(classes.ids, classes.names, strict=True)))
    file = folder / _RECORD
    if not file.is_file():
        require_unused(folder)
    elif decode_versioned(file.read_bytes(), _Record, _FORMAT, file, _REMEDY) != record:
        raise InputError("holds the results of another command, source or choice of classes", _REMEDY, folder)
    source.open()
    write_atomically(file, msgspec.json.format(msgspec.json.encode(record)) + b"\n", durable=True)
    with ExitStack() as stack:
        with writing(folder):
            try:
                stack.enter_context(FileLock(folder / _LOCK, timeout=0, preserve_lock_file=True))
            except Timeout:
                raise InputError("is in use by another process", "Stop that, or name another folder.", folder) from None
        taken = {path.stem for path in folder.iterdir()}
        names = (f"{source.address.name}-{number}" if number > 1 else source.address.name for number in count(1))
        source.name = next(name for name in names if name not in taken)
        yield
