"""`--recall CLASS=0.9`: reading it, checking it against the data, and saying what came of it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from foveal.core.errors import InputError, suggest
from foveal.core.messages import counted, note, warn

if TYPE_CHECKING:
    from foveal.labels.dataset import Split

_FORM = "Write a class and a share of its objects, such as --recall dog=0.9 or --recall 'traffic light=90%'."


def parse_recalls(given: Mapping[Any, Any] | Sequence[str]) -> dict[str, float] | None:
    """From a mapping, or from CLASS=SHARE texts. A class's name may itself hold `=`."""
    if isinstance(given, Mapping):
        given = [f"{name}={share}" for name, share in given.items()]
    targets: dict[str, float] = {}
    for text in map(str, given if isinstance(given, list | tuple) else [given]):
        name, _, number = (part.strip() for part in text.rpartition("="))
        share = 0.0
        with suppress(ValueError):
            share = round(float(number.removesuffix("%")) / (100 if number.endswith("%") else 1), 9)
        if not name or not 0 < share <= 1:
            raise InputError(f"--recall {text!r} has no {'share above 0 and up to 1' if name else 'class'}", _FORM)
        if targets.setdefault(name, share) != share:
            raise InputError(f"--recall gives {name!r} both {targets[name]:g} and {share:g}", "Give one of them.")
    return targets or None


def require_recall_classes(targets: Mapping[str, float], val: "Split | None") -> None:
    for name in targets:
        if val is None:
            raise InputError("--recall needs validation images, and --val none gives none", "Leave one of them out.")
        if name not in (names := val.class_map.names):
            raise InputError(f"--recall names {name!r}, which is no class of the data", suggest(name, names))
        if not ((val.classes == names.index(name)) & ~val.crowd).any():
            cause = f"--recall names {name!r}, but no validation image has one to fit its threshold on"
            raise InputError(cause, "Add such images to the validation split, or name others with --val.")


def announce_recalls(metrics: Mapping[str, Any]) -> None:
    point = metrics["operating_point"]
    for name, goal in point["recall_targets"].items():
        rates, threshold = point["per_class"].get(name, {}), point["thresholds"][name]
        objects = counted(metrics["bbox"]["per_class"][name]["objects"], "validation object")
        asked = f"A recall of {goal['target']:g} for {name}"
        if not rates.get("recall"):
            warn(f"{asked} cannot be met: none of its {objects} is found. It keeps a threshold of {threshold:g}.")
            continue
        found = f"finds {rates['recall']:.1%} of its {objects}, with a precision of {rates['precision']:.1%}"
        if goal["met"]:
            note(f"{asked} is met: a threshold of {threshold:g} {found}.")
        else:
            instead = f"It gets the threshold that comes closest, {threshold:g}, which {found}"
            warn(f"{asked} cannot be met. {instead}. The report shows what is missed, and what may help.")
