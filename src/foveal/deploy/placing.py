"""Where an export goes. It is made out of sight, and takes its name only once it has passed the parity check."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

from foveal.core.errors import InputError
from foveal.core.files import PARTIAL_SUFFIX, require_unused, writing
from foveal.core.model_files import EXPORT_STEM
from foveal.inference.exports.runtime import Runtime
from foveal.inference.exports.runtimes import RUNTIMES

_MODEL_SUFFIXES = (".safetensors", ".bin", ".pt", *(runtime.suffix for runtime in RUNTIMES))


def destination(out: Path, runtime: type[Runtime]) -> Path:
    """The export's main file: `out` if it has the format's suffix, or else a file in that folder."""
    if out.suffix.lower() != runtime.suffix:
        if out.suffix.lower() in _MODEL_SUFFIXES:
            remedy = f"End it in {runtime.suffix}, or name a folder."
            raise InputError(f"is no name for an export to {runtime.title}", remedy, out)
        require_unused(out)
        out = out / f"{EXPORT_STEM}{runtime.suffix}"
    for file in runtime.files(out):
        if file.exists():
            raise InputError("already exists, and Foveal never overwrites a model", "Name another, or delete it.", file)
    return out


@contextmanager
def staged(path: Path, runtime: type[Runtime]) -> Iterator[Path]:
    """Where to write the export that is to be `path`. After an error nothing is left, not even new folders."""
    new_folders = list(takewhile(lambda folder: not folder.exists(), path.parents))
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            scratch = TemporaryDirectory(PARTIAL_SUFFIX, ".", path.parent)
        with scratch as folder:
            draft = Path(folder) / f"{EXPORT_STEM}{runtime.suffix}"
            yield draft
            with writing(path):
                for made, file in zip(runtime.files(draft), runtime.files(path), strict=True):
                    made.replace(file)
    finally:
        for new in new_folders:
            with suppress(OSError):
                new.rmdir()
