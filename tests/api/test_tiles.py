import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import foveal
from foveal.cli.main import main
from foveal.core.instances import Instances
from foveal.geometry import BOXES
from foveal.geometry.boxes import box_ious
from foveal.geometry.masks import Patch, Rle, mask_array
from foveal.inference.evaluation import warn_if_crowded
from foveal.labels import dataset
from foveal.labels.dataset import Split
from foveal.labels.reading import read_dataset
from foveal.labels.scenes import CLASSES, write_scenes
from foveal.loading.tiles import cut_into_tiles
from foveal.metrics.detection import score_detections
from tests.engine.runs import After, Killed, die
from tests.learnable import colour_coded_large_scene
from tests.scenes import generate_large_scene
from tests.tiny import Tiny, resume_tiny, train_tiny


@pytest.fixture(scope="module")
def patchwork(scenes, tmp_path_factory):
    """The 16 validation scenes as one image, whose seams are not the tiles'."""
    val, folder = read_dataset(scenes).splits["val"], tmp_path_factory.mktemp("patchwork")
    image, parts = np.zeros((384, 384, 3), np.uint8), []
    for index, objects in enumerate(val.labels([BOXES])):
        top, left = 96 * (index // 4), 96 * (index % 4)
        image[top : top + 96, left : left + 96] = val.image(index)
        masks = (np.pad(mask.to_bitmap(), ((top, 288 - top), (left, 288 - left))) for mask in val.objects(index).masks)
        boxes = objects.boxes + np.array([left, top] * 2)
        parts.append(objects.replace(boxes=boxes, masks=mask_array(map(Rle.from_bitmap, masks))))
    write_scenes(folder, {"val": 1}, 384, generate=lambda *_: (image, Instances.concatenate(parts)))
    return folder


def labelled(size, boxes):
    return Split.from_instances(CLASSES, ["a.jpg"], [size], [Instances(boxes, np.zeros(len(boxes)))])


def test_cut_objects_are_clipped_or_dropped_and_the_whole_view_has_the_large_ones():
    sliver, halved, long = [95, 10, 115, 30], [90, 40, 110, 60], [10, 80, 170, 90]
    tiles = cut_into_tiles(labelled((100, 1060), [sliver, halved, long]), 100)
    assert tiles.objects(0).boxes.tolist() == [[90, 40, 100, 60], [10, 80, 100, 90]]
    assert tiles.objects(1).boxes.tolist() == [[15, 10, 35, 30], [10, 40, 30, 60], [0, 80, 90, 90]]
    assert np.diff(tiles.offsets).tolist() == [2, 3, 1, 0, 0, 1]
    assert tiles.sizes[-1].tolist() == [19, 200]
    assert tiles.objects(5).boxes[0] == pytest.approx(np.multiply(long, [200 / 1060, 0.19] * 2))


def test_tiles_show_their_part_and_each_image_is_decoded_once(tmp_path, monkeypatch):
    write_scenes(tmp_path, {"train": 2}, 400, generate=partial(generate_large_scene, count=40, sides=(16, 60)))
    split = read_dataset(tmp_path).splits["train"]
    tiles, images, reads, read_image = (
        cut_into_tiles(split, 128),
        [split.image(0), split.image(1)],
        [],
        dataset.read_image,
    )
    unstored = tiles.image(20)
    monkeypatch.setattr(dataset, "read_image", lambda *arguments: reads.append(1) or read_image(*arguments))
    tiles = replace(tiles, store=tmp_path / "tiles")
    for index in np.random.default_rng(0).permutation(np.flatnonzero(~tiles.is_whole)):
        image, (left, top, right, bottom) = tiles.images[index], tiles.windows[index]
        assert np.abs(tiles.image(index) - images[image][top:bottom, left:right].astype(int)).mean() < 2
        rows = tiles.rows[tiles.offsets[index] : tiles.offsets[index + 1]]
        wholes = [split.masks.mask(row, 400, 400).to_bitmap()[top:bottom, left:right] for row in rows]
        masks = [mask.to_rle(128, 128).to_bitmap() for mask in tiles.objects(index).masks]
        assert np.array_equal(masks, [whole for whole in wholes if whole.any()])
    assert len(reads) == 2
    (tmp_path / "tiles" / "20.jpg").write_bytes(b"")
    assert (tiles.image(20) == unstored).all()


def test_tiles_keep_a_models_accuracy_on_an_image_too_large_for_it(trained, patchwork):
    whole = foveal.load(trained)
    model = foveal.load(whole, tile=96)
    assert (whole.tile, model.tile) == (None, 96)
    scores = foveal.evaluate(model, patchwork)
    for kind in ("bbox", "segm"):
        assert scores[kind]["AP50"] > 0.8 * trained.metrics[kind]["AP50"]
    assert foveal.evaluate(whole, patchwork)["bbox"]["AP50"] < 0.1


def test_eval_takes_the_flag(trained, patchwork, capsys):
    assert main(["eval", str(trained.path), str(patchwork), "--json", "--tile=96"]) == 0
    assert json.loads(capsys.readouterr().out)["bbox"]["AP50"] > 0.8 * trained.metrics["bbox"]["AP50"]


def test_ap_counts_as_many_detections_as_the_fullest_image_needs():
    corners = np.mgrid[:20, :20].reshape(2, -1).T * 10
    masks = mask_array(Patch(x, y, np.ones((8, 8), bool)).to_rle(200, 200) for x, y in corners)
    objects, sizes = [Instances(np.hstack([corners, corners + 8]), np.zeros(400), masks=masks)], np.array([[200, 200]])
    metrics = score_detections(objects, objects, CLASSES, sizes)
    for kind in ("bbox", "segm"):
        assert [metrics[kind][key] for key in ("AP", "AR", "AR100", "max_detections")] == [1, 1, 0.25, 400]


def test_small_objects_in_a_large_image_are_not_buried_by_their_captions():
    drawn = Instances([[1500, 1020, 1520, 1040]], [0], [0.9]).draw(np.zeros((2000, 3000, 3), np.uint8))
    assert drawn[1039, 1500].any()
    assert not drawn[1030, 1504:1516].any()
    assert drawn.any(axis=(1, 2)).sum() < 40


def test_predict_takes_the_flag(trained, patchwork, capsys, tmp_path):
    val = read_dataset(patchwork).splits["val"]
    assert main(["predict", str(trained.path), str(val.path(0)), "--json", "--tile=96", f"--out={tmp_path}"]) == 0
    boxes = np.array([found["box"] for found in json.loads(capsys.readouterr().out)["objects"]])
    assert (box_ious(val.boxes, boxes) > 0.5).any(axis=1).mean() > 0.7
    assert (tmp_path / "val-0001.jpg").exists()


def test_a_model_learns_from_tiles_what_is_too_small_in_the_whole_image(tmp_path):
    write_scenes(tmp_path / "data", {"train": 3, "val": 1}, 256, generate=partial(colour_coded_large_scene, count=60))
    run = train_tiny(tmp_path / "data", tmp_path / "run", tile=64, epochs=18, set={"stages": [{"name": "only"}]})
    assert run.metrics["bbox"]["AP50"] > 0.7
    assert foveal.evaluate(foveal.load(run, network=Tiny(), tile=0), tmp_path / "data")["bbox"]["AP50"] < 0.1


def test_a_tiled_run_resumes_exactly_and_its_model_keeps_to_tiles(tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    write_scenes(data, {"train": 3, "val": 1}, 110, generate=partial(generate_large_scene, count=9))
    unbroken = train_tiny(data, tmp_path / "unbroken", tile=64)
    with pytest.raises(Killed):
        train_tiny(data, run, hooks=[After(8, die)], tile=64)
    with pytest.raises(foveal.InputError, match="--tile was 64, not 0"):
        resume_tiny(run, tile=0)
    assert resume_tiny(run, workers=1).model.read_bytes() == unbroken.model.read_bytes()
    assert unbroken.steps == 4 * (3 * (4 + 1) // 4)
    assert not list(run.glob("tiles*"))
    model = foveal.load(run, network=Tiny())
    assert (model.card.tile, model.tile, foveal.load(model, tile=0).tile) == (64, 64, None)
    assert foveal.evaluate(model, data) == unbroken.metrics != foveal.evaluate(foveal.load(model, tile=0), data)


@pytest.mark.parametrize("tile", [-1, 8, 64.5, True, "640"])
def test_a_tile_that_cannot_be_is_refused(tile, tiny_scenes, tmp_path):
    for call in (partial(foveal.load, "run"), partial(foveal.train, tiny_scenes, out=tmp_path)):
        with pytest.raises(foveal.InputError, match="--tile cannot be"):
            call(tile=tile)


def test_a_tracker_is_not_trained_on_tiles(tiny_scenes, tmp_path):
    with pytest.raises(foveal.InputError, match="a tracker cannot be trained on tiles"):
        foveal.train(tiny_scenes, out=tmp_path, task="track", tile=32)


@pytest.mark.parametrize(("spacing", "warnings"), [(50, 0), (5, 1)])
def test_with_tiles_it_is_a_tile_that_can_be_too_crowded(spacing, warnings, caplog):
    corners = np.mgrid[:20, :20].reshape(2, -1).T * spacing
    warn_if_crowded(labelled((1000, 1000), np.hstack([corners, corners + 4])), 300, tile=200)
    assert (
        len(caplog.records)
        == caplog.text.count("300 objects in a tile, too few for 1 image (a.jpg has 400)")
        == warnings
    )
