import pytest

from tests.label_sets import IMAGE, names, objects, read, refusal

CAT = {"label": "cat", "coordinates": {"x": 25, "y": 40, "width": 30, "height": 40}}


@pytest.mark.parametrize(("image", "boxes"), [("image", "annotations"), ("imagefilename", "annotation")])
def test_a_file_for_each_split(tmp_path, image, boxes):
    entries = [{image: "a.jpg", boxes: [CAT]}, {image: "b.jpg", boxes: []}]
    dataset = read(tmp_path, {"valid/_annotations.createml.json": entries, "valid/a.jpg": IMAGE, "valid/b.jpg": IMAGE})
    assert (dataset.format, names(dataset)) == ("createml", {"val": ["a.jpg", "b.jpg"]})
    assert objects(dataset) == [("cat", 10, 20, 40, 60)]


def test_a_file_for_each_image_follows_a_renaming_and_names_no_split(tmp_path):
    files = {"test_1.json": [{"image": "old.jpg", "verified": False, "annotations": [CAT]}], "test_1.jpg": IMAGE}
    files |= {"b.json": [{"image": "b.jpg", "annotations": []}], "b.jpg": IMAGE}
    assert names(read(tmp_path, files)) == {"all": ["b.jpg", "test_1.jpg"]}


def test_a_box_with_no_size_is_refused(tmp_path):
    entries = [{"image": "a.jpg", "annotations": [{"label": "cat", "coordinates": {"x": 1, "y": 2}}]}]
    assert "`width`" in refusal(tmp_path, {"labels.json": entries, "a.jpg": IMAGE})
