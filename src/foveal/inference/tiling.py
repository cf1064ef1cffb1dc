"""Predicts a large image as overlapping tiles and a whole view, after SAHI (Akyon et al., 2022)."""

from collections.abc import Iterable, Iterator
from itertools import starmap

from foveal.core.instances import Instances
from foveal.core.preprocessing import resize
from foveal.core.tiles import TileGrid
from foveal.geometry.arrays import Pixels
from foveal.inference.merging import CREDIBLE, merge_views
from foveal.inference.runner import SCORING_THRESHOLD, USUAL_LIMIT, Runner, T


class Tiler:
    """Stands in for a `Runner`. An image that fits in one tile is predicted as it is."""

    batch = 1
    """Images at a time: it is their tiles that are batched."""

    def __init__(self, predictor: Runner, tile: int) -> None:
        self._predictor, self._tile = predictor, tile

    def stream(
        self, images: Iterable[Pixels], min_score: float, limit: int | None = USUAL_LIMIT
    ) -> Iterator[Instances]:
        # Unlike a loop's variable, `map` lets go of each image before the next is decoded.
        return map(lambda image: self._predict(image, min_score, limit), images)  # noqa: C417

    def stream_tagged(
        self, images: Iterable[tuple[T, Pixels]], min_score: float, limit: int | None = USUAL_LIMIT
    ) -> Iterator[tuple[T, Instances]]:
        return starmap(lambda tag, image: (tag, self._predict(image, min_score, limit)), images)

    def _predict(self, image: Pixels, min_score: float, limit: int | None) -> Instances:
        grid = TileGrid(image.shape[0], image.shape[1], self._tile)
        if len(grid) == 1:
            return next(self._predictor.stream([image], min_score, limit))
        views = [image[top:bottom, left:right] for left, top, right, bottom in grid.windows.tolist()]
        # A low-confidence piece may complete a high-confidence one.
        least = min(min_score, max(CREDIBLE * min_score, SCORING_THRESHOLD))
        *tiles, whole = self._predictor.stream([*views, resize(image, *grid.whole_size)], least, limit)
        full = any(tile.limit_reached and (tile.confidence >= min_score).all() for tile in tiles)
        return merge_views(grid, tiles, whole, min_score).replace(limit_reached=full)


def tiled(predictor: Runner, tile: int | None) -> Runner | Tiler:
    return Tiler(predictor, tile) if tile else predictor
