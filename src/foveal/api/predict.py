import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress

from foveal.core.errors import InputError
from foveal.core.files import PathLike, as_path, require_unused
from foveal.core.instances import Instances
from foveal.inference.inputs import ImageLike
from foveal.inference.model import Model, load
from foveal.inference.prediction import Result, as_image_files, predict_media, writing_drawings, writing_labels
from foveal.inference.selection import chosen_classes, require_score
from foveal.inference.sources import Media, find_media, live_source, with_frames
from foveal.inference.table import CountsTable
from foveal.labels.writing import require_writable
from foveal.media.live.addresses import is_live
from foveal.media.live.folder import live_folder
from foveal.training.options import parse_time


def predict(
    model: PathLike | Model,
    source: ImageLike | Iterable[ImageLike] | int,
    *,
    score: float | None = None,
    classes: Sequence[str] = (),
    out: PathLike | None = None,
    to: str | None = None,
    csv: PathLike | None = None,
    time: str | float | None = None,
    tile: int | None = None,
    bgr: bool = False,
    device: str | None = None,
) -> list[Instances]:
    """The objects in each image or frame of a file, a folder or a glob. The options are those of `foveal predict`.

    Where nothing is written, `source` may be anything that `Model.predict` takes, and `bgr` is for its arrays.
    A video's pixels are not kept, so to draw on its frames, or to follow a camera for long, use `Model.stream`.
    """
    if not (isinstance(source, str | os.PathLike) or is_live(source)) and (out, to, csv, time) == (None,) * 4:
        return list(load(model, device=device, tile=tile).stream(source, score=score, classes=classes, bgr=bgr))
    results = predict_each(
        model, source, score=score, classes=classes, out=out, to=to, csv=csv, time=time, tile=tile, device=device
    )
    found: list[Instances] = []
    with closing(results), until_stopped(source):
        found.extend(result.objects for result in results)
    return found


def predict_each(
    model: PathLike | Model,
    source: object,
    *,
    score: float | None,
    classes: Sequence[str],
    out: PathLike | None,
    to: str | None,
    csv: PathLike | None,
    time: str | float | None,
    tile: int | None,
    device: str | None,
) -> Generator[Result, None, None]:
    """Each image's objects as they are found. `out` gets drawings and `predictions.jsonl`, or labels `to` a format."""
    if live := live_source(source, parse_time(time)):
        media = Media([], [live])
    else:
        media = with_frames(
            find_media(as_path(source, "a source whose results are written")), "Put them in its folder img1."
        )
    folder = None if out is None else as_path(out, "out")
    if to is not None:
        require_writable(str(to))
        if folder is None:
            raise InputError("--to has no folder to write to", "Name a new one with --out.")
        if live:
            raise InputError("--to needs image or video files", "Record the stream first.")
    if folder is not None and not live:
        require_unused(folder)
    require_score(score)
    loaded = load(model, device=device, tile=tile)
    card, kept = loaded.card, chosen_classes(loaded.card.classes, classes)
    table = csv and CountsTable(as_path(csv, "csv"), card.classes, kept, card.architecture.masks, live=bool(live))
    with ExitStack() as stack:
        if live and folder:
            stack.enter_context(live_folder(folder, live, "predict", card.classes))
        elif live:
            live.open()
        results = stack.enter_context(
            closing(predict_media(loaded, as_image_files(media) if to else media, score, classes))
        )
        if folder:
            written = writing_labels(results, card, folder, to) if to else writing_drawings(results, media, folder)
            results = stack.enter_context(closing(written))
        if table:
            # It may lie in the labels' folder, which has to be empty until they are written.
            results = table.filled_by(list(results) if to else results)
        yield from results


def until_stopped(source: object) -> AbstractContextManager[None]:
    """An interruption is a live source's usual end."""
    return suppress(KeyboardInterrupt) if is_live(source) else nullcontext()
