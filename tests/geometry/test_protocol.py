"""A third geometry, of which no code outside this file knows, goes wherever boxes and masks go."""

import pickle
import subprocess
import sys
from dataclasses import dataclass, fields

import numpy as np
import pytest
from PIL import Image

from foveal.core.classes import ClassMap
from foveal.core.instances import COLUMNS, Frame, Instances
from foveal.core.preprocessing import Preparation
from foveal.geometry import BOXES, GEOMETRIES, MASKS, Geometry
from foveal.geometry.masks import Patch, Polygons, mask_array
from foveal.geometry.warps import Warp, mirror, warp_points
from foveal.inference.runner import Runner
from foveal.inference.tiling import Tiler
from foveal.labels import predictions
from foveal.labels.dataset import Split
from foveal.loading.augment.pipeline import make_sample
from foveal.loading.augment.settings import Augment, Mixup
from foveal.loading.augment.spatial import Affine, Crop
from foveal.loading.ignore_regions import with_regions
from foveal.loading.tiles import cut_into_tiles

CLASSES, SIZE = ClassMap.numbered(["dot"]), (120, 160)
CENTRES = np.array([[24, 28], [130, 32], [76, 92]], np.float32)


class Points(Geometry):
    """One x and y for each object, or NaN."""

    field, noun, task, metric_key = "points", "point", "point", "points"
    dtype, shape, outlines = np.float32, (2,), False

    def present(self, column):
        return ~np.isnan(column[:, 0])

    def absent(self, count, like=None):
        return np.full((count, 2), np.nan)

    def warp(self, column, warp, boxes):
        moved = warp_points(column, warp.matrix)
        return np.where(((moved > boxes[:, :2]) & (moved < boxes[:, 2:])).all(axis=1)[:, None], moved, np.nan)

    def bounds(self, column):
        return np.tile(np.nan_to_num(column), 2)

    def areas(self, column, sizes):
        return np.zeros(len(column))

    def similarity(self, found, true, size, crowd, areas=None, boxes=None):
        return np.exp(-np.square(found[:, None] - true).sum(axis=2))

    def draw(self, column, pixels, colours, line):
        for x, y in column.astype(int):
            pixels[y, x] = 1, 2, 3

    def to_json(self, column, sizes):
        return column.tolist()

    def from_json(self, values, size):
        return np.array(values)


POINTS = Points()


@dataclass(frozen=True, eq=False, repr=False)
class Pointed(Instances):
    points: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class PointedSplit(Split):
    points: np.ndarray | None = None


class PointedDetection(predictions.Detection):
    point: list[float] | None = None


class PointedLine(predictions.ImagePrediction):
    objects: list[PointedDetection]


@pytest.fixture
def split(monkeypatch, tmp_path):
    """Registers the points, as their entry in `GEOMETRIES` and their field in each record would."""
    from foveal.loading.tiles import Tiles

    tiles = dataclass(frozen=True, eq=False, kw_only=True)(type("PointedTiles", (Tiles, PointedSplit), {}))
    changes = {"GEOMETRIES": (*GEOMETRIES, POINTS), "Instances": Pointed, "Tiles": tiles}
    changes |= {"Detection": PointedDetection, "ImagePrediction": PointedLine}
    for module in [module for name, module in sys.modules.items() if name.startswith("foveal.")]:
        for name in changes.keys() & vars(module).keys():
            monkeypatch.setattr(module, name, changes[name])
    monkeypatch.setitem(COLUMNS, "points", (POINTS.dtype, POINTS.shape))
    image = np.zeros((*SIZE, 3), np.uint8)
    for x, y in CENTRES.astype(int):
        image[y - 4 : y + 4, x - 4 : x + 4] = 255
    Image.fromarray(image).save(tmp_path / "a.png")
    objects = Pointed(np.hstack([CENTRES - 8, CENTRES + 8]), [0] * 3, points=CENTRES)
    return PointedSplit.from_instances(CLASSES, [tmp_path / "a.png"], [SIZE], [objects])


def labels(split, index=0):
    return split.objects(index, [POINTS])


def under_points(image, objects):
    x, y = objects.points[POINTS.present(objects.points)].astype(int).T
    return image[y, x, 0].tolist()


class Stills:
    def __init__(self, split):
        self.split, self.size = split, split.size

    def __len__(self):
        return 1

    def frames(self, index, halvings=0):
        return [np.dstack([self.split.image(0), np.zeros(SIZE, np.uint8)])]

    def objects(self, index):
        return [with_regions(labels(self.split), np.array([[0.0, 100, 20, 120]]))]


class Dots(Runner):
    """Finds the white squares that are whole."""

    def run(self, pixels, min_score, limit=None):
        import cv2

        found = []
        for image in pixels:
            _, _, stats, centres = cv2.connectedComponentsWithStats((image[..., 0] > 200).astype(np.uint8))
            points = centres[1:][stats[1:, 2] == stats[1:, 3]] + 0.5
            boxes = np.hstack([points - 3, points + 3])
            found.append(Pointed(boxes, [0] * len(points), [0.9] * len(points), points=points))
        return found


