"""Which parts of an image are ignore regions, and that they follow their pixels into a sample."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from PIL import Image

from foveal import Instances, Preparation
from foveal.core.classes import ANY_OBJECT
from foveal.core.seeds import Stream
from foveal.geometry.masks import Patch, Rle, mask_array
from foveal.labels.dataset import Split
from foveal.labels.reading import read_dataset
from foveal.loading.augment.settings import CopyPaste
from foveal.loading.clips import Clip
from foveal.loading.ignore_regions import regions_of
from foveal.loading.image_source import ImageSource
from foveal.loading.loader import BatchDataset
from foveal.loading.sampling import BatchRequest, SampleKey
from foveal.loading.tiles import cut_into_tiles
from tests.loading.augment.test_pipeline import PLAIN, SLANTED, SSD, UPRIGHT, Rectangles, covered

AUGMENTS = UPRIGHT | SLANTED | {"ssd": SSD, "paste": msgspec.structs.replace(PLAIN, copy_paste=CopyPaste())}


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    """In each image a red object, and a green crowd."""
    folder, clips = tmp_path_factory.mktemp("crowds"), Rectangles().clips
    files = [folder / f"{index}.png" for index in range(len(clips))]
    for file, (image, _) in zip(files, clips, strict=True):
        Image.fromarray(image).save(file)
    objects = [own.replace(classes=[0, 0], crowd=[False, True]) for _, own in clips]
    return Split.from_instances(ANY_OBJECT, files, [image.shape[:2] for image, _ in clips], objects)


def samples(split, augment, times=()):
    sampler = BatchDataset({"train": ImageSource(split)}, Preparation(size=(96, 128)))
    for seed in range(24):
        draw = SampleKey(seed % len(split), Stream.SAMPLE, (0, 0), augment, times=times)
        request = BatchRequest(seed, (draw,), (96, 128), clip=Clip() if times else None)
        yield from zip(*sampler.sample(request, draw), strict=True)


@pytest.mark.parametrize("times", [(), (0, 9)], ids=["still", "clip"])
@pytest.mark.parametrize("name", AUGMENTS)
def test_a_region_follows_its_pixels(split, name, times):
    seen = 0
    for image, objects in samples(split, AUGMENTS[name], times):
        regions, green = objects.boxes[objects.crowd], image[..., 1] > 40
        # A pasted object brings along whatever it overlaps.
        pasted = covered(objects.boxes[~objects.crowd] if name == "paste" else [], image.shape, 1.5)
        assert (green & ~covered(regions, image.shape, 2) & ~pasted).sum() <= 0.003 * green.size
        if name not in SLANTED:
            assert (green | pasted)[covered(regions, image.shape, -1.5)].all()
        assert name != "paste" or len(regions) <= 1
        seen += len(regions)
    assert seen >= 16


@pytest.mark.parametrize("name", AUGMENTS)
def test_regions_change_nothing_else_about_a_sample(split, name):
    both = samples(split, AUGMENTS[name]), samples(split.keep_objects(~split.crowd), AUGMENTS[name])
    for (image, objects), (plain_image, plain) in zip(*both, strict=True):
        assert np.array_equal(image, plain_image)
        assert np.array_equal(objects.without_crowds().boxes, plain.boxes)


def test_a_crowd_with_a_mask_is_the_boxes_of_its_pieces():
    bitmap = np.zeros((40, 60), bool)
    bitmap[2:10, 3:9] = bitmap[30:38, 45:60] = True
    speckled = Patch(0, 0, (np.indices((39, 59)) % 2 == 0).all(axis=0))
    boxes, masks = [[3, 2, 60, 38], [1, 1, 5, 5], [0, 0, 59, 39]], mask_array([Rle.from_bitmap(bitmap), None, speckled])
    crowds = Instances(boxes, [0] * 3, masks=masks, crowd=[True] * 3)
    split = Split.from_instances(ANY_OBJECT, ["a.png"], [(40, 60)], [crowds])
    assert regions_of(split, 0).tolist() == [[3, 2, 9, 10], [45, 30, 60, 38], *boxes[1:]]


def test_the_people_whom_motchallenge_does_not_score_are_regions(tmp_path):
    (folder := tmp_path / "MOT17-02" / "gt").mkdir(parents=True)
    (frames := folder.with_name("img1")).mkdir()
    for frame in (1, 2):
        Image.new("RGB", (100, 50)).save(frames / f"{frame:06}.jpg")
    rows = [(1, 1, 1), (1, 0, 7), (1, 0, 3), (2, 1, 1), (2, 0, 1)]
    lines = (f"{frame},{n + 1},{10 * n},5,8,20,{flag},{kind},1\n" for n, (frame, flag, kind) in enumerate(rows))
    (folder / "gt.txt").write_text("".join(lines))
    (split,) = read_dataset(str(tmp_path)).splits.values()
    assert [regions_of(split, image).tolist() for image in (0, 1)] == [[[10, 5, 18, 25]], [[40, 5, 48, 25]]]


def test_what_a_tile_shows_but_does_not_label_is_a_region():
    sliver, small, crowd = [97, 10, 137, 50], [20, 20, 28, 28], [60, 60, 120, 90]
    objects = Instances([sliver, small, crowd], [0] * 3, crowd=[False, False, True])
    split = Split.from_instances(ANY_OBJECT, ["a.png"], [(100, 180)], [objects])
    tiles = cut_into_tiles(split, 100)
    views = [ImageSource(tiles).objects(index)[0] for index in range(3)]
    assert [view.boxes[view.crowd].tolist() for view in views[:2]] == [
        [[60, 60, 100, 90], [97, 10, 100, 50]],
        [[0, 60, 40, 90]],
    ]
    assert views[2].boxes[views[2].crowd].tolist() == [crowd, small]
    assert [len(view.without_crowds()) for view in views] == [1, 1, 1]
    # Runs resume only while this stays as it is.
    assert tiles.fingerprint()["tiles"] == "2bbb5d14f7e3a0aa"


def test_a_region_is_drawn_in_no_colour_and_with_no_name():
    grey = np.full((60, 60, 3), 128, np.uint8)
    drawn = replace(Instances([[10, 20, 50, 50]], [0]), crowd=[True]).draw(grey)
    assert np.unique(drawn[20:50, 10:50].reshape(-1, 3), axis=0).tolist() == [[0] * 3, [128] * 3, [255] * 3]
    assert (drawn[:20] == 128).all()
