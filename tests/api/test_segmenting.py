"""Masks, from the labels to the predictions, as a user meets them."""

import json
import shutil
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import foveal
from foveal.cli.main import main
from foveal.labels.reading import read_dataset
from tests.engine.runs import lines
from tests.metrics.oracle import pycocotools_scores

BRIEFLY = {"backbone": "test_resnet", "weights": "none", "epochs": 1, "device": "cpu"}


def without_masks(scenes, folder, which):
    shutil.copytree(scenes, folder)
    for file in (folder / "annotations").iterdir():
        labels = json.loads(file.read_text())
        for annotation in labels["annotations"][which]:
            del annotation["segmentation"]
        file.write_text(json.dumps(labels))
    return folder


def test_labels_with_masks_give_a_segmenter_chosen_by_mask_ap(trained):
    assert foveal.load(trained).card.task == "segment"
    assert trained.metrics["segm"]["AP"] == max(line["segm"]["AP"] for line in lines(trained.path, "evaluation"))
    assert trained.metrics["segm"]["AP50"] > 0.8


def test_train_eval_score_and_pycocotools_agree_on_masks(trained, scenes, tmp_path, capsys):
    assert main(["predict", str(trained.path), str(scenes / "images" / "val"), "--score", "0.001", "--json"]) == 0
    printed, labels = capsys.readouterr().out, json.loads((scenes / "annotations" / "val.json").read_text())
    results = [
        {"image_id": number, "category_id": found["class_id"], "score": found["score"], "segmentation": found["mask"]}
        for number, image in enumerate(map(json.loads, printed.splitlines()), 1)
        for found in image["objects"]
    ]
    (tmp_path / "lines.jsonl").write_text(printed)
    (tmp_path / "results.json").write_text(json.dumps(results))
    images = ([row for row in results if row["image_id"] == image["id"]] for image in labels["images"])
    kept = [{**row} for rows in images for rank, row in enumerate(rows[:300]) if rank < 100 or row["score"] >= 0.05]
    scored = [foveal.score(tmp_path / name, scenes) for name in ("lines.jsonl", "results.json")]
    for rows, both in ((results, scored), (kept, [trained.metrics, foveal.evaluate(trained, scenes)])):
        expected = pycocotools_scores(labels, rows, kind="segm")
        for metrics in both:
            assert {name: metrics["segm"][name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert main(["score", str(tmp_path / "lines.jsonl"), str(scenes), "--class-agnostic"]) == 0
    table = capsys.readouterr().out
    assert "CorLoc" in table
    assert "masks" in table


def test_a_label_file_scores_as_predictions(scenes):
    metrics = foveal.score(scenes / "annotations" / "val.json", scenes, class_agnostic=True)
    assert (metrics["bbox"]["AP"], metrics["segm"]["AP"], metrics["bbox"]["CorLoc"]) == pytest.approx((1, 1, 1))


@pytest.mark.parametrize(
    "mask",
    [{"size": [9, 9], "counts": [81]}, {"size": [96, 96], "counts": "~~"}, {"size": [96, 96], "counts": [5]}, [[1, 2]]],
)
def test_a_mask_that_does_not_fit_is_refused(scenes, tmp_path, mask):
    result = {"image_id": 1, "category_id": 1, "score": 1, "bbox": [0, 0, 5, 5], "segmentation": mask}
    (tmp_path / "results.json").write_text(json.dumps([result]))
    with pytest.raises(foveal.InputError, match=r"image 1: a mask is damaged, or is not for 96 x 96"):
        foveal.score(tmp_path / "results.json", scenes)


def test_masks_come_at_the_original_size_and_one_at_a_time(trained, scenes):
    model, picture = foveal.load(trained), Image.open(scenes / "images" / "val" / "val-0001.jpg")
    enlarged = np.asarray(picture.resize((1536, 1536), Image.Resampling.NEAREST))
    small = model.predict(picture, score=0.001)
    tracemalloc.start()
    large = model.predict(enlarged, score=0.001)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(large) > 30
    assert peak < 8 * 1536**2
    shrunk, own = large.masks[0].to_bitmap()[8::16, 8::16], small.masks[0].to_bitmap()
    assert (shrunk & own).sum() > 0.95 * (shrunk | own).sum()


@pytest.mark.parametrize("format", ["coco", "yolo", "labelme", "cvat"])
def test_masks_become_pre_labels(trained, scenes, tmp_path, format):
    file = scenes / "images" / "val" / "val-0002.jpg"
    (found,) = foveal.predict(trained, file, score=0.05, out=tmp_path / "out", to=format)
    (split,) = read_dataset(tmp_path / "out").splits.values()
    assert len(split.boxes) == len(found) > 0
    for written, mask in zip(split.objects(0).masks, found.masks, strict=True):
        wrong = mask.area() if written is None else (written.to_rle(96, 96).to_bitmap() != mask.to_bitmap()).sum()
        assert wrong <= 0.02 * mask.area()


def test_detect_opts_out_and_can_start_from_a_segmenter(trained, tiny_scenes, tmp_path):
    run = foveal.train(tiny_scenes, out=tmp_path / "run", task="detect", weights=trained.path, epochs=1)
    model = foveal.load(run)
    assert (model.card.task, "segm" in run.metrics) == ("detect", False)
    assert model.predict(np.zeros((64, 64, 3), np.uint8), score=0).masks is None


def test_objects_with_no_mask_are_counted_and_pastes_are_pictured(tiny_scenes, tmp_path, capsys):
    data = without_masks(tiny_scenes, tmp_path / "data", slice(0, 10))
    pictures = []
    for name, changes in {"plain": {}, "pasted": {"augment.copy_paste": {}}}.items():
        run = foveal.train(
            data, out=tmp_path / name, set=changes | {"augment.colour": None, "augment.plain_views": False}, **BRIEFLY
        )
        assert "10 objects with no mask will train boxes alone" in capsys.readouterr().err
        assert min(line["losses"]["mask"] for line in lines(run.path, "update")) > 0
        pictures.append(min((run.path / "samples").glob("unfrozen*")).read_bytes())
    assert pictures[0] != pictures[1]


@pytest.mark.parametrize(
    ("masks", "options", "said"),
    [
        (False, {"task": "segment"}, "boxes, with no masks. Label masks"),
        (False, {"model": "rtmdet-ins-tiny"}, "boxes, with no masks. Label masks"),
        (False, {"set": {"augment.copy_paste.probability": 1}}, "copy-paste cuts objects out by their masks"),
        (True, {"model": "yolov8-n", "task": "segment"}, "yolov8-n has no mask head"),
        (True, {"model": "rtmdet-ins-tiny", "task": "detect"}, "always segments"),
    ],
)
def test_what_cannot_be_learnt_is_refused(tiny_scenes, tmp_path, masks, options, said):
    data = tiny_scenes if masks else without_masks(tiny_scenes, tmp_path / "data", slice(None))
    with pytest.raises(foveal.InputError, match=said):
        foveal.train(data, out=tmp_path / "run", **BRIEFLY, **options)
    assert not (tmp_path / "run").exists()


def test_masks_on_crowd_regions_alone_are_no_reason_to_segment(tiny_scenes, tmp_path):
    data = without_masks(tiny_scenes, tmp_path / "data", slice(1, None))
    file = data / "annotations" / "train.json"
    file.write_text(file.read_text().replace('"iscrowd": 0', '"iscrowd": 1', 1))
    assert foveal.load(foveal.train(data, out=tmp_path / "run", **BRIEFLY)).card.task == "detect"
