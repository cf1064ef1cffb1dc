"""The report's pictures: the worst images, and close-ups of the likely label mistakes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from foveal.core.errors import InputError
from foveal.geometry.arrays import Bools, Ints, Pixels
from foveal.geometry.boxes import box_sides
from foveal.metrics.errors import Error
from foveal.metrics.matching import NONE
from foveal.metrics.suspects import Suspect
from foveal.reporting.analysis import Analysis
from foveal.reporting.pictures import Picture, Shape, Window
from foveal.reporting.wording import ERRORS

_WORST_IMAGES, _MOST_IMAGES = 18, 42
_FRAME_WIDTH = 640
_MOST_SHAPES = 160
_LEAST_VISIBLE_SIDE = 18
"""In the frame's pixels. An image whose errors would be smaller is shown in part."""
_FRAMES_ALIKE = 15
_MOST_CENTRES_TRIED = 100
MOST_LISTED, _MOST_PICTURED = 1000, 36
CLOSE_UP = (240, 240)
_CLOSE_UP_CONTEXT, _LEAST_CLOSE_UP = 2.0, 48
_MOST_NEIGHBOURS = 20


class Plate(NamedTuple):
    file: str
    picture: Picture
    faults: list[str]
    """Each `class:kind` that it shows."""
    summary: str
    remark: str


def frame_of(analysis: Analysis) -> tuple[int, int]:
    """One height and width for all pictures, near the shape of the usual image."""
    height, width = np.median(analysis.split.sizes, axis=0)
    return round(_FRAME_WIDTH * float(np.clip(height / max(1, width), 9 / 16, 1))), _FRAME_WIDTH


def worst_images(analysis: Analysis) -> dict[int, Bools]:
    """Each image to show, worst first, with the faults that it is shown for.

    After those with the most errors come the worst for each class and kind, so that a filter has something to show.
    """
    faults, split = analysis.faults, analysis.split
    scenes = np.arange(len(split))
    if split.frames is not None and split.sequence_indices is not None:
        scenes = split.sequence_indices * (split.frames.max() + 1) + split.frames // _FRAMES_ALIKE
    chosen: dict[int, Bools] = {}

    def add(focus: Bools, count: int) -> None:
        counts = np.bincount(faults.images[focus], minlength=len(split))
        for _ in range(min(count, _MOST_IMAGES - len(chosen))):
            counts[np.isin(scenes, scenes[list(chosen)])] = 0
            if counts.any():
                chosen[int(counts.argmax())] = focus & (faults.images == counts.argmax())

    add(np.ones(len(faults.images), bool), _WORST_IMAGES)
    cells = faults.classes * len(Error) + faults.kinds
    sizes = np.bincount(cells)
    commonest = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), 2 * _MOST_IMAGES)]
    for wanted in (1, 2, 3):
        for focus in [faults.kinds == kind for kind in Error] + [cells == cell for cell in commonest]:
            add(focus, int(len(chosen.keys() & set(faults.images[focus].tolist())) < wanted))
    totals = np.bincount(faults.images)
    return dict(sorted(chosen.items(), key=lambda item: -totals[item[0]]))


def plate(analysis: Analysis, index: int, focus: Bools, image: Pixels) -> Plate:
    window = _window(analysis, focus, (image.shape[0], image.shape[1]))
    shapes, left_out = _shapes(analysis, index, window)
    counts = np.bincount(analysis.faults.kinds[analysis.faults.images == index], minlength=len(Error))
    summary = [f"{counts[kind]:,} {ERRORS[kind].name}" for kind in sorted(Error, key=lambda kind: -counts[kind])]
    detail = f"a detail: {window.width} x {window.height} px at {window.left}, {window.top}"
    remarks = [] if window.is_whole else [detail]
    remarks += [f"{left_out:,} outlines left out"] if left_out else []
    return Plate(
        _file_name(analysis, index),
        window.picture(image, shapes),
        sorted({cell for shape in shapes for cell in shape.fault.split()}),
        ", ".join(summary[: np.count_nonzero(counts)]),
        "; ".join(remarks),
    )


def _file_name(analysis: Analysis, index: int) -> str:
    """With its sequence, as every video has a first frame."""
    split = analysis.split
    sequence = "" if split.sequence_indices is None else f"{split.sequences[split.sequence_indices[index]].name}/"
    return sequence + split.path(index).name


def _rows_of(images: Ints, index: int) -> Ints:
    """The rows of one image's objects, given each object's image."""
    return np.arange(*np.searchsorted(images, [index, index + 1]))


