"""Each source shows flat rectangles on black, so that a sample's pixels tell where its objects really are."""

import cv2
import numpy as np
import pytest
from msgspec.structs import replace

from foveal import Instances, Preparation
from foveal.geometry.boxes import box_ious, box_sides, centred_in
from foveal.geometry.masks import Polygons, Rle, mask_array
from foveal.loading.augment.colour import HsvGain, HsvShift, Photometric, _map_hsv
from foveal.loading.augment.pipeline import make_sample
from foveal.loading.augment.settings import Augment, Mixup
from foveal.loading.augment.spatial import Affine, Crop, ZoomOut
from foveal.training.recipes import RECIPES

PLAIN = Augment(flip=0, fill=0)
SCALE = Affine(scale=(0.5, 1.6), translate=0.2)
UPRIGHT = {
    "letterbox": PLAIN,
    "flips": replace(PLAIN, flip=0.5, flip_vertical=0.5),
    "scale": replace(PLAIN, affine=SCALE),
    "mosaic": replace(PLAIN, mosaic=1.0),
    "mosaic, scaled": replace(PLAIN, mosaic=1.0, affine=SCALE, flip=0.5),
    "zoom out": replace(PLAIN, zoom_out=ZoomOut(probability=1, most=2)),
    "beta mixup": replace(PLAIN, mosaic=0.5, affine=SCALE, mixup=Mixup(kind="beta")),
    "jittered mixup": replace(PLAIN, mosaic=0.5, mixup=Mixup(), flip=0.5),
}
SLANTED = {
    "rotation": replace(PLAIN, affine=Affine(rotation=40, shear=10), flip=0.5),
    "perspective": replace(PLAIN, mosaic=0.5, affine=Affine(scale=(0.6, 1.2), rotation=10, perspective=0.001)),
}
SSD = replace(PLAIN, zoom_out=ZoomOut(most=2), crop=Crop(), flip=0.5)


class Rectangles:
    """Clips of two equal frames. A rectangle of class c lights channel c; the first has a polygon, the next an RLE."""

    def __init__(self):
        random = np.random.default_rng(0)
        self.clips = []
        for height, width in random.integers(90, 400, (12, 2)).tolist():
            image, boxes, masks = np.zeros((height, width, 3), np.uint8), [], []
            for channel in range(2):
                x1, y1 = (random.uniform(0, 0.55, 2) * (width, height)).astype(int)
                x2, y2 = (random.uniform(0.25, 0.45, 2) * (width, height)).astype(int) + np.array([x1, y1])
                image[y1:y2, x1:x2, channel] = 255
                boxes.append([x1, y1, x2, y2])
                polygon = Polygons((np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]], np.float32),))
                masks.append(Rle.from_bitmap(image[..., channel] > 0) if channel else polygon)
            image.flags.writeable = False
            objects = Instances(boxes, [0, 1], masks=mask_array(masks), track_ids=[1, 2])
            objects.boxes.flags.writeable = False
            self.clips.append((image, objects))

    def __len__(self):
        return len(self.clips)

    def size(self, index):
        return self.clips[index][0].shape[:2]

    def frames(self, index, halvings=0):
        return [self.clips[index][0]] * 2

    def objects(self, index):
        return [self.clips[index][1]] * 2


CLIPS = Rectangles()


def samples(augment, count=30):
    for seed in range(count):
        preparation = Preparation(size=(96, 128), fit="stretch" if seed % 3 == 0 else "letterbox")
        size = (128, 160) if seed % 2 else preparation.size
        yield make_sample(CLIPS, seed % len(CLIPS), augment, preparation, size, np.random.default_rng(seed))


def covered(boxes, shape, margin):
    rows, columns = np.indices(shape[:2]) + 0.5
    inside = np.zeros(shape[:2], bool)
    for x1, y1, x2, y2 in boxes:
        inside |= (columns > x1 - margin) & (columns < x2 + margin) & (rows > y1 - margin) & (rows < y2 + margin)
    return inside


@pytest.mark.parametrize("name", [*UPRIGHT, *SLANTED, "ssd"])
def test_boxes_and_masks_stay_on_their_objects(name):
    seen = 0
    for (image, _), (objects, _) in samples({**UPRIGHT, **SLANTED, "ssd": SSD}[name]):
        for channel in range(2):
            own, lit = objects[objects.classes == channel], image[..., channel] > 40
            if name != "ssd":  # Its crop leaves objects that are centred outside unlabelled.
                assert (lit & ~covered(own.boxes, image.shape, 1.5)).sum() <= 0.003 * lit.size
            if name not in SLANTED:
                assert lit[covered(own.boxes, image.shape, -1)].all()
            masks = [mask.to_rle(*lit.shape).to_bitmap() for mask in own.masks]
            for mask, box in zip(masks, own.boxes, strict=True):
                assert not mask[~covered([box], image.shape, 1)].any()
                assert (mask & ~lit).sum() <= 0.5 * box_sides(box[None]).sum()
            bright = (image[..., channel] > 200) & covered(own.boxes, image.shape, 0)
            assert (bright & ~np.any([np.zeros_like(lit), *masks], axis=0)).sum() <= box_sides(own.boxes).sum()
            seen += len(own)
    assert seen >= 30


