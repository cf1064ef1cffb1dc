import numpy as np
import pytest
from PIL import Image

from tests.label_sets import IMAGE, bitmaps, codes, make, names, objects, read, refusal

FOLDERS = {"PNGImages/a.png": IMAGE, "PedMasks/.keep": ""}


def two_objects(first, second, dtype=np.uint8):
    values = np.zeros((80, 100), dtype)
    values[:10, :20], values[50:, 60:] = first, second
    return values


def palette_image():
    """Two colours that are the same grey, and Pascal VOC's border."""
    values = two_objects(1, 2)
    values[30] = 255
    image = Image.fromarray(values).convert("P")
    image.putpalette([0, 0, 0, 255, 0, 0, 0, 130, 0] + [9] * 759)
    return image


def soft_edges():
    values = two_objects(255, 255)
    values[49, 60:], values[50, 60:] = np.arange(1, 41), np.arange(200, 240)
    return values


@pytest.mark.parametrize(
    "mask",
    [
        Image.fromarray(two_objects(1, 2)),
        Image.fromarray(two_objects(256, 513, np.uint16)),
        Image.fromarray(two_objects(255, 255)),
        Image.fromarray(two_objects(1, 1)),
        Image.fromarray(soft_edges()),
        Image.fromarray(np.asarray(palette_image())),
        palette_image(),
        Image.fromarray(np.stack([two_objects(0, 255), two_objects(130, 0), two_objects(0, 0)], axis=2)),
    ],
    ids=["grey", "16-bit", "black and white", "0 and 1", "soft edges", "grey with a border", "palette", "colours"],
)
def test_each_value_is_an_instance(tmp_path, mask):
    mask.save(make(tmp_path, FOLDERS) / "PedMasks/a_mask.png")
    dataset = read(tmp_path, {})
    assert (dataset.format, names(dataset)) == ("masks", {"all": ["a.png"]})
    assert objects(dataset) == [("object", 0, 0, 20, 10), ("object", 60, 50, 100, 80)]
    np.testing.assert_array_equal(bitmaps(dataset.splits["all"], 0), [two_objects(1, 0), two_objects(0, 1)])


def test_a_mask_of_another_size_is_refused(tmp_path):
    Image.fromarray(two_objects(1, 2)[:70]).save(make(tmp_path, FOLDERS) / "PedMasks/a.png")
    assert "a mask is 100 x 70, but its image 'a' is 100 x 80" in refusal(tmp_path, {})


def test_one_value_in_two_places_is_one_object_where_other_masks_number_their_instances(tmp_path):
    make(tmp_path, {"a_img.png": IMAGE, "b_img.png": IMAGE})
    Image.fromarray(two_objects(1, 1)).save(tmp_path / "a_masks.png")
    Image.fromarray(two_objects(1, 2)).save(tmp_path / "b_masks.png")
    assert read(tmp_path, {}).splits["all"].owners.tolist() == [0, 1, 1]


@pytest.mark.parametrize(("image_pages", "count"), [(1, 2), (2, 1)])
def test_every_page_of_a_mask_holds_objects_unless_the_image_is_a_stack_too(tmp_path, image_pages, count):
    pages = [two_objects(1, 0), two_objects(0, 1), np.ones((8, 10), np.uint8)]
    for folder, stack in (("masks", pages), ("images", pages[:image_pages])):
        (tmp_path / folder).mkdir()
        first, *rest = map(Image.fromarray, stack)
        first.save(tmp_path / folder / "a.tif", save_all=True, append_images=rest)
    dataset = read(tmp_path, {})
    assert objects(dataset) == [("object", 0, 0, 20, 10), ("object", 60, 50, 100, 80)][:count]
    assert ("bands-left-out" in codes(dataset)) == (image_pages > 1)
