"""What the points of a set's keypoints are."""

import re
from collections.abc import Iterable, Sequence

import msgspec

COCO_SIGMAS = {
    "nose": 0.026,
    **{
        f"{side}_{joint}": sigma
        for joint, sigma in {
            "eye": 0.025,
            "ear": 0.035,
            "shoulder": 0.079,
            "elbow": 0.072,
            "wrist": 0.062,
            "hip": 0.107,
            "knee": 0.087,
            "ankle": 0.089,
        }.items()
        for side in ("left", "right")
    },
}
"""Of COCO's person, in its order (Lin et al., 2014)."""
USUAL_SIGMA = 0.05
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class Skeleton(msgspec.Struct, frozen=True, omit_defaults=True):
    """The K columns of `Instances.keypoints`: every point that some class has, once. Points go by their index here."""

    names: tuple[str, ...]
    links: tuple[tuple[int, int], ...] = ()
    """The lines that are drawn between points."""
    pairs: tuple[tuple[int, int], ...] = ()
    """The points that change places in a mirror. With none, keypoints are never mirrored."""
    sigmas: tuple[float, ...] = ()
    """Each point's tolerance in OKS. Where the labels give none, see `oks_sigmas`."""
    by_class: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """Each class's name and its points, in its own order. If empty, every class has them all."""

    def __post_init__(self) -> None:
        used = [*self.links, *self.pairs, *(points for _, points in self.by_class)]
        if any(not 0 <= point < len(self) for points in used for point in points):
            raise ValueError(f"a skeleton of {len(self)} points refers to one that it lacks")
        if self.sigmas and (len(self.sigmas) != len(self) or not all(sigma > 0 for sigma in self.sigmas)):
            raise ValueError(f"{len(self)} points need as many sigmas, all above 0")

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def union(cls, classes: Iterable[tuple[str, "Skeleton | None"]]) -> "Skeleton | None":
        """From each class's name and its own skeleton, or None. Points of one name share a column."""
        given = dict(classes)
        own = {name: skeleton for name, skeleton in given.items() if skeleton}
        names = tuple(dict.fromkeys(point for skeleton in own.values() for point in skeleton.names))
        columns = {
            name: tuple(map(names.index, skeleton.names if skeleton else ())) for name, skeleton in given.items()
        }

        def joined(field: str) -> tuple[tuple[int, int], ...]:
            ends = ((columns[name], pair) for name, skeleton in own.items() for pair in getattr(skeleton, field))
            return tuple(dict.fromkeys((points[first], points[second]) for points, (first, second) in ends))

        sigmas = {name: sigma for each in own.values() for name, sigma in zip(each.names, each.oks_sigmas, strict=True)}
        is_plain = not any(each.sigmas for each in own.values()) and cls(names).oks_sigmas == tuple(sigmas.values())
        is_shared = set(columns.values()) == {tuple(range(len(names)))}
        rest = () if is_plain else tuple(sigmas.values()), () if is_shared else tuple(columns.items())
        return cls(names, joined("links"), joined("pairs"), *rest) if names else None

    def points_of(self, class_name: str) -> tuple[int, ...]:
        return dict(self.by_class).get(class_name, ()) if self.by_class else tuple(range(len(self)))

    def of_class(self, class_name: str) -> "Skeleton | None":
        """The reverse of `union`."""
        points = self.points_of(class_name)

        def kept(pairs: Sequence[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
            return tuple((points.index(a), points.index(b)) for a, b in pairs if a in points and b in points)

        sigmas = tuple(self.sigmas[point] for point in points) if self.sigmas else ()
        names = tuple(self.names[point] for point in points)
        return Skeleton(names, kept(self.links), kept(self.pairs), sigmas) if points else None

    def indices_in(self, other: "Skeleton") -> list[int]:
        """For each point, the index of the one with its name in `other`, in any case and with any separators, or -1."""
        exact = {name: index for index, name in enumerate(other.names)}
        spelt = {_words(name): index for name, index in exact.items() if name not in self.names and _words(name)}
        return [exact.get(name, spelt.get(_words(name), -1)) for name in self.names]

    def counterparts_in(self, other: "Skeleton") -> list[int]:
        """The same, but as many points with none of the same names go by their order: YOLO's labels name none."""
        indices = self.indices_in(other)
        return list(range(len(self))) if len(self) == len(other) and max(indices) < 0 else indices

    @property
    def oks_sigmas(self) -> tuple[float, ...]:
        """Those given, or COCO's for exactly its person's points, or else the usual one for all."""
        spelt = ["_".join(_words(name)) for name in self.names]
        if self.sigmas or sorted(spelt) != sorted(COCO_SIGMAS):
            return self.sigmas or (USUAL_SIGMA,) * len(self)
        return tuple(COCO_SIGMAS[name] for name in spelt)

    @property
    def mirrored(self) -> list[int]:
        """For each point, the one that takes its place in a mirror."""
        partners = dict(self.pairs) | {second: first for first, second in self.pairs}
        return [partners.get(point, point) for point in range(len(self))]


def pairs_by_name(names: Sequence[str]) -> tuple[tuple[int, int], ...]:
    """The points whose names differ only by left and right, or L and R. None if any such point has no partner."""
    spelt = [_words(name) for name in names]
    opposites = [tuple(_OTHER_SIDE.get(word, word) for word in words) for words in spelt]
    if any(opposite not in spelt for opposite in opposites):
        return ()
    return tuple((point, other) for point, other in enumerate(map(spelt.index, opposites)) if point < other)


def _words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORDS.findall(name))
