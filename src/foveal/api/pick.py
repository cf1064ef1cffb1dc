"""The next images to label."""

import os
from collections.abc import Sequence
from numbers import Integral

from foveal.core.errors import InputError
from foveal.core.files import PathLike, as_path
from foveal.inference.model import Model, load
from foveal.labelling.new_set import LabelledSet, NewSet
from foveal.labelling.photos import find_photos
from foveal.labelling.picking.embedding import Embedder
from foveal.labelling.picking.running import images_of_run, pick_images
from foveal.models.devices import choose_device


def pick(
    model: PathLike | Model,
    images: PathLike,
    *,
    count: int,
    out: PathLike,
    exclude: PathLike | Sequence[PathLike] = (),
    to: str = "coco",
    device: str | None = None,
) -> LabelledSet:
    """Choose `count` images by doubt and diversity, and write them pre-labelled. The options are `foveal pick`'s."""
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"--count cannot be {count!r}", "Give a whole number from 1.")
    folder, photos = NewSet(as_path(out, "out"), to), find_photos(as_path(images, "images"))
    sources = [exclude] if isinstance(exclude, str | os.PathLike) else exclude
    excluded = [find_photos(as_path(source, "exclude"), with_copies=True) for source in sources]
    loaded = load(model, device=device)
    labelled = images_of_run(None if isinstance(model, Model) else as_path(model, "a model"))
    labelled += [own.root / name for own in excluded for name in own.names]
    embed = Embedder(choose_device(device))
    with folder.opened():
        return pick_images(loaded, photos, labelled, count, embed, folder)
