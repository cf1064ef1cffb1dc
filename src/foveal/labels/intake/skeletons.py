"""What label files say about a class's keypoints: their names, links, mirror pairs and sigmas."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from foveal.geometry.skeleton import Skeleton, pairs_by_name
from foveal.labels.findings import Code
from foveal.labels.intake.draft import Draft, clean_name
from foveal.labels.intake.points import distinct


def describe_points(
    draft: Draft, file: str | None, names: Any, links: Any = None, flips: Any = None, sigmas: Any = None
) -> Skeleton | None:
    """From the values as a file has them. Links count from 1, unless one has a 0; `flips` is YOLO's `flip_idx`."""

    def refuse(what: str, cause: str) -> tuple[()]:
        if (finding := Code.SKELETON_INVALID.at(file, f"{what} {cause}; left out")) not in draft.findings:
            draft.findings.append(finding)
        return ()

    if not (listed := _converted(names, list[str | int])):
        refuse("the points' names", "are not a list")
        return None
    names = distinct(clean_name(str(name)) or str(number) for number, name in enumerate(listed, 1))
    points = range(len(names))

    ends = _converted(links, list[tuple[int, int]]) or []
    first = 0 if any(0 in link for link in ends) else 1
    ends = [(start - first, end - first) for start, end in ends]
    if links and not (ends and all(point in points for link in ends for point in link)):
        ends = refuse("the skeleton's links", f"are not pairs of numbers from 1 to {len(names)}")

    partners = _converted(flips, list[int]) or []
    if flips and not (sorted(partners) == [*points] and all(partners[partners[at]] == at for at in points)):
        partners = refuse("`flip_idx`", f"does not pair up the points 0 to {len(names) - 1}")
    # An identity is what Roboflow writes when it knows no pairs.
    pairs, named = tuple((at, other) for at, other in enumerate(partners) if at < other), pairs_by_name(names)
    if pairs and (odd := next((pair for pair in named if pair not in pairs), None)):
        message = f"`flip_idx` does not pair {names[odd[0]]!r} with {names[odd[1]]!r}; it is followed all the same"
        draft.report(Code.SKELETON_INVALID, file, message)

    tolerances = _converted(sigmas, list[float]) or []
    if sigmas and not (len(tolerances) == len(names) and all(0 < sigma < 10 for sigma in tolerances)):
        tolerances = refuse("the sigmas", f"are not {len(names)} small numbers above 0")
    return Skeleton(names, tuple(ends), pairs or named, tuple(tolerances))


def declare_points(draft: Draft, file: str | None, label: int, skeleton: Skeleton) -> None:
    """Files that describe one class are joined by the points' names."""
    known = draft.class_points.setdefault(label, skeleton)
    if odd := [name for name in known.names + skeleton.names if (name in known.names) != (name in skeleton.names)]:
        message = f"only some files give {list(draft.labels)[label]!r} the point {odd[0]!r}; all points are kept"
        draft.report(Code.SKELETON_INVALID, file, message)
    if known != skeleton:
        draft.class_points[label] = joined(known, skeleton)


def joined(first: Skeleton, second: Skeleton) -> Skeleton:
    """Of one class. Where both say something of a point, the first holds."""
    both = Skeleton.union([("first", first), ("second", replace(second, pairs=() if first.pairs else second.pairs))])
    assert both is not None
    own = {name: sigma for one in (second, first) for name, sigma in zip(one.names, one.sigmas, strict=False)}
    sigmas = tuple(map(own.get, both.names, both.oks_sigmas)) if own else ()
    return Skeleton(both.names, both.links, both.pairs or pairs_by_name(both.names), sigmas)


def skeleton_of_set(draft: Draft, classes: Mapping[str, Skeleton | None]) -> Skeleton | None:
    """A picture is mirrored with all its objects, so the set has pairs only if they are right for every class."""
    whole = Skeleton.union(classes.items())
    if not (whole and whole.pairs):
        return whole
    known = {name for own in classes.values() if own and own.pairs for name in own.names}
    for name, own in classes.items():
        points = whole.points_of(name)
        if own and not (
            [whole.mirrored[point] for point in points] == [points[other] for other in own.mirrored]
            and (len(own) == 1 or known.issuperset(own.names))
        ):
            draft.report(
                Code.NO_MIRROR_PAIRS, None, f"those of other classes do not hold for {name!r}, so none is used"
            )
            return replace(whole, pairs=())
    return whole


def _converted(value: Any, kind: Any) -> Any:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(value, kind, strict=False)
    return None
