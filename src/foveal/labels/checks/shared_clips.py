"""Whether the splits that are scored show clips that training sees too."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from foveal.core.messages import counted
from foveal.labels.dataset import Split
from foveal.labels.findings import Code, Finding
from foveal.labels.splitting.file_names import Name, as_frames, names_of, names_video, numbered_series
from foveal.labels.splitting.similarity import edges_of

_MOST_COMPARED = 500
_ROWS_AT_ONCE = 4096
_BLOCK = 10
_SAME_SCENE = 0.4
_LEAST_SHARE, _LEAST_COUNT = 0.1, 3


def check_frame_numbers(train: Split, scored: Split, name: str) -> Iterator[Finding]:
    """Frames that are numbered between training's. Where numbers repeat, the splits count different videos."""
    if not any(names_video(photo) for _, photo in names_of(scored)):
        return
    names = as_frames([Name("", photo) for split in (train, scored) for _, photo in names_of(split)])
    between = []
    for pattern in numbered_series(names):
        for _, images, numbers in pattern if names_video(names[pattern[0].images[0]].photo) else ():
            known, own = numbers[images < len(train)], images >= len(train)
            if len(known) and not np.isin(numbers[own], known).any():
                # A long block from the middle of a video is as good as its end.
                beside = np.convolve(~own, [1, 0, 1])[1:-1] > 0
                if _BLOCK * (own & beside).sum() > 2 * own.sum():
                    between += images[own & (numbers > known[0]) & (numbers < known[-1])].tolist()
    if len(between) >= _LEAST_COUNT:
        example = scored.path(between[0] - len(train))
        message = f"{len(between):,} of {counted(len(scored), 'image')} in {name} are numbered between frames of train"
        yield Code.SHARED_CLIPS.at(None, f"{message}, such as {example}", len(between))


def check_scenes(train: NDArray[np.uint8], scored: NDArray[np.uint8], name: str) -> Iterator[Finding]:
    """From thumbnails: images that are like one of training's, and much more so than like the rest."""
    edges = edges_of(scored[:: -(-len(scored) // _MOST_COMPARED)])
    parts = (edges @ edges_of(train[start : start + _ROWS_AT_ONCE]).T for start in range(0, len(train), _ROWS_AT_ONCE))
    similarity = np.concatenate(list(parts), axis=1)
    best, usual = similarity.max(axis=1), np.quantile(similarity, 0.75, axis=1)
    shared = int(((best >= _SAME_SCENE) & (1 - best < 0.7 * (1 - usual))).sum())
    if shared >= max(_LEAST_COUNT, _LEAST_SHARE * len(edges)):
        sampled = " sampled" if len(edges) < len(scored) else ""
        message = f"{shared:,} of {counted(len(edges), 'image')}{sampled} in {name} show a scene that train has too"
        yield Code.SHARED_CLIPS.at(None, message, shared)
