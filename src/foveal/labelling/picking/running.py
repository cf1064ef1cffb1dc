"""From a model and a pool of images to the few that are to be labelled next."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.core.messages import counted, note, progress_of, quietly, warn
from foveal.engine.folder import RunFolder
from foveal.geometry.arrays import Floats, Ints, Pixels, Size
from foveal.inference.model import Model
from foveal.labelling.new_set import LabelledSet, NewSet
from foveal.labelling.photos import Photos
from foveal.labelling.picking.choice import doubt_of, doubtful_from, herd
from foveal.labelling.picking.embedding import Embedder
from foveal.labelling.picking.repeats import Repeats
from foveal.labelling.sheets import spread
from foveal.labels.dataset import Dataset
from foveal.labels.model_labelled import is_from_names
from foveal.labels.writing import split_of_predictions
from foveal.media.images import read_image
from foveal.training.config import read_config
from foveal.training.data import read_training_data

_MOST_LABELLED_EMBEDDED = 500
_LEAST_GAP, _GAP_SHARE = 2, 1 / 3
"""Between two frames of a clip: in files, and as a share of the spacing that even picks would have."""


class _Seen(NamedTuple):
    image: int
    size: Size
    embedding: Floats
    doubt: float
    objects: Instances


def images_of_run(model: Path | None) -> list[Path]:
    """Those of every split of the data that the model was trained on, if it lies in its run and they are in place."""
    run = model and RunFolder(model if model.is_dir() else model.parent)
    remedy = "Name them with --exclude if they are among these."
    if not (run and run.config.is_file()):
        note(f"The model is not in a run's folder, so its training images are not known. {remedy}")
        return []
    try:
        request = read_config(run.config).request
        # No person has labelled such a set's images, and they are the very ones to pick from.
        if not (sets := tuple(own for own in request.sets if not is_from_names(Path(own)))):
            return []
        with quietly():
            files = read_training_data(replace(request, data=sets)).labelled_files
    except InputError as error:
        warn(f"The run's own images are not known ({error.file or run.path}: {error.cause}). {remedy}")
        return []
    return [Path(os.fsdecode(file)) for file in files]


def pick_images(
    model: Model, photos: Photos, labelled: Sequence[Path], count: int, embed: Embedder, folder: NewSet
) -> LabelledSet:
    card, pool = model.card, [photos.root / name for name in photos.names]
    repeats = Repeats(pool, labelled, card.decoding)
    is_known = repeats.copies(np.arange(len(pool)), len(pool) + np.arange(len(labelled)))
    if is_known.all():
        raise InputError("holds only images that are labelled already", "Name others.", photos.root)
    if is_known.any():
        note(f"Left out {counted(int(is_known.sum()), 'image')} that the labelled ones include, or nearly do.")
    if not (seen := list(_look_at(pool, np.flatnonzero(~is_known), model, embed, folder))):
        raise InputError("none of its new images can be read", "Use JPEG, PNG, BMP, WebP or TIFF files.", photos.root)

    taken = np.flatnonzero(is_known).tolist()
    first, gap = len(taken), max(_LEAST_GAP, int(_GAP_SHARE * len(pool) / (count + len(taken))))

    def admits(row: int) -> bool:
        image = seen[row].image
        if repeats.is_beside(image, np.array(taken, int), gap):
            return False
        if repeats.copies(np.array([image]), np.array(taken[first:], int))[0]:
            return False
        taken.append(image)
        return True

    doubts, embeddings = np.array([own.doubt for own in seen]), np.array([own.embedding for own in seen])
    known = np.array(list(_embeddings(labelled, card.decoding, embed))).reshape(-1, embed.width)
    if not (picked := [seen[row] for row in herd(doubts, embeddings, known, count, admits)]):
        raise InputError("holds only labelled images and their neighbouring frames", "Name others.", photos.root)
    if len(picked) < count:
        others = ": the others are near copies or neighbouring frames" if len(picked) < len(seen) else ""
        warn(f"Picked only {len(picked):,} of {counted(len(seen), 'new image')}, not {count:,}{others}.")

    files, sizes = [pool[own.image] for own in picked], [own.size for own in picked]
    split = split_of_predictions([own.objects for own in picked], files, sizes, card.classes, card.decoding)
    description = f"Model-labelled by foveal pick: predictions of a {card.architecture.name}, to be corrected."
    dataset = Dataset("predictions", card.classes, {"all": split}, description=description)
    thresholds = card.thresholds.of(np.arange(len(card.classes))).tolist()
    return folder.publish(dataset, [card.origin], dict(zip(card.classes.names, thresholds, strict=True)), files)


def _look_at(pool: Sequence[Path], images: Ints, model: Model, embed: Embedder, folder: NewSet) -> Iterator[_Seen]:
    def readable() -> Iterator[tuple[tuple[int, Size, Floats], Pixels]]:
        for image in progress_of(images.tolist(), "Predicting", log=True):
            try:
                pixels = read_image(pool[image], model.card.decoding)
            except InputError as error:
                folder.skip(pool[image], error)
                continue
            yield (image, (pixels.shape[0], pixels.shape[1]), embed(pixels)), pixels

    thresholds = model.card.thresholds
    for tag, found in model.detect(readable(), doubtful_from(thresholds)):
        yield _Seen(*tag, doubt_of(found, thresholds), found[thresholds.reached_by(found)].replace(embeddings=None))


def _embeddings(labelled: Sequence[Path], decoding: Decoding, embed: Embedder) -> Iterator[Floats]:
    for index in spread(len(labelled), _MOST_LABELLED_EMBEDDED):
        with suppress(InputError):
            yield embed(read_image(labelled[index], decoding))
