"""What a user's SOURCE holds: images and video sources."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from foveal.core.errors import InputError, first_few
from foveal.core.messages import counted, note, warn
from foveal.labels.formats.mot import FRAME_FOLDERS, read_sequence_info, stated_number
from foveal.media.images import UNREADABLE_SUFFIXES, is_image_file, is_junk
from foveal.media.live.addresses import is_live
from foveal.media.live.source import LiveSource
from foveal.media.video import UNREADABLE_VIDEO_SUFFIXES, is_video_file
from foveal.media.video_sources import VideoSource

_SEQUENCE_MARKS = ("seqinfo.ini", "gt/gt.txt", "det/det.txt")
_REMEDY = "Name an image, a video, a folder of them or a glob such as 'photos/*.jpg'."


class Media(NamedTuple):
    images: list[Path]
    videos: list[VideoSource]


def live_source(source: object, seconds: float | None) -> LiveSource | None:
    """The camera or stream that it names, if any, to be followed for `seconds`."""
    if seconds is not None and not seconds > 0:
        raise InputError(f"--time cannot be {seconds:g} seconds", "Give a length such as 90s, 5m or 2h.")
    if isinstance(source, str | os.PathLike | int) and is_live(source):
        return LiveSource(source, seconds)
    if seconds is not None:
        raise InputError("--time is for a camera or a stream", "Leave it out for files.")
    return None


def find_media(source: str | os.PathLike[str]) -> Media:
    """The file itself, or the images, videos and MOT sequences below a folder or matching a glob, sorted."""
    path = Path(source).expanduser()
    if path.is_file():
        if path.suffix.lower() == ".zip":
            raise InputError("is a zip file", "Unpack it, and name the folder of its images or videos.", path)
        return Media([], [VideoSource.of_video(path)]) if is_video_file(path) else Media([path], [])
    if path.is_dir():
        found = _walk(path)
    elif glob.has_magic(str(path)):
        found = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207 (it may be absolute)
    else:
        raise InputError("does not exist", _REMEDY, path)
    folders = {folder for folder in found if _is_sequence(folder)}
    files = [file for file in found if file.is_file() and not is_junk(file.name) and folders.isdisjoint(file.parents)]
    images, videos = sorted(filter(is_image_file, files)), []
    homes = sorted([*folders, *filter(is_video_file, files)])
    for home in homes:
        try:
            videos.append(_sequence(home) if home in folders else VideoSource.of_video(home))
        except InputError as error:
            if home == homes[-1] and not (images or videos):
                raise
            warn(f"Skipped {error.file}: {error.cause}.")
    _name_unreadable(files, None if images or videos else path)
    if not (images or videos):
        raise InputError(f"{'holds' if path.is_dir() else 'matches'} no images or videos", _REMEDY, path)
    return Media(images, _named_apart(videos))


def find_videos(source: str | os.PathLike[str], *, may_lack_frames: bool) -> list[VideoSource]:
    """Like `find_media`. Where there is nothing else, the images of each folder are the frames of one sequence."""
    path = Path(source).expanduser()
    if may_lack_frames and path.is_dir() and not any(map(_is_medium, _walk(path))):
        return [VideoSource(_name_of(path), path)]
    if path.is_file():
        if is_image_file(path):
            raise InputError("is not a video", "Name a video, a folder of frames or a MOT sequence.", path)
        return [VideoSource.of_video(path)]
    images, videos = find_media(source)
    if videos and images:
        note(
            f"Left out {counted(len(images), 'image')} beside the videos or sequences. Name their folder to track them."
        )
    elif images:
        by_folder = defaultdict(list)
        for image in images:
            by_folder[image.parent].append(image)
        videos = _named_apart([_frames(folder, files) for folder, files in by_folder.items()])
    if may_lack_frames:
        return videos
    return with_frames(Media([], videos), "To track without them, pass --detections in place of the model.").videos


def with_frames(media: Media, remedy: str) -> Media:
    """Without the sequences that have only labels. It is an error if there is nothing else."""
    usable = [video for video in media.videos if video.has_frames]
    for video in media.videos:
        if not video.has_frames:
            if not (usable or media.images):
                raise InputError("has no frames", remedy, video.path)
            warn(f"Skipped {video.path}: it has no frames.")
    return Media(media.images, usable)


def truth_file(video: VideoSource) -> Path | None:
    return next((file for name in ("gt/gt.txt", "gt.txt") if (file := video.path / name).is_file()), None)


def _name_unreadable(files: Iterable[Path], empty_source: Path | None = None) -> None:
    """Pictures and videos in other formats are a warning or, in a source that has nothing else, an error."""
    if names := sorted(str(file) for file in files if _is_unreadable(file) and not is_junk(file.name)):
        which = f"{counted(len(names), 'file')} in a format that is not read ({first_few(names)})"
        remedy = "Save pictures as JPEG or PNG, and videos as MP4."
        if empty_source:
            raise InputError(f"has only {which}", remedy, empty_source)
        warn(f"Skipped {which}. {remedy}")


def _is_unreadable(path: Path) -> bool:
    return path.suffix.lower() in UNREADABLE_SUFFIXES + UNREADABLE_VIDEO_SUFFIXES


def _walk(root: Path) -> list[Path]:
    """Files, and sequence folders without what they hold."""
    if _is_sequence(root):
        return [root]
    found = []
    for folder, inner, names in os.walk(root):
        sequences = {name for name in inner if not is_junk(name) and _is_sequence(Path(folder, name))}
        inner[:] = [name for name in inner if not is_junk(name) and name not in sequences]
        found += [Path(folder, name) for name in (*sequences, *names) if not is_junk(name)]
    return found


def _is_sequence(folder: Path) -> bool:
    return folder.is_dir() and any(os.path.exists(folder / mark) for mark in _SEQUENCE_MARKS)  # noqa: PTH110 (never raises)


def _is_medium(path: Path) -> bool:
    return path.is_dir() or is_image_file(path) or is_video_file(path) or _is_unreadable(path)


def _name_of(folder: Path) -> str:
    return Path(os.path.abspath(folder)).name or "sequence"  # noqa: PTH100 (resolving links would lose the name)


def _frames(folder: Path, images: list[Path]) -> VideoSource:
    """A sequence's own folder of frames has the sequence's name and frame rate."""
    home = Path(os.path.abspath(folder)).parent  # noqa: PTH100
    if _name_of(folder) in FRAME_FOLDERS and _is_sequence(home):
        whole = _sequence(home)
        if len(whole.files) == len(images):
            return whole
        return VideoSource.of_images(whole.name, folder, images, whole.stated_rate)
    return VideoSource.of_images(_name_of(home if _name_of(folder) == FRAME_FOLDERS[0] else folder), folder, images)


def _sequence(folder: Path) -> VideoSource:
    file = str(folder / "seqinfo.ini")
    info = read_sequence_info(file, []) if Path(file).is_file() else {}
    rate, length = stated_number(info, "frameRate", file), max(0, int(stated_number(info, "seqLength", file)))
    places = [folder / name for name in (info.get("imdir", ""), *FRAME_FOLDERS) if name]
    for place in dict.fromkeys((*places, folder)):
        _name_unreadable(place.glob("*"))
        if images := sorted(filter(is_image_file, place.glob("*"))):
            return VideoSource.of_images(_name_of(folder), folder, images, rate, length)
    if len(files := [path for path in folder.glob("*") if is_video_file(path) and not is_junk(path.name)]) == 1:
        return VideoSource.of_video(files[0], _name_of(folder), folder)
    return VideoSource(_name_of(folder), folder, rate, length or None)


def _named_apart(videos: list[VideoSource]) -> list[VideoSource]:
    """Results are named after their video source, so namesakes get a number."""
    taken: set[str] = set()
    for video in videos:
        name, number = video.name, 1
        while video.name.casefold() in taken:
            video.name = f"{name}-{(number := number + 1)}"
        if video.name != name:
            note(f"The name {name} is taken, so {video.path} is called {video.name}.")
        taken.add(video.name.casefold())
    return videos
