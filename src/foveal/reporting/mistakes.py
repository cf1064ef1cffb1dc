"""The likely label mistakes, as rows of a list and as close-ups."""

from typing import NamedTuple

import numpy as np

from foveal.geometry.arrays import Pixels
from foveal.geometry.boxes import box_sides
from foveal.metrics.matching import NONE
from foveal.metrics.suspects import Suspect
from foveal.reporting.analysis import Analysis
from foveal.reporting.gallery import file_name, rows_of
from foveal.reporting.pictures import Picture, Window

MOST_LISTED, MOST_PICTURED = 1000, 36
CLOSE_UP = (240, 240)
_CONTEXT, _LEAST_SIDE = 2.0, 48
_MOST_NEIGHBOURS = 20


class Mistake(NamedTuple):
    file: str
    box: list[int]
    predicted: str
    score: float
    labelled: str | None


def mistake(analysis: Analysis, suspect: Suspect) -> Mistake:
    matching, names = analysis.box_matching, analysis.classes.names
    return Mistake(
        file_name(analysis, suspect.image),
        matching.predicted.boxes[suspect.prediction].round().astype(int).tolist(),
        names[matching.predicted.classes[suspect.prediction]],
        float(matching.scores[suspect.prediction]),
        None if suspect.label == NONE else names[matching.true.classes[suspect.label]],
    )


def close_up(analysis: Analysis, suspect: Suspect, image: Pixels) -> Picture:
    """The prediction, with the labels around it."""
    matching, names, row = analysis.box_matching, analysis.classes.names, suspect.prediction
    true, box = matching.true, matching.predicted.boxes[row]
    side = max(_LEAST_SIDE, _CONTEXT * float(box_sides(box[None]).max()))
    window = Window.around(box.reshape(2, 2).mean(axis=0), side, (image.shape[0], image.shape[1]), CLOSE_UP)
    labels = rows_of(matching.true_images, suspect.image)
    labels = labels[window.touches(true.boxes[labels])]
    nearest = labels[np.abs(true.boxes[labels] - box).sum(axis=1).argsort()][:_MOST_NEIGHBOURS]
    shapes = [window.shape(true, label, "label", names[true.classes[label]]) for label in nearest.tolist()]
    shapes.append(
        window.shape(matching.predicted, row, "prediction", names[matching.predicted.classes[row]], "suspect")
    )
    return window.picture(image, shapes)
