"""`foveal.predict`."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from foveal.api.model import Model, load
from foveal.core.errors import InputError
from foveal.core.files import require_unused, write_atomically
from foveal.core.images import encode_image, is_image_file, is_junk
from foveal.core.instances import Instances
from foveal.core.messages import counted, note, progress_of, warn
from foveal.data.findings import announce
from foveal.data.predictions import FoundImage
from foveal.data.writing import require_writable, write_predictions


def predict(
    model: str | os.PathLike[str] | Model,
    source: str | os.PathLike[str],
    *,
    score: float | None = None,
    classes: Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
    to: str | None = None,
    device: str | None = None,
) -> list[Instances]:
    """The objects in an image, a folder or a glob. The options are those of `foveal predict`."""
    return list(predict_each(model, source, score=score, classes=classes, out=out, to=to, device=device))


def predict_each(
    model: str | os.PathLike[str] | Model,
    source: str | os.PathLike[str],
    *,
    score: float | None,
    classes: Sequence[str],
    out: str | os.PathLike[str] | None,
    to: str | None = None,
    device: str | None,
) -> Iterator[Instances]:
    """Each image's objects as they are found. `out` gets the drawn pictures and `predictions.jsonl`, or labels `to`."""
    files = find_images(source)
    folder = None if out is None else Path(out).expanduser()
    if to is not None:
        require_writable(to)
        if folder is None:
            raise InputError("--to has no folder to write to", "Name a new one with --out.")
    if folder is not None:
        require_unused(folder)
    loaded = model if isinstance(model, Model) else load(model, device=device)
    root = Path(os.path.commonpath([file.absolute().parent for file in files]))
    failures: list[InputError] = []

    def skip(error: InputError) -> None:
        failures.append(error)
        if len(failures) == len(files):
            raise error
        warn(f"Skipped {error.file}: {error.cause}.")

    labelled: list[Instances] = []
    lines, pictures, full = [], set(), 0
    for objects in loaded.stream(progress_of(files, "Predicting"), score=score, classes=classes, on_error=skip):
        assert objects.frame is not None
        assert isinstance(objects.frame.source, Path)
        full += score is None and len(objects) >= loaded.max_objects
        if to is not None:
            labelled.append(objects)
        elif folder is not None:
            picture = (folder / objects.frame.source.absolute().relative_to(root)).with_suffix(".jpg")
            while str(picture).casefold() in pictures:
                picture = picture.with_stem(f"{picture.stem}_")
            pictures.add(str(picture).casefold())
            write_atomically(picture, encode_image(objects.draw()))
            lines.append(msgspec.json.encode(FoundImage.of(objects)) + b"\n")
        yield objects
    if full:
        warn(f"{counted(full, 'image')} reached the most objects that the model reports, {loaded.max_objects}.")
    if folder is not None and to is not None:
        announce(write_predictions(labelled, loaded.card.classes, folder, to))
        note(f"Wrote {counted(len(labelled), 'image')} with {to} labels to {folder}.")
    elif folder is not None:
        write_atomically(folder / "predictions.jsonl", b"".join(lines))
        note(f"Wrote {counted(len(lines), 'picture')} and predictions.jsonl to {folder}.")


def find_images(source: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or the images below a folder or matching a glob, sorted."""
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [file for file in path.rglob("*") if not any(map(is_junk, file.relative_to(path).parts))]
    else:
        found = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207 (it may be absolute)
    if images := sorted(file for file in found if is_image_file(file) and file.is_file()):
        return images
    cause = (
        "holds no images" if path.is_dir() else "matches no images" if glob.has_magic(str(path)) else "does not exist"
    )
    raise InputError(cause, "Name an image, a folder of images or a glob such as 'photos/*.jpg'.", path)