@pytest.mark.parametrize("name", RECIPES)
def test_every_frame_of_a_clip_gets_the_same_treatment(name):
    for (first, second), (objects, again) in samples(RECIPES[name]("s").stages[0].augment, 8):
        assert np.array_equal(first, second)
        assert np.array_equal(objects.boxes, again.boxes)
        assert len(set(objects.track_ids.tolist())) == len(objects)


def test_an_unaugmented_sample_is_what_prediction_sees():
    preparation = Preparation(size=(96, 128))
    for index in range(len(CLIPS)):
        sample = make_sample(CLIPS, index, Augment(flip=0), preparation, preparation.size, np.random.default_rng(0))
        assert np.abs(sample.frames[0].astype(int) - preparation.prepare(CLIPS.frames(index)[0])).max() <= 6


def test_a_window_is_a_part_of_the_input_and_most_hold_an_object():
    preparation, holding = Preparation(size=(320, 320)), 0
    for seed in range(60):
        index, random = seed % len(CLIPS), np.random.default_rng(seed)
        (window, _), (objects, _) = make_sample(CLIPS, index, PLAIN, preparation, (96, 96), random, is_window=True)
        whole = make_sample(CLIPS, index, PLAIN, preparation, preparation.size, random).frames[0]
        assert cv2.matchTemplate(whole, window, cv2.TM_SQDIFF).min() < window.size
        for box, channel in zip(objects.boxes, objects.classes, strict=True):
            assert window[covered([box], window.shape, -2), channel].all()
        holding += bool(len(objects))
    assert 45 <= holding < 60


def test_small_boxes_are_dropped_after_resizing():
    def sides(least):
        augment = replace(UPRIGHT["mosaic, scaled"], min_box=least)
        return np.concatenate([box_sides(objects[0].boxes).min(axis=1) for _, objects in samples(augment)])

    everything = sides(0)
    assert everything.min() < 12
    assert sides(12).tolist() == everything[everything >= 12].tolist()


def test_the_crop_keeps_to_its_least_iou():
    boxes, random = np.array([[30.0, 30, 80, 80]]), np.random.default_rng(0)
    windows = [Crop(min_ious=(0.5,)).draw(random, (0, 0, 100, 100), boxes) for _ in range(60)]
    crops = [window for window in windows if window is not None]
    assert 10 < len(crops) < 60
    assert box_ious(np.array(crops), boxes).min() >= 0.5
    assert all(centred_in(boxes, window).all() for window in crops)


@pytest.mark.parametrize(
    ("colour", "low", "high"),
    [
        (HsvGain(hue=0, saturation=0, value=0.4), 60, 140),
        (HsvShift(hue=0, saturation=0, value=30), 70, 130),
        (Photometric(contrast=0), 68, 132),
        (Photometric(brightness_shift=0), 50, 150),
    ],
)
def test_colour_changes_span_their_range(colour, low, high):
    grey, random = np.full((2, 2, 3), 100, np.uint8), np.random.default_rng(0)
    levels = [int(colour.draw(random)(grey)[0, 0, 0]) for _ in range(400)]
    assert low <= min(levels) <= low + 3
    assert high - 3 <= max(levels) <= high


def test_hue_wraps_around_red():
    red, random = np.array([[[255, 0, 0]]], np.uint8), np.random.default_rng(0)
    shifted = np.array([HsvShift(saturation=0, value=0).draw(random)(red)[0, 0] for _ in range(50)])
    assert (shifted[:, 0] == 255).all()
    assert 0 < shifted[:, 1].max() <= 45
    assert 0 < shifted[:, 2].max() <= 45


@pytest.mark.parametrize(("gain", "shift"), [(1.015, 0), (1.9, 0), (1, -7), (1, 70), (1, 100)])
def test_hsv_changes_equal_their_definition(gain, shift):
    image = np.random.default_rng(0).integers(256, size=(40, 64, 3), dtype=np.uint8)
    gains, shifts = (gain, 1.43, 0.77), (shift, -9, 12)
    levels = (cv2.cvtColor(image, cv2.COLOR_RGB2HSV) * gains + shifts).round()
    levels[..., 0] %= 180
    expected = cv2.cvtColor(levels.clip(0, 255).astype(np.uint8), cv2.COLOR_HSV2RGB)
    errors = np.abs(_map_hsv(gains, shifts)(image).astype(int) - expected)
    assert (errors > 2).mean() < 0.01  # Halves may round either way.
    assert errors.max() <= 10


def test_the_fill_is_recoloured_with_the_rest():
    augment = replace(UPRIGHT["mosaic, scaled"], fill=100)
    lighter = replace(augment, colour=HsvShift(hue=0, saturation=0))
    changed = 0
    for plain, coloured in zip(samples(augment), samples(lighter), strict=True):
        levels = np.unique(coloured.frames[0][(plain.frames[0] == 100).all(axis=2)])
        assert np.ptp(levels) <= 1 if len(levels) else True
        changed += bool(len(levels)) and abs(int(levels[0]) - 100) > 1
    assert changed > 5
