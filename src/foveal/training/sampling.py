"""What each step's batch holds, as a function of the seed, the stage and the step."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from foveal.core.errors import InputError, suggest
from foveal.core.messages import counted
from foveal.core.seeds import Stream, generator
from foveal.engine.ranks import Ranks
from foveal.labels.groups import grouped
from foveal.loading.sampling import BatchRequest, SampleKey, draw_images
from foveal.training.recipe import Recipe, Stage


@dataclass(frozen=True)
class BatchSampler:
    recipe: Recipe
    seed: int
    image_counts: Mapping[str, int]
    """Of each source."""
    size: tuple[int, int]
    """The model's own."""
    ranks: Ranks
    priority: Sequence[int] = ()
    """The training images, in the order in which they enter a stage's pool. One that comes again gets a new view."""

    def request(self, stage: Stage, step: int) -> BatchRequest:
        """The batch of a step, over all ranks."""
        size = self.size
        if stage.sizes:
            options = stage.sizes.options(size)
            size = options[generator(self.seed, Stream.SIZE, step // stage.sizes.hold).integers(len(options))]
        if stage.window:
            size = min(size[0], stage.window), min(size[1], stage.window)
        keys = self._pooled_keys(stage, step) if stage.pool else self._keys(stage, step)
        return BatchRequest(self.seed, keys, size, stage.clip, is_window=bool(stage.window))

    def shards(self, stage: Stage, steps: Iterable[int], largest: bool = False) -> Iterator[BatchRequest]:
        """This rank's part of each step's batch; with `largest`, at the stage's largest size."""
        for step in steps:
            request = self.request(stage, step)
            if largest and stage.sizes:
                request = replace(request, size=max(stage.sizes.options(self.size), key=lambda size: size[0] * size[1]))
            yield replace(request, keys=request.keys[self.ranks.rank :: self.ranks.count])

    def view_count(self, stage: Stage) -> int:
        """About how many fixed views this rank meets in the stage."""
        distinct = {(source.name, augment) for source, augment in zip(stage.sources, stage.augments, strict=True)}
        views = stage.pool or (stage.views or 0) * sum(self.image_counts[name] for name, _ in distinct)
        return views // self.ranks.count

    def _pooled_keys(self, stage: Stage, step: int) -> tuple[SampleKey, ...]:
        batch = self.recipe.batch_in(stage, self.ranks.count)
        drawn = draw_images(self.seed, step, max(batch, stage.pool or 0), batch, batch, cached=True)
        return tuple(SampleKey(view[0], Stream.VIEW, view, stage.augment) for view in map(self._pooled_view, drawn))

    def _pooled_view(self, number: int) -> tuple[int, int]:
        """An image, and how often it has come before."""
        rounds, place = divmod(number, len(self.priority))
        places = self._places[image := self.priority[place]]
        return image, rounds * len(places) + places.index(place)

    @cached_property
    def _places(self) -> dict[int, list[int]]:
        return grouped(range(len(self.priority)), self.priority.__getitem__)

    def _keys(self, stage: Stage, step: int) -> tuple[SampleKey, ...]:
        keys: list[SampleKey] = []
        parts = _divide_batch(self.recipe, stage, self.ranks.count)
        for number, (source, augment) in enumerate(zip(stage.sources, stage.augments, strict=True)):
            (slots, stride), count = parts[number], self.image_counts[source.name]
            epoch = step // (count // stride)
            for image in draw_images(self.seed + number, step, count, stride, slots, cached=bool(stage.views)):
                # A clip is drawn anew at every step, even where its frames come from fixed views.
                if stage.views and not stage.clip:
                    stream, counters = Stream.VIEW, (image, (epoch + image) % stage.views)
                else:
                    stream, counters = Stream.SAMPLE, (step, len(keys))
                keys.append(SampleKey(image, stream, counters, augment, source.name))
        return tuple(keys)


def require_sources(recipe: Recipe, image_counts: Mapping[str, int], rank_count: int = 1) -> None:
    """Every stage's sources must be among those of the run, and able to fill their parts of a batch."""
    for stage in recipe.stages:
        if (batch := recipe.batch_in(stage, rank_count)) < len(stage.sources):
            cause = f"stage {stage.name} has {len(stage.sources)} sources, and a batch of only {batch}"
            raise InputError(cause, "Raise the batch, so that each has an image in it.")
        for source, (_, stride) in zip(stage.sources, _divide_batch(recipe, stage, rank_count), strict=True):
            cause = f"stage {stage.name} draws from the source {source.name!r}"
            if source.name not in image_counts:
                raise InputError(f"{cause}, which this run does not have", suggest(source.name, image_counts))
            if (count := image_counts[source.name]) < stride:
                cause = f"{cause} {stride} at a time, but it has only {counted(count, 'image')}"
                raise InputError(cause, "Lower its share, or the batch.")


def _divide_batch(recipe: Recipe, stage: Stage, rank_count: int) -> list[tuple[int, int]]:
    """Each source's slots in a batch, at least one, and how many of its images a step moves on by.

    The two differ only where the stage's batch is smaller than the recipe's, as an epoch keeps its number of steps.
    """
    batch, shares = recipe.batch_in(stage, rank_count), [source.share for source in stage.sources]
    slots = [1] * len(shares)
    for _ in range(batch - len(shares)):
        slots[max(range(len(shares)), key=lambda index: batch * shares[index] / sum(shares) - slots[index])] += 1
    return [(count, count * recipe.batch // batch) for count in slots]
