"""Runs an export like any other model."""

from pathlib import Path

from foveal.core.instances import Instances
from foveal.geometry import GEOMETRIES
from foveal.geometry.arrays import Pixels
from foveal.inference.exports.description import Description, read_description
from foveal.inference.exports.runtime import Runtime
from foveal.inference.runner import Runner

_CROWDED = 100
"""From so many objects on, a graph of format 1 may have run out of candidates or masks, short of `max_objects`."""


class Exported(Runner):
    def __init__(self, runtime: type[Runtime], path: Path, device: str | None) -> None:
        self._runtime = runtime(path, device)
        self.description = read_description(self._runtime.metadata, path, Description)
        super().__init__(self.description.card.preparation, self.description.max_objects, self._runtime.on_cpu)

    def run(self, pixels: Pixels, min_score: float, limit: int | None = None) -> list[Instances]:
        if self.description.format > 1 and limit:
            return [objects[objects.confidence >= min_score] for objects in self._run(pixels, -limit)]
        found = self._run(pixels, min_score)
        if self.description.format > 1 or limit or max(map(len, found)) < _CROWDED:
            return found
        # Where a threshold of 0 gives no more, it was not the threshold that ended the list.
        pairs = zip(found, self._run(pixels, 0), strict=True)
        return [objects.replace(limit_reached=len(objects) == len(every) >= _CROWDED) for objects, every in pairs]

    def _run(self, pixels: Pixels, min_score: float) -> list[Instances]:
        found, size = [], self.preparation.size
        for own in self._runtime.objects(pixels, min_score):
            decoders = {each.field: self.description.decoder(each) for each in GEOMETRIES if each.field in own}
            columns = {name: decoder.column(own[name], own["boxes"], size) for name, decoder in decoders.items()}
            found.append(Instances(own["boxes"], own["classes"], own["scores"]).replace(**columns))
        return found
