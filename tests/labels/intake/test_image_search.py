import pytest

from tests.label_sets import IMAGE, coco, codes, make, names, objects, picture, read, refusal


@pytest.mark.parametrize(
    "written",
    [
        "photos\\a b.jpg",
        "C:\\Users\\me\\photos\\a b.jpg",
        "/home/me/a b.jpg",
        "../../elsewhere/a b.jpg",
        "a b.png",
        "A B.JPG",
        "a b",
        "/data/upload/1/a%20b.jpg",
    ],
)
def test_an_image_is_found_however_its_path_is_written(tmp_path, written):
    dataset = read(tmp_path, {"labels.json": coco(images=[written]), "photos/a b.jpg": IMAGE})
    assert dataset.splits["all"].path(0) == tmp_path / "photos/a b.jpg"


@pytest.mark.parametrize("absolute", [False, True])
def test_nothing_outside_the_folders_given_is_read(tmp_path, absolute):
    outside = picture(tmp_path / "private" / "a.jpg")
    files = {"labels.json": coco(images=[str(outside) if absolute else "../private/a.jpg"])}
    message = refusal(tmp_path / "set", files)
    assert f"is nowhere in {tmp_path / 'set'}" in message
    assert read(tmp_path / "set", files, require_images=False).splits["all"].path(0) == tmp_path / "set" / "a.jpg"
    assert read(tmp_path / "set", files, images=outside.parent).splits["all"].path(0) == outside


def test_an_ambiguous_base_name_is_an_error_that_lists_the_choices(tmp_path):
    images = {"day/a.jpg": IMAGE, "night/a.jpg": IMAGE}
    message = refusal(tmp_path, {"labels.json": coco(), **images})
    assert "day/a.jpg" in message and "night/a.jpg" in message
    dataset = read(tmp_path, {"labels.json": coco(images=["D:\\shots\\night\\a.jpg"])})
    assert dataset.splits["all"].path(0).parent.name == "night"


def test_splits_may_reuse_names_and_never_borrow_each_others_images(tmp_path):
    labels = coco(images=["a.jpg", "b.jpg"])
    files = {"annotations/train.json": labels, "annotations/val.json": labels}
    dataset = read(tmp_path, files | dict.fromkeys(["train2017/a.jpg", "train2017/b.jpg", "val2017/a.jpg"], IMAGE))
    assert [split.path(0).parent.name for split in dataset.splits.values()] == ["train2017", "val2017"]
    assert (len(dataset.splits["val"]), codes(dataset).count("image-missing")) == (1, 1)


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    make(tmp_path, {"set/labels.json": coco(), "store/a.jpg": IMAGE})
    (tmp_path / "set/images").symlink_to(tmp_path / "store")
    (tmp_path / "set/loop").symlink_to(tmp_path)
    (tmp_path / "set/dangling.jpg").symlink_to(tmp_path / "gone")
    assert read(tmp_path / "set", {}).splits["all"].path(0) == tmp_path / "set/images/a.jpg"


def test_label_studios_upload_prefix_is_passed_over_but_a_date_is_not(tmp_path):
    files = {f"labels/{stem}.txt": "0 0.5 0.5 0.2 0.2" for stem in ("00aadbd7-a", "20240131-b")}
    dataset = read(tmp_path, files | {"photos/a.jpg": IMAGE, "photos/b.jpg": IMAGE})
    assert (names(dataset), dataset.splits["all"].owners.tolist()) == ({"all": ["a.jpg", "b.jpg"]}, [0])
    assert {"image-renamed", "image-missing"} < set(codes(dataset))


def test_the_labels_of_two_images_are_never_merged_onto_one(tmp_path):
    labels = coco({}, {"image_id": 2, "bbox": [1, 2, 3, 4]}, images=["a.jpg", "a.png"])
    assert objects(read(tmp_path, {"labels.json": labels, "a.png": IMAGE})) == [("cat", 1, 2, 4, 6)]
    message = refusal(tmp_path, {"labels.json": coco(images=["day/a.png", "night/a.png"])})
    assert "'day/a.png' and 'night/a.png'" in message
