import pytest

from tests.label_sets import IMAGE, codes, names, objects, read, refusal, voc

CAT = ("cat", 10.5, 20, 40, 60.25)


@pytest.mark.parametrize("size", [(100, 80), (0, 0), (50, 40), ("", "")])
def test_coordinates_are_as_written_and_the_size_is_the_images(tmp_path, size):
    dataset = read(tmp_path, {"a.xml": voc(CAT, size=size), "a.jpg": IMAGE})
    assert (objects(dataset), dataset.splits["all"].sizes.tolist()) == ([CAT], [[80, 100]])
    assert ("size-mismatch" in codes(dataset)) == (size == (50, 40))


@pytest.mark.parametrize("filename", ["b.jpg", "a", "", "old.jpg"])
def test_the_image_is_the_one_named_like_the_xml(tmp_path, filename):
    assert names(read(tmp_path, {"a.xml": voc(CAT, filename=filename), "a.jpg": IMAGE, "b.jpg": IMAGE})) == {
        "all": ["a.jpg"]
    }


def test_parts_are_not_objects_and_difficult_ones_are_not_scored(tmp_path):
    part = "<part><name>ear</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    dataset = read(tmp_path, {"a.xml": voc(CAT, extra=part + "<difficult>1</difficult>"), "a.jpg": IMAGE})
    assert (objects(dataset), dataset.splits["all"].crowd.tolist()) == ([CAT], [True])


def test_lists_give_the_splits_and_what_they_omit_is_reported(tmp_path):
    files = {f"Annotations/{n}.xml": voc(CAT) for n in "abcd"} | {f"JPEGImages/{n}.jpg": IMAGE for n in "abcde"}
    lists = {"trainval": "a\nb\nc\n", "train": "a\ne", "val": "b.jpg\n", "cat_train": "d 1\n"}
    files |= {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()} | {"SegmentationClass/a.png": IMAGE}
    dataset = read(tmp_path, files)
    assert names(dataset) == {"train": ["a.jpg", "c.jpg", "e.jpg"], "val": ["b.jpg"]}
    assert "outside-splits" in codes(dataset)


def test_a_decimal_comma_is_read_unless_it_may_mark_thousands(tmp_path):
    assert objects(read(tmp_path, {"a.xml": voc(("cat", "10,5", 20, 40, "60,25")), "a.jpg": IMAGE})) == [CAT]
    assert "object 1: <xmax> is '1,024'" in refusal(tmp_path, {"a.xml": voc(("cat", 1, 2, "1,024", 4))})
