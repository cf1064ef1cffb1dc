import pytest

import foveal
from foveal.labels.reading import read_dataset
from tests.label_sets import IMAGE, coco, codes, cvat_video, labelme, make, names, read, via, voc

ROW = "0 0.25 0.5 0.3 0.5"
LABELS = {
    "yolo": {"a.txt": ROW, "b.txt": ""},
    "voc": {"a.xml": voc(("cat", 1, 2, 3, 4)), "b.xml": voc(filename="b.jpg")},
    "voc with lists": {
        "a.xml": voc(("cat", 1, 2, 3, 4)),
        "b.xml": voc(filename="b.jpg"),
        "ImageSets/Main/train.txt": "a\nb\nc\nd\ne\n",
    },
    "labelme": {"a.json": labelme(("rectangle", [[1, 2], [3, 4]])), "b.json": labelme(imagePath="b.jpg")},
}
JOBS = ["cvat's coco", "label studio's coco", "cvat", "via", "createml"]


@pytest.mark.parametrize("format", LABELS)
def test_where_most_images_have_no_file_only_an_empty_one_is_background(tmp_path, format):
    dataset = read(tmp_path, LABELS[format] | {f"{stem}.jpg": IMAGE for stem in "abcde"})
    assert list(names(dataset).values()) == [["a.jpg", "b.jpg"]] and codes(dataset).count("image-unlabelled") == 3


@pytest.mark.parametrize(
    ("labelled", "bare", "expected"),
    [
        ("train/a train/b val/c", "train/x test/u test/v test/w test/y", {"train": 3, "val": 1}),
        ("train/a train/b train/c train/d val/e", "train/x val/y val/z", {"train": 5, "val": 1}),
        ("train/a val/b val/c", "train/w train/x train/y val/z", {"train": 1, "val": 2}),
        ("train/a train/b train/c train/day/d", "train/day/x train/day/y train/empty/z", {"train": 5}),
    ],
)
def test_a_few_are_background_unless_their_split_folder_or_set_is_mostly_unlabelled(tmp_path, labelled, bare, expected):
    files = {f"labels/{path}.txt": ROW for path in labelled.split()}
    files |= {f"images/{path}.jpg": IMAGE for path in f"{labelled} {bare}".split()}
    dataset = read(tmp_path, files | {"data.yaml": "train: images/train\nval: images/val\ntest: images/test"})
    assert {name: len(split) for name, split in dataset.splits.items()} == expected


def listing(format, stems):
    """Of these images, only the first has an object."""
    files, box = [f"{stem}.jpg" for stem in stems], '<box label="cat" xtl="1" ytl="2" xbr="3" ybr="4"/>'
    images = "".join(f'<image name="{name}">{"" if at else box}</image>' for at, name in enumerate(files))
    regions = via({"name": "rect", "x": 1, "y": 2, "width": 3, "height": 4})["a.jpg123"]["regions"]
    boxes = [{"label": "cat", "coordinates": {"x": 25, "y": 40, "width": 30, "height": 40}}]
    return (
        dict.fromkeys(files, IMAGE)
        | {
            "cvat's coco": {"l.json": coco(images=files) | {"licenses": [{"name": "", "id": 0, "url": ""}]}},
            "label studio's coco": {"l.json": coco(images=files) | {"info": {"contributor": "Label Studio"}}},
            "cvat": {"l.xml": f"<annotations>{images}</annotations>"},
            "via": {
                "l.json": {name: {"filename": name, "regions": [] if at else regions} for at, name in enumerate(files)}
            },
            "createml": {
                "l.json": [{"image": name, "annotations": [] if at else boxes} for at, name in enumerate(files)]
            },
        }[format]
    )


@pytest.mark.parametrize("format", JOBS)
@pytest.mark.parametrize(
    ("stems", "kept"), [("a b c d", 1), ("a b", 2), ("a background/b background/c d", 4), ("a.rf.1 b.rf.2 c.rf.3", 3)]
)
def test_the_empty_images_of_a_half_finished_job_are_left_out(tmp_path, format, stems, kept):
    dataset = read(tmp_path, listing(format, stems.split()))
    assert (len(dataset.splits["all"]), codes(dataset).count("image-unlabelled")) == (kept, len(stems.split()) - kept)


