import pytest

from foveal.geometry import MASKS
from tests.label_sets import IMAGE, codes, names, objects, read, refusal, rotated, voc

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


def test_cvats_rotation_attribute_turns_the_box(tmp_path):
    turn = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    dataset = read(tmp_path, {"a.xml": voc(("cat", 30, 35, 70, 45), extra=turn), "a.jpg": IMAGE})
    assert (objects(dataset), codes(dataset)) == ([("cat", 45, 20, 55, 60)], [])
    assert rotated(dataset) == [(50, 40, 40, 10, 90)]


def test_a_cloned_repository_is_read_without_what_lies_beside_the_set(tmp_path):
    files = {f"Cells/Annotations/{n}.xml": voc(CAT) for n in "ab"} | {f"Cells/JPEGImages/{n}.jpg": IMAGE for n in "ab"}
    files |= {f"Cells/ImageSets/Main/{name}.txt": text for name, text in (("train", "a"), ("val", "b"))}
    files |= {"README.md": "# Cells", "example.jpg": IMAGE, "dataset/mxnet/test.py": "", ".git/a.xml": voc(CAT)}
    dataset = read(tmp_path, files | {"test.csv": "filename,cell_type,xmin,xmax,ymin,ymax\na.jpg,cat,10,40,20,60\n"})
    assert (names(dataset), codes(dataset)) == ({"train": ["a.jpg"], "val": ["b.jpg"]}, [])


def test_lists_tell_files_of_one_name_apart_by_their_folders(tmp_path):
    files = {f"Annotations/{n}/a.xml": voc((n, 1, 2, 3, 4)) for n in "xy"} | {
        f"JPEGImages/{n}/a.jpg": IMAGE for n in "xy"
    }
    dataset = read(tmp_path, files | {"ImageSets/Main/train.txt": "x/a", "ImageSets/Main/val.txt": "y/a"})
    assert (objects(dataset, "train"), objects(dataset, "val")) == ([("x", 1, 2, 3, 4)], [("y", 1, 2, 3, 4)])


def test_wrapped_objects_are_not_lost(tmp_path):
    labels = voc(CAT).replace("<object>", "<objects><Object>").replace("</object>", "</Object></objects>")
    assert objects(read(tmp_path, {"a.xml": labels, "a.jpg": IMAGE})) == [CAT]


@pytest.mark.parametrize(
    "shape",
    [
        {"cx": 50, "cy": 40, "w": 20 * 2**0.5, "h": 10 * 2**0.5, "angle": 0.785398},
        {"x1": 45, "y1": 25, "x2": 65, "y2": 45, "x3": 55, "y3": 55, "x4": 35, "y4": 35},
    ],
)
def test_an_oriented_box_gives_the_box_around_it_and_no_mask(tmp_path, shape):
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in shape.items())
    text = f"<annotation><object><type>robndbox</type><name>cat</name><robndbox>{box}</robndbox></object></annotation>"
    dataset = read(tmp_path, {"a.xml": text, "a.jpg": IMAGE})
    assert (objects(dataset), codes(dataset)) == ([("cat", 35, 25, 65, 55)], [])
    assert rotated(dataset) == [(50, 40, 28.3, 14.1, 45)]
    assert MASKS not in dataset.splits["all"].geometries


def test_a_track_id_is_kept_and_what_is_left_out_is_named(tmp_path):
    extra = "<attributes><attribute><name>track_id</name><value>3</value></attribute></attributes>"
    extra += "<pose>Unspecified</pose><truncated>0</truncated><polygon><x1>1</x1></polygon><keypoints/>"
    dataset = read(tmp_path, {"a.xml": voc(("cat", 10, 20, 40, 60), extra=extra), "a.jpg": IMAGE})
    assert (dataset.splits["all"].track_ids, codes(dataset)) == ([3], ["keypoints-unused", "fields-unused"])
    assert dataset.findings[1].message == "'polygon'"
