"""What is repaired, skipped, chosen or suspect in a data set. The codes are stable: programs may match on them."""

import os
import re
from collections.abc import Iterable
from enum import Enum
from pathlib import Path
from typing import Literal

import msgspec

from foveal.core.messages import note, warn
from foveal.labels.groups import grouped

Level = Literal["note", "warning"]


class Code(Enum):
    """Each kind of finding: its level, a heading for its group, and advice."""

    SEVERAL_FORMATS = ("note", "Labels in more than one format", "Choose another with --format.")
    SETS_JOINED = ("note", "Sets joined by class name", "")
    IMAGE_SHARED = ("note", "Images that several sets have", "")
    LABELS_UNUSED = ("note", "Label files left out", "Name such a file itself to read it.")
    ARCHIVE_UNUSED = ("warning", "Archives left out", "To use one, unpack it into the folder.")
    SEVERAL_ANNOTATIONS = ("note", "Images annotated more than once", "The ground truth, or else the latest, is read.")
    FOLDER_UNREADABLE = ("warning", "Folders that cannot be listed", "Allow reading them.")
    TEXT_ENCODING = ("note", "Files read as Windows-1252", "If names look wrong, save the files as UTF-8.")
    ROWS_REINTERPRETED = ("warning", "Files with rows in an unusual form", "See the result with `check --preview`.")
    LABELS_ARE_PREDICTIONS = ("warning", "Files of a model's output", "Review them before you train on them.")

    IMAGE_MISSING = ("warning", "Images not found", "Restore them, or name their folder with --images.")
    IMAGE_BROKEN = ("warning", "Images that cannot be decoded", "Restore or remove them.")
    IMAGE_CUT_SHORT = ("warning", "JPEGs that lack their last bytes, kept", "Copy them again if you can.")
    IMAGE_SKIPPED = ("warning", "Images in formats that are not read", "Save them as JPEG, PNG or TIFF.")
    BANDS_LEFT_OUT = ("warning", "Images with bands or pages left out", "Save what shows the objects as RGB images.")
    IMAGE_RENAMED = ("note", "Images found under a slightly different name", "")
    IMAGE_REPEATED = ("warning", "Images listed twice, merged", "")
    IMAGE_UNLABELLED = ("warning", "Images with no labels", "Put true background in a folder called `background`.")
    IMAGE_EXTRACTED = ("note", "Files whose images were unpacked into the cache", "")
    SIZE_MISMATCH = ("warning", "Images whose stated size is wrong", "If the images were resized, export again.")
    EXIF_ROTATION = ("note", "Images with an EXIF rotation", "Override the rule with --exif apply or ignore.")
    DEEP_IMAGES = ("note", "Images of more than 8 bits", "")

    BOX_CLIPPED = ("note", "Boxes clipped to their image", "")
    BOX_SWAPPED = ("warning", "Boxes with swapped corners, put in order", "")
    BOX_EMPTY = ("warning", "Boxes with no area, dropped", "")
    BOX_OUTSIDE = ("warning", "Boxes outside their image, dropped", "Check that the labels belong to these images.")
    BOXES_MISPLACED = ("warning", "Boxes that seem not to fit their images", "Look at them with `check --preview`.")
    BOX_REPEATED = ("warning", "Repeated objects, dropped", "")
    BOX_TINY = ("warning", "Boxes too tiny to be real", "They are kept. Delete those that are slips of the mouse.")
    BOX_SKEWED = ("warning", "Corners that make no rectangle, read as the nearest one", "See them with `--preview`.")
    CORNER_RESTORED = ("note", "Rotated boxes with a clipped corner, restored from the other three", "")
    BOX_FROM_KEYPOINTS = ("note", "Objects with only keypoints, given the box around them", "")
    BOX_INVALID = ("warning", "Objects whose coordinates are not numbers, dropped", "")
    KEYPOINTS_UNUSED = ("warning", "Keypoints in a form that is not read, left out", "Their objects are kept.")
    KEYPOINTS_INVALID = ("warning", "Objects with unusable keypoints, which become unlabelled", "")
    KEYPOINTS_ASTRAY = ("warning", "Objects with a keypoint out of place", "Look at them with `check --preview`.")
    KEYPOINTS_MISSING = ("note", "Objects with no keypoints, in a class that has some", "")
    KEYPOINT_ABSENT = ("warning", "Keypoints that training never sees", "A point needs labels to be learnt.")
    SKELETON_INVALID = ("warning", "Faults in the description of the keypoints", "Correct it in the labels.")
    NO_MIRROR_PAIRS = ("note", "No mirror pairs", "Give `flip_idx`, or names that differ only by left and right.")
    SHAPES_RARE = ("warning", "A shape that few objects have", "If it is a slip, remove it or pass --task detect.")
    FIELDS_UNUSED = ("note", "Attributes and other fields, left out", "They are neither trained on nor converted.")
    MASK_INVALID = ("warning", "Unusable outlines, dropped", "Redraw them if you train on masks.")
    MASK_MISSING = ("note", "Objects with only a box, in a set with masks", "")
    SHAPE_SKIPPED = ("warning", "Shapes that are not objects, left out", "Objects are boxes, outlines or masks.")
    OBJECT_ORPHANED = ("warning", "Objects of images that are not listed, dropped", "")
    CROWDS = ("note", "Crowd or difficult objects, neither trained on nor scored", "")
    ISCROWD_IGNORED = ("note", "Ordinary masks that their exporter marks `iscrowd`, read as objects", "")
    MOSTLY_CROWDS = ("warning", "Most objects are marked as crowds", "If they are ordinary, use --crowds-as-objects.")

    CLASS_DROPPED = ("note", "Unused parent categories, dropped", "")
    CLASS_IDS_DIFFER = ("warning", "Class ids that differ between files, matched by name", "")
    CLASS_NAMES_CONFLICT = ("warning", "Class lists that disagree", "Remove or correct the wrong one.")
    CLASS_NAMES_MISSING = ("warning", "Classes with no names", "List the names in data.yaml or classes.txt.")
    CLASS_NAMES_ALIKE = ("warning", "Class names that look like one class", "If they are, rename one in the labels.")
    CLASS_ABSENT = ("warning", "Classes absent from a split", "A class needs objects in train and in val.")
    CLASS_UNLABELLED = ("note", "Images in which some classes are not labelled, and so not background", "")
    CLASS_UNUSED = ("note", "Classes with no objects", "")

    SPLIT_MISSING = ("warning", "Splits that are named but not there", "")
    OUTSIDE_SPLITS = ("warning", "Labelled images in no split", "Add them to a split to use them.")
    NO_VALIDATION = ("note", "No validation split", "Training holds a part out; --val names your own.")
    BACKGROUND = ("note", "Images with no objects, kept as background", "")
    SPLIT_LEAK = ("warning", "Images in more than one split", "Scores will be too high. Keep each in one split.")
    NEAR_DUPLICATE = ("warning", "Near-copies in different splits", "Scores may be too high. Keep them in one split.")
    SHARED_CLIPS = ("warning", "Frames of clips that train has too", "Scores will be too high. Split by clip or time.")
    IMAGE_DUPLICATE = ("note", "Identical images within a split", "")
    OBJECTS_TOO_SMALL = ("warning", "Objects too small for the input size", "")

    FRAME_MAPPING = ("note", "How frames map to files", "")
    FRAMES_INTERPOLATED = ("note", "Tracks filled in between key frames", "")
    BENCHMARK_FILTER = ("note", "Files with rows that MOTChallenge does not count as objects", "")
    TRACK_REPEATED = ("warning", "Track ids used twice in a frame", "Give each object its own id.")

    NOT_WRITTEN = ("warning", "What the target format cannot hold", "")
    ID_CHANGED = ("note", "Ids changed to suit the target", "")
    NAME_CHANGED = ("note", "Names changed to suit the target", "")

    def __init__(self, level: Level, heading: str, advice: str) -> None:
        self.level, self.heading, self.advice = level, heading, advice

    @property
    def slug(self) -> str:
        return self.name.lower().replace("_", "-")

    def at(self, file: object, message: str, count: int = 1) -> "Finding":
        """A finding of this kind; `file` is None where it is about the whole set."""
        return Finding(self.level, self.slug, None if file is None else str(file), message, count)