def test_every_per_object_field_is_a_geometry_or_does_not_depend_on_place():
    names = {field.name for field in fields(Instances)} - {"class_map", "frame", "limit_reached"}
    assert names == COLUMNS.keys()
    placeless = {"classes", "scores", "track_ids", "crowd", "areas", "embeddings", "ignored_classes"}
    assert names - placeless == {geometry.field for geometry in GEOMETRIES}


def test_a_split_holds_it(split):
    assert split.geometries == (BOXES, POINTS) and split.lacking(POINTS) == 0 and split.lacking(MASKS) == 3
    assert split.objects(0, [BOXES]).points is None
    assert labels(split.keep_objects(np.array([False, True, True]))).points.tolist() == CENTRES[1:].tolist()
    moved = PointedSplit(**vars(split) | {"points": CENTRES + 1})
    assert moved.fingerprint()["labels"] != split.fingerprint()["labels"]


@pytest.mark.parametrize(
    "augment",
    [Augment(mosaic=1, affine=Affine(rotation=40, shear=5), flip_vertical=0.5), Augment(crop=Crop(), mixup=Mixup())],
)
def test_augmentation_moves_it_with_the_pixels(split, augment):
    shades = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        [frame], [objects] = make_sample(Stills(split), 0, augment, Preparation(size=(160, 160)), (192, 192), random)
        shades += under_points(frame, objects)
    assert len(shades) > 20 and min(shades) > 120


def test_training_tiles_move_it_with_the_pixels(split):
    tiles = cut_into_tiles(split, 64)
    shades = [shade for view in range(len(tiles)) for shade in under_points(tiles.image(view), labels(tiles, view))]
    assert POINTS in tiles.geometries and len(shades) > 6 and min(shades) > 200


@pytest.mark.parametrize("tile", [64, 160])
def test_prediction_restores_it(split, tile):
    [found] = Tiler(Dots(Preparation(size=(320, 320)), None, on_cpu=True), tile).stream([split.image(0)], 0.5)
    np.testing.assert_allclose(found.points[found.points[:, 1].argsort()], CENTRES, atol=0.3)


def test_it_is_written_read_and_drawn(split, tmp_path):
    found = labels(split).replace(scores=[0.9] * 3, frame=Frame(160, 120, split.path(0)))
    (tmp_path / "found.jsonl").write_text(found.to_json())
    [read] = predictions.match_predictions(predictions.read_predictions(tmp_path / "found.jsonl"), split)
    assert read.points.tolist() == CENTRES.tolist()
    assert under_points(found.draw(split.image(0)), found) == [1, 1, 1]


@pytest.mark.parametrize(("across", "down", "mirrors"), [(0, 0, False), (1, 0, True), (0, 1, True), (1, 1, False)])
def test_a_warp_says_whether_it_mirrors(across, down, mirrors):
    turn = Affine(rotation=180, shear=10, perspective=0.001).draw(np.random.default_rng(0), SIZE)
    assert Warp.crop((0, 0, 50, 50), SIZE, SIZE).then(mirror(SIZE, across, down) @ turn).mirrors == mirrors


@pytest.mark.parametrize("geometry", [own for own in GEOMETRIES if own.outlines], ids=lambda own: own.field)
def test_every_outline_agrees_on_rectangles(geometry):
    boxes = np.array([[0, 0, 4, 4], [2, 2, 4, 6]], np.float32)
    column = geometry.or_boxes(Instances(boxes, [0, 0]).column(geometry), boxes)
    column = geometry.from_json(geometry.to_json(column, SIZE), SIZE)
    assert geometry.bounds(column).tolist() == boxes.tolist() and geometry.areas(column, SIZE).tolist() == [16, 8]
    assert geometry.similarity(column, column, SIZE, np.array([True, False])).tolist() == [[1, 0.2], [0.5, 1]]
    assert geometry.similarity(column[:0], column, SIZE, np.zeros(2, bool)).shape == (0, 2)
    assert pickle.loads(pickle.dumps(geometry)) is geometry


def test_compact_masks_are_the_same_and_smaller():
    masks = mask_array([Patch(5, 5, np.ones((90, 90), bool)), Polygons((np.array([[0.0, 0], [9, 0], [9, 9]]),)), None])
    compact = Instances(MASKS.bounds(masks), [0] * 3, masks=masks).compact(SIZE)
    assert MASKS.to_json(compact.masks, SIZE) == MASKS.to_json(masks, SIZE)
    assert MASKS.nbytes(compact.masks) < MASKS.nbytes(masks) / 3 and compact.boxes_only().geometries == (BOXES,)


def test_importing_geometries_loads_neither_opencv_nor_torch():
    script = "import sys, foveal.geometry; print(*sorted({'cv2', 'torch'} & sys.modules.keys()))"
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()
