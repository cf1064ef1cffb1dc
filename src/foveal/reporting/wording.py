"""What the page calls each tracker and each kind of error."""

from typing import NamedTuple

from foveal.metrics.errors import Error

TRACKERS = {"learned": "learned", "bytetrack": "ByteTrack"}


class Wording(NamedTuple):
    name: str
    meaning: str
    step: str
    """What to do where it costs most."""
    remedy: str


ERRORS = {
    Error.CLASS: Wording(
        "class",
        "the right place, but the wrong class",
        "Work on the classes that are confused",
        "See which they are in the confusion matrix. Check that they are labelled alike everywhere, then label more "
        "of them, or merge those that cannot be told apart.",
    ),
    Error.LOCATION: Wording(
        "location",
        "the right class, but badly placed",
        "Improve where objects are placed",
        "Look at those errors in the gallery. If the labels are loose, or split and join objects unevenly, correct "
        "them. If not, train at a larger --size.",
    ),
    Error.BOTH: Wording(
        "class and location",
        "the wrong class, and badly placed",
        "Train for longer, or with more labels",
        "Such errors mostly fall as a model learns more.",
    ),
    Error.DUPLICATE: Wording(
        "duplicate",
        "a second prediction of one object",
        "Look at the duplicates",
        "If objects that overlap share one label, label each. If not, train for longer.",
    ),
    Error.BACKGROUND: Wording(
        "background",
        "a prediction where nothing is labelled",
        "Look at what is found on the background",
        "If those are real objects, label them. If not, add training images of such things with no label on them.",
    ),
    Error.MISSED: Wording(
        "missed",
        "an object that nothing was predicted on",
        "Label more objects like the missed ones",
        "See them in the gallery. If they are small, also train at a larger --size.",
    ),
}
