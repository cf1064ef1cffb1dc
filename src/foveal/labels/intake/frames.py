"""The images of a labelled sequence: numbered files in a folder, or a video."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from foveal.core.messages import counted
from foveal.labels.findings import Code
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.folder import folded, name_of, parent_of, stem_of
from foveal.labels.intake.image_search import Match
from foveal.labels.sequences import VideoSequence
from foveal.media.video import VIDEO_SUFFIXES, unpack_frames

MAX_FRAMES = 500_000
_FRAMES_TO_ENTER = 5


def add_sequence(
    draft: Draft,
    file: str,
    sequence: VideoSequence,
    split: str | None,
    size: tuple[float, float],
    frames: Mapping[int, tuple[str | None, str]],
    labelled: Collection[int],
    step: int = 1,
) -> dict[int, int]:
    """Returns each frame's image. `frames` has, by number, its file if there is one, and else a name to call it by."""
    first, last, images = min(labelled, default=1), max(labelled, default=0), {}
    for frame, (path, name) in frames.items():
        match, name = (Match(path, (0,)), name_of(path)) if path else (None, name)
        seen = frame <= last and (frame >= first or first <= _FRAMES_TO_ENTER) and not (last - frame) % step
        place = {"sequence": len(draft.sequences), "frame": frame}
        images[frame] = draft.add_image(file, name, split, size, match, listed=True, labelled=seen, **place)
    draft.sequences.append(sequence)
    return images


def video_frames(
    draft: Draft, home: str, names: Iterable[str], size: tuple[float, float] = (0, 0)
) -> tuple[str, list[str]] | None:
    """A sequence's video and its unpacked frames: the video with one of these names, else the only one in `home`."""
    videos, stems = draft.search.folder.files(*VIDEO_SUFFIXES), {folded(name) for name in names}
    fitting = [video for video in videos if folded(stem_of(video)) in stems or folded(name_of(video)) in stems]
    beside = [video for video in fitting or videos if parent_of(video) == home]
    if len(chosen := beside or fitting) != 1:
        return None
    frames = [frame.as_posix() for frame in unpack_frames(Path(chosen[0]), size)]
    where = f", in {parent_of(frames[0])}" if frames else ""
    draft.report(Code.IMAGE_EXTRACTED, chosen[0], counted(len(frames), "frame") + where)
    return chosen[0], frames
