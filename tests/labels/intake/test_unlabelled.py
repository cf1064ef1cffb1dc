import pytest

from tests.label_sets import IMAGE, codes, labelme, names, read, voc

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
