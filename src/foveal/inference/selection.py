"""The options `--score` and `--classes`."""

from collections.abc import Collection, Sequence
from numbers import Real

import numpy as np

from foveal.core.card import ModelCard
from foveal.core.classes import ClassMap
from foveal.core.errors import InputError, suggest
from foveal.core.thresholds import Thresholds
from foveal.geometry.arrays import Bools


def require_score(score: float | None) -> None:
    if score is not None and (isinstance(score, bool) or not isinstance(score, Real)):
        raise InputError(f"a score of {score!r} is not a number", "Give one from 0 to 1 for all classes, such as 0.3.")
    if score is not None and not 0 <= score <= 1:
        raise InputError(f"a score of {score} is not between 0 and 1", "Give one that is, such as 0.3.")


def chosen_thresholds(card: ModelCard, score: float | None) -> Thresholds:
    """The model's own, unless the user gives one for all classes."""
    require_score(score)
    return card.thresholds if score is None else Thresholds(score)


def chosen_classes(known: ClassMap, names: Sequence[str] | None, owner: str = "the model") -> Bools:
    """For each known class, whether it is among the names. With no names, all are."""
    wanted = [names] if isinstance(names, str) else () if names is None else names
    if isinstance(wanted, dict) or not isinstance(wanted, Collection) or not all(isinstance(n, str) for n in wanted):
        raise InputError(f"classes cannot be {names!r}", f"Give a list of names, such as {list(known.names[:1])}.")
    if unknown := [name for name in wanted if name not in known.names]:
        raise InputError(f"{owner} has no class named {unknown[0]!r}", suggest(unknown[0], known.names))
    return np.array([not len(wanted) or name in wanted for name in known.names])