class Finding(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    level: Level
    code: str
    file: str | None
    message: str
    count: int = 1
    """How many of the things that its code's heading names it stands for."""

    def __str__(self) -> str:
        return self.message if self.file is None else f"{self.file}: {self.message}"


def _count(code: Code, group: list[Finding]) -> int:
    """How many there are of what the heading names, or 0 if it names nothing to count."""
    match code:
        case Code.MOSTLY_CROWDS | Code.CLASS_IDS_DIFFER | Code.CLASS_NAMES_CONFLICT | Code.CLASS_NAMES_MISSING:
            return 0
        case Code.SEVERAL_FORMATS | Code.NO_VALIDATION | Code.FRAME_MAPPING | Code.NOT_WRITTEN | Code.SETS_JOINED:
            return 0
        case Code.SHAPES_RARE | Code.NO_MIRROR_PAIRS:
            return 0
        case Code.TEXT_ENCODING | Code.ROWS_REINTERPRETED | Code.SPLIT_LEAK | Code.NEAR_DUPLICATE | Code.IMAGE_BROKEN:
            return len({finding.file for finding in group})
        case Code.CLASS_DROPPED:
            return len({finding.message for finding in group})
        case Code.IMAGE_REPEATED:
            return len(set(group))
    return sum(finding.count for finding in group)


def summarise(findings: Iterable[Finding], examples: int = 3, data: str | Path = ".") -> list[tuple[Level, str]]:
    """A paragraph for each code, warnings first: its heading, count, a few examples and advice.

    Paths in the folder `data`, or in that file's folder, are shown from there.
    """
    home = Path(os.path.abspath(Path(data).expanduser()))  # noqa: PTH100 (findings keep the user's links)
    from_home = re.compile(rf"(?<!\S){re.escape((home if home.is_dir() else home.parent).as_posix())}/")
    groups = grouped(findings, lambda finding: finding.code)
    paragraphs = []
    for code in sorted(Code, key=lambda code: code.level != "warning"):
        if group := groups.get(code.slug):
            count = f" ({total:,})" if (total := _count(code, group)) > 1 else ""
            shown = group if code in (Code.NOT_WRITTEN, Code.SETS_JOINED) else group[:examples]
            lines = [f"{code.heading}{count} [{code.slug}]", *(from_home.sub("", str(finding)) for finding in shown)]
            if len(group) > len(shown):
                lines.append(f"and {len(group) - len(shown):,} more")
            paragraphs.append((code.level, "\n  ".join(filter(None, [*lines, code.advice]))))
    return paragraphs


def announce(findings: Iterable[Finding], examples: int = 1, data: str | Path = ".") -> None:
    """Show findings on standard error, grouped by code."""
    for level, paragraph in summarise(findings, examples, data):
        (warn if level == "warning" else note)(paragraph)