def _window(analysis: Analysis, focus: Bools, size: tuple[int, int]) -> Window:
    frame, boxes = frame_of(analysis), analysis.faults.boxes[focus]
    whole = Window(0, 0, size[1], size[0], size, frame)
    usual_side = float(np.median(box_sides(boxes).max(axis=1)))
    if whole.scale >= 1 or usual_side * whole.scale >= _LEAST_VISIBLE_SIDE:
        return whole
    width = frame[1] * max(0.75, usual_side / (1.5 * _LEAST_VISIBLE_SIDE))
    centres = boxes.reshape(-1, 2, 2).mean(axis=1)[:: 1 + len(boxes) // _MOST_CENTRES_TRIED]
    windows = (Window.around(centre, width, size, frame) for centre in centres)
    return max(windows, key=lambda window: int(window.touches(boxes).sum()))


def _shapes(analysis: Analysis, index: int, window: Window) -> tuple[list[Shape], int]:
    """With the errors last, so that they lie on top; and how many were too many."""
    matching = analysis.matching
    labels, predictions = _rows_of(matching.true_images, index), _rows_of(matching.predicted_images, index)
    labels = labels[window.touches(matching.true.boxes[labels])]
    predictions = predictions[analysis.kept[predictions] & window.touches(matching.predicted.boxes[predictions])]
    missed, wrong = analysis.missed[labels], analysis.errors.kinds[predictions] != NONE
    groups = [
        (_label, labels[~missed]),
        (_prediction, predictions[~wrong]),
        (_label, labels[missed]),
        (_prediction, predictions[wrong][::-1]),
    ]
    wanted = [(make, row) for make, rows in groups for row in rows.tolist()]
    return [make(analysis, row, window) for make, row in wanted[-_MOST_SHAPES:]], max(0, len(wanted) - _MOST_SHAPES)


def _label(analysis: Analysis, row: int, window: Window) -> Shape:
    true = analysis.matching.true
    name = analysis.classes.names[true.classes[row]]
    if analysis.missed[row]:
        return window.shape(true, row, "label", f"{name}: missed", _cell(true.classes[row], Error.MISSED))
    if true.is_crowd[row]:
        return window.shape(true, row, "crowd", f"{name}, not scored")
    return window.shape(true, row, "label", name)


def _prediction(analysis: Analysis, row: int, window: Window) -> Shape:
    matching, names = analysis.matching, analysis.classes.names
    predicted, kind = matching.predicted, analysis.errors.kinds[row]
    text = f"{names[predicted.classes[row]]} {matching.scores[row]:.2f}"
    if kind == NONE:
        return window.shape(predicted, row, "prediction", text)
    fault, verdict = _cell(predicted.classes[row], Error(kind)), ERRORS[Error(kind)].name
    if kind == Error.CLASS:
        labelled = matching.true.classes[analysis.errors.targets[row]]
        fault, verdict = f"{fault} {_cell(labelled, Error.CLASS)}", f"labelled {names[labelled]}"
    return window.shape(predicted, row, "prediction", f"{text}: {verdict}", fault)


def _cell(class_index: int, kind: Error) -> str:
    return f"{class_index}:{kind.name.lower()}"


class Mistake(NamedTuple):
    file: str
    box: list[int]
    predicted: str
    score: float
    labelled: str | None


def mistake(analysis: Analysis, suspect: Suspect) -> Mistake:
    matching, names = analysis.box_matching, analysis.classes.names
    return Mistake(
        _file_name(analysis, suspect.image),
        matching.predicted.boxes[suspect.prediction].round().astype(int).tolist(),
        names[matching.predicted.classes[suspect.prediction]],
        float(matching.scores[suspect.prediction]),
        None if suspect.label == NONE else names[matching.true.classes[suspect.label]],
    )


def close_up(analysis: Analysis, suspect: Suspect, image: Pixels) -> Picture:
    """The prediction, with the labels around it."""
    matching, names, row = analysis.box_matching, analysis.classes.names, suspect.prediction
    true, box = matching.true, matching.predicted.boxes[row]
    side = max(_LEAST_CLOSE_UP, _CLOSE_UP_CONTEXT * float(box_sides(box[None]).max()))
    window = Window.around(box.reshape(2, 2).mean(axis=0), side, (image.shape[0], image.shape[1]), CLOSE_UP)
    labels = _rows_of(matching.true_images, suspect.image)
    labels = labels[window.touches(true.boxes[labels])]
    nearest = labels[np.abs(true.boxes[labels] - box).sum(axis=1).argsort()][:_MOST_NEIGHBOURS]
    shapes = [window.shape(true, label, "label", names[true.classes[label]]) for label in nearest.tolist()]
    shapes.append(
        window.shape(matching.predicted, row, "prediction", names[matching.predicted.classes[row]], "suspect")
    )
    return window.picture(image, shapes)


@dataclass
class Illustrations:
    plates: list[Plate] = field(default_factory=list)
    close_ups: dict[int, Picture] = field(default_factory=dict)
    """By the suspect's place in the list."""
    unreadable: list[str] = field(default_factory=list)


def illustrate(analysis: Analysis) -> Illustrations:
    """Each image is read once, and only one is held at a time."""
    made, worst, suspects = Illustrations(), worst_images(analysis), analysis.suspects[:_MOST_PICTURED]
    for index in dict.fromkeys([*worst, *(suspect.image for suspect in suspects)]):
        try:
            image = analysis.split.image(index)
        except InputError:
            made.unreadable.append(_file_name(analysis, index))
            continue
        if index in worst:
            made.plates.append(plate(analysis, index, worst[index], image))
        for place, suspect in enumerate(suspects):
            if suspect.image == index:
                made.close_ups[place] = close_up(analysis, suspect, image)
    return made
