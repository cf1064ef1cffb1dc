import os
from collections.abc import Generator, Iterable, Sequence

from foveal.core.errors import InputError
from foveal.core.files import PathLike, as_path, require_unused
from foveal.core.instances import Instances
from foveal.inference.inputs import ImageLike
from foveal.inference.model import Model, load
from foveal.inference.prediction import Result, as_image_files, predict_media, writing_drawings, writing_labels
from foveal.inference.sources import find_media, with_frames
from foveal.labels.writing import require_writable


def predict(
    model: PathLike | Model,
    source: ImageLike | Iterable[ImageLike],
    *,
    score: float | None = None,
    classes: Sequence[str] = (),
    out: PathLike | None = None,
    to: str | None = None,
    tile: int | None = None,
    device: str | None = None,
) -> list[Instances]:
    """The objects in each image or frame of a file, a folder or a glob. The options are those of `foveal predict`.

    Without `out`, `source` may be anything that `Model.predict` takes.
    A video's pixels are not kept, so to draw on its frames use `Model.stream`.
    """
    if not isinstance(source, str | os.PathLike) and out is None and to is None:
        return list(load(model, device=device, tile=tile).stream(source, score=score, classes=classes))
    source = as_path(source, "a source whose results are written")
    results = predict_each(model, source, score=score, classes=classes, out=out, to=to, tile=tile, device=device)
    return [result.objects for result in results]


def predict_each(
    model: PathLike | Model,
    source: PathLike,
    *,
    score: float | None,
    classes: Sequence[str],
    out: PathLike | None,
    to: str | None,
    tile: int | None,
    device: str | None,
) -> Generator[Result, None, None]:
    """Each image's objects as they are found. `out` gets drawings and `predictions.jsonl`, or labels `to` a format."""
    media = with_frames(find_media(source), "Put them in its folder img1.")
    folder = None if out is None else as_path(out, "out")
    if to is not None:
        require_writable(str(to))
        if folder is None:
            raise InputError("--to has no folder to write to", "Name a new one with --out.")
    if folder is not None:
        require_unused(folder)
    loaded = load(model, device=device, tile=tile)
    results = predict_media(loaded, media if to is None else as_image_files(media), score, classes)
    if folder is None:
        return results
    if to is None:
        return writing_drawings(results, media, folder)
    return writing_labels(results, loaded.card, folder, to)