@pytest.mark.parametrize("format", JOBS)
def test_those_of_a_set_that_was_split_are_background(tmp_path, format):
    parts = {"train": listing(format, "abcd"), "val": listing(format, "efg")}
    dataset = read(tmp_path, {f"{split}/{name}": file for split in parts for name, file in parts[split].items()})
    assert {name: len(split) for name, split in dataset.splits.items()} == {"train": 4, "val": 3}
    assert "image-unlabelled" not in codes(dataset)


def test_a_split_with_no_labels_is_not_background(tmp_path):
    files = {"train.json": coco(images=["a.jpg", "b.jpg", "c.jpg"])} | {f"{stem}.jpg": IMAGE for stem in "abcd"}
    dataset = read(tmp_path, files | {"test.json": coco(images=["d.jpg"]) | {"annotations": []}})
    assert names(dataset) == {"train": ["a.jpg", "b.jpg", "c.jpg"]}


@pytest.mark.parametrize(("name", "info"), [("l.json", None), ("val.json", {"contributor": "Label Studio"})])
def test_false_positives_count_in_a_coco_file_that_is_mostly_background(tmp_path, name, info):
    images, found = ["a.jpg", "b.jpg", "c.jpg"], {"category_id": 1, "bbox": [10, 20, 30, 40]}
    results = [found | {"image_id": 1, "score": 0.5}, found | {"image_id": 2, "score": 0.9}]
    make(tmp_path / "set", dict.fromkeys(images, IMAGE) | {name: coco(images=images) | {"info": info}})
    make(tmp_path / "found", {"results.json": results})
    scores = foveal.score(tmp_path / "found/results.json", tmp_path / "set" / name)
    assert scores["bbox"]["AP"] == pytest.approx(0.5)


@pytest.mark.parametrize(("last", "kept"), [(3, 4), (7, 12)])
@pytest.mark.parametrize("format", ["cvat", "mot"])
def test_so_are_the_frames_after_a_half_finished_videos_last_label(tmp_path, format, last, kept):
    labels = {
        "cvat": {"annotations.xml": cvat_video((0, 0, 0, 1), (last, 9, 1, 1), size=12)},
        "mot": {"gt/gt.txt": "".join(f"{frame},1,10,20,30,40\n" for frame in range(1, last + 2))},
    }[format]
    dataset = read(tmp_path, labels | {f"images/frame_{frame:06}.jpg": IMAGE for frame in range(12)})
    assert dataset.splits["all"].frames.tolist() == list(range(1, kept + 1))


@pytest.mark.parametrize("format", ["coco", "cvat", "yolo", "voc"])
def test_background_stays_background_through_convert(tmp_path, format):
    files = {"a.txt": ROW, "b.txt": "", "c.txt": ""} | {f"{stem}.jpg": IMAGE for stem in "abc"}
    foveal.convert(make(tmp_path / "in", files), tmp_path / "out", to=format)
    assert names(read_dataset(tmp_path / "out")) == {"all": ["a.jpg", "b.jpg", "c.jpg"]}


@pytest.mark.parametrize("config", [{}, {"data.yaml": "train: images"}])
def test_a_folder_with_no_labels_is_left_out_and_reported(tmp_path, config):
    files = {f"labels/done/{stem}.txt": ROW for stem in "abc"} | {f"images/done/{stem}.jpg": IMAGE for stem in "abc"}
    dataset = read(tmp_path, files | config | {"images/later/x.jpg": IMAGE, "images/later/y.jpg": IMAGE})
    assert list(names(dataset).values()) == [["a.jpg", "b.jpg", "c.jpg"]]
    assert sum(finding.count for finding in dataset.findings if finding.code == "image-unlabelled") == 2
