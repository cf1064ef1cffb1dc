import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO

from foveal.core.classes import ClassMap
from foveal.core.decoding import Decoding
from foveal.core.errors import FovealError
from foveal.core.instances import Frame, Instances
from foveal.geometry import MASKS
from foveal.labels.formats import WRITERS
from foveal.labels.output.folder import Output
from foveal.labels.reading import read_dataset
from foveal.labels.writing import write_dataset, write_predictions
from tests.label_sets import IMAGE, bitmaps, generated, objects, picture, read


def by_content(split):
    """Each image's index by its bytes, since writers may rename and reorder."""
    return {split.path(index).read_bytes(): index for index in range(len(split))}


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("seed", range(6))
def test_generated_sets_round_trip_but_for_what_the_writer_says_is_lost(tmp_path, format, seed):
    source, holds = generated(tmp_path / "source", seed), WRITERS[format].HOLDS
    _, findings = write_dataset(source, tmp_path / "out", format)
    copy, said = read_dataset(tmp_path / "out"), " ".join(finding.message for finding in findings)
    assert (copy.format, list(copy.splits)) == (format, list(source.splits))
    assert ("crowd" not in said, "reduced to their boxes" not in said) == (holds.crowds, (MASKS in holds.geometries))
    assert not {finding.code for finding in copy.findings if finding.level == "warning"} - {"class-absent"}
    if holds.class_ids:
        assert copy.class_map == source.class_map
    for name, split in source.splits.items():
        split, other = split.keep_objects(~split.crowd | holds.crowds), copy.splits[name]
        assert by_content(other).keys() == by_content(split).keys()
        for content, index in by_content(split).items():
            expected, found = split.objects(index), other.objects(at := by_content(other)[content])
            assert (found.names.tolist(), found.crowd.tolist()) == (expected.names.tolist(), expected.crowd.tolist())
            np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.002)
            if (MASKS in holds.geometries) and MASKS in split.geometries:
                for mask, original in zip(bitmaps(other, at), bitmaps(split, index), strict=True):
                    assert (mask is None) == (original is None)
                    assert mask is None or (mask == original).all()


@pytest.mark.parametrize("format", ["mot", "cvat"])
def test_tracks_round_trip_with_their_gaps(tmp_path, format):
    rows = "1,4,1,2,3,4,1,1,1\n2,4,2,2,3,4,1,1,1\n4,4,9,2,3,4,1,1,1\n2,9,20,20,9,9,1,2,1\n"
    files = {f"train/{name}/img1/{frame:06d}.jpg": IMAGE for name in "ab" for frame in range(1, 6)}
    source = read(tmp_path / "source", files | {f"train/{name}/gt/gt.txt": rows for name in "ab"})
    write_dataset(source, tmp_path / "out", format)

    def tracks(dataset):
        split = dataset.splits["train"]
        sequences = [split.sequences[index].name for index in split.sequence_indices[split.owners]]
        return sorted(zip(sequences, split.frames[split.owners], split.track_ids, objects(dataset), strict=True))

    assert tracks(read_dataset(tmp_path / "out")) == tracks(source) and len(tracks(source)) == 8


def test_pycocotools_opens_coco(tmp_path):
    split = (source := generated(tmp_path / "source", 0)).splits["val"]
    write_dataset(source, tmp_path / "out", "coco")
    oracle = COCO(tmp_path / "out/annotations/val.json")
    for index, image in enumerate(oracle.dataset["images"]):
        assert (tmp_path / "out/images/val" / image["file_name"]).is_file()
        rows = oracle.imgToAnns[image["id"]]
        assert [oracle.cats[row["category_id"]]["name"] for row in rows] == split.objects(index).names.tolist()
        for row, mask in zip(rows, bitmaps(split, index), strict=True):
            assert row["segmentation"] == [] if mask is None else (oracle.annToMask(row) == mask).all()


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_supervision_opens_what_is_written(tmp_path, format):
    from supervision import DetectionDataset

    source = generated(tmp_path / "source", 1)
    split = source.splits["all"].keep_objects(~source.splits["all"].crowd)
    write_dataset(replace(source, splits={"all": replace(split, masks=None)}), out := tmp_path / "out", format)
    opener, *paths = {
        "coco": (DetectionDataset.from_coco, "images/all", "annotations/all.json"),
        "yolo": (DetectionDataset.from_yolo, "images/all", "labels/all", "data.yaml"),
        "voc": (DetectionDataset.from_pascal_voc, "JPEGImages", "Annotations"),
    }[format]
    opened = opener(*(str(out / path) for path in paths))
    found = {path.rpartition("/")[2]: detections for path, _, detections in opened}
    for index in range(len(split)):
        expected, theirs = split.objects(index), found[split.path(index).name]
        assert [opened.classes[key] for key in theirs.class_id] == expected.names.tolist()
        # supervision takes VOC's pixels to count from 1, and moves the corners by that.
        np.testing.assert_allclose(theirs.xyxy, expected.boxes, atol=1.01 if format == "voc" else 0.01)


@pytest.mark.parametrize("format", WRITERS)
def test_predictions_keep_their_scores_where_there_is_a_place(tmp_path, format):
    frames = [Frame(100, 80, picture(tmp_path / folder / "a.jpg")) for folder in ("day", "night")]
    found = [
        Instances(np.array([[10, 20, 40, 60]]), [1], [0.75], frame=frames[0]),
        Instances.empty().replace(frame=frames[1]),
    ]
    findings = write_predictions(found, ClassMap(("dog", "cat"), (3, 7)), tmp_path / "out", format, Decoding())
    copy = read_dataset(tmp_path / "out")
    assert objects(copy) == [("cat", 10, 20, 40, 60)] and len(copy.splits["all"]) == 2
    kept = format in ("coco", "labelme", "mot")
    assert copy.splits["all"].scores == ([0.75] if kept else None)
    assert any(finding.message == "scores: 1" for finding in findings) != kept
    write_predictions(found[1:], ClassMap(("dog",), (3,)), tmp_path / "none", format, Decoding())
    assert list((tmp_path / "none").rglob("*.jpg"))


def test_users_names_never_form_a_path(tmp_path):
    labels = {"images": [{"id": 1, "file_name": "../../../evil.jpg", "width": 9, "height": 9}]}
    labels |= {
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 2, 2]}],
        "categories": [{"id": 1, "name": "../x"}],
    }
    source = read(tmp_path / "a/b/source", {"labels.json": labels}, require_images=False)
    write_dataset(source, tmp_path / "a/b/out", "labelme")
    assert {file.relative_to(tmp_path / "a/b").as_posix() for file in tmp_path.rglob("*.*")} == {
        "source/labels.json",
        "out/all/evil.json",
    }
    assert json.loads((tmp_path / "a/b/out/all/evil.json").read_text())["shapes"][0]["label"] == "../x"
    names = Output(tmp_path)
    assert [names.free_name(name, "") for name in ("..", "a/b", "NUL", "x", "X")] == ["__", "a_b", "_NUL", "x", "X-5"]


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Output, "put", full)
    with pytest.raises(FovealError, match="the disk is full"):
        write_dataset(generated(tmp_path / "source", 0), tmp_path / "out", "coco")
    assert not list((tmp_path / "out").iterdir())
