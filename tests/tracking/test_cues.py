import cv2
import numpy as np
import pytest

from foveal import ByteTrack, InputError, Instances
from foveal.core.instances import Frame
from foveal.tracking.appearance import colour_histograms
from foveal.tracking.camera import Camera, moved_by

RED, BLUE, GREY = (200, 30, 30), (30, 30, 200), (120, 120, 120)
NO_BOXES = np.zeros((0, 4))


def texture(seed=0, height=360, width=640):
    coarse = np.random.default_rng(seed).integers(256, size=(height // 12, width // 12, 3), dtype=np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def scene(*people, background=None):
    """Each is 20 wide and 40 high, and is given by its left edge and its colour."""
    image = np.full((100, 300, 3), GREY, np.uint8) if background is None else background.copy()
    for left, colour in people:
        image[30:70, left : left + 20] = colour
    return Instances(np.array([(left, 30, left + 20, 70) for left, _ in people]), np.zeros(len(people))), image


def last_ids(scenes, with_frames=True):
    tracker = ByteTrack()
    tracked = [tracker.update(objects, image if with_frames else None) for objects, image in scenes]
    return tracked[-1].track_ids.tolist()


def test_histograms_tell_colours_and_their_order_but_not_size_or_light():
    image = np.zeros((80, 100, 3), np.uint8)
    image[:20, :10], image[20:40, :10], image[:20, 10:20], image[20:40, 10:20] = RED, BLUE, BLUE, RED
    image[:, 40:60] = 0.93 * image[:40, :10].repeat(2, axis=0).repeat(2, axis=1)
    histograms = colour_histograms(image, np.array([[0, 0, 10, 40], [40, 0, 60, 80], [10, 0, 20, 40]]))
    itself, larger_and_darker, upside_down = histograms @ histograms[0]
    assert itself == pytest.approx(1, abs=1e-4)
    assert larger_and_darker > 0.97 > 0.6 > upside_down


def test_any_box_has_a_histogram_that_does_not_depend_on_the_others():
    boxes = np.random.default_rng(0).choice([-50, 3, 90, 1e30, np.nan, np.inf], (40, 4))
    histograms = colour_histograms(texture(), boxes)
    assert np.linalg.norm(histograms, axis=1) == pytest.approx(1, abs=1e-4)
    assert histograms[37:] == pytest.approx(colour_histograms(texture(), boxes[37:]), abs=1e-6)
    assert colour_histograms(texture(), NO_BOXES).shape == (0, histograms.shape[1])


def test_the_cameras_motion_is_recovered_in_the_frames_own_pixels():
    camera, truth = Camera(), cv2.getRotationMatrix2D((200, 100), 1.5, 1.02) + np.array([[0, 0, 9], [0, 0, -5]])
    assert camera.motion(texture(), NO_BOXES) is None
    found = camera.motion(cv2.warpAffine(texture(), truth, (640, 360)), NO_BOXES)
    box = np.array([500.0, 200, 540, 300])
    x, y = truth @ (520, 250, 1)
    assert moved_by(found, box) == pytest.approx([x - 20.4, y - 51, x + 20.4, y + 51], abs=0.5)


def test_an_object_that_fills_most_of_the_frame_is_not_taken_for_the_camera():
    camera, frames = Camera(), [texture(), texture()]
    frames[0][:, :460], frames[1][:, 8:468] = texture(1)[:, :460], texture(1)[:, :460]
    motions = [camera.motion(frame, np.array([[0, 0, 470, 360]])) for frame in frames]
    assert motions[1] == pytest.approx(np.eye(2, 3), abs=0.3)


@pytest.mark.parametrize(
    "second", [texture(1), texture()[:200], np.zeros((360, 640, 3), np.uint8), np.zeros((1, 900, 3), np.uint8)]
)
def test_no_motion_is_made_up_after_a_cut(second):
    camera = Camera()
    assert [camera.motion(frame, NO_BOXES) for frame in (texture(), second, texture(2))] == [None] * 3


def test_a_lone_object_survives_a_pan_of_more_than_its_width():
    scenes = [scene((100 + pan, RED), background=np.roll(texture(), pan, axis=1)) for pan in (0, 0, 0, 26)]
    assert (last_ids(scenes), last_ids(scenes, with_frames=False)) == ([1], [])


def test_two_who_meet_and_turn_back_are_told_apart_by_colour():
    places = [*range(100, 140, 4), *range(140, 96, -4)]
    scenes = [scene((place, RED), (284 - place, BLUE)) if place < 136 else scene() for place in places]
    assert (last_ids(scenes), last_ids(scenes, with_frames=False)) == ([1, 2], [2, 1])


@pytest.mark.parametrize(
    ("gap", "left", "colour", "expected"), [(60, 90, RED, 1), (60, 90, BLUE, 2), (60, 250, RED, 2), (95, 90, RED, 2)]
)
def test_a_lost_object_is_known_again_if_it_is_alike_and_near_in_place_and_time(gap, left, colour, expected):
    assert last_ids([scene((50, RED))] * 3 + [scene()] * gap + [scene((left, colour))] * 2) == [expected]


def test_a_low_confidence_detection_must_look_like_its_track():
    def then(colour):
        objects, image = scene((53, colour))
        return last_ids([scene((50, RED)), (objects.replace(scores=[0.2]), image)])

    assert (then(RED), then(BLUE)) == ([1], [])


@pytest.mark.parametrize(("kind", "expected"), [(0, [1]), (1, [1, 2])])
def test_a_second_box_on_a_tracked_object_starts_no_track_of_its_class(kind, expected):
    objects, image = scene((50, RED), (54, RED))
    assert last_ids([scene((50, RED))] + [(objects.replace(classes=[0, kind]), image)] * 2) == expected


def test_a_models_objects_bring_their_frame():
    scenes = [scene((50, RED))] + [scene()] * 40 + [scene((90, RED))]
    framed = [(objects.replace(frame=Frame(300, 100, image)), None) for objects, image in scenes]
    assert last_ids(framed) == [1]


@pytest.mark.parametrize("image", ["frame.png", np.zeros((9, 9)), np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8)])
def test_an_image_that_is_not_rgb_is_refused(image):
    with pytest.raises(InputError, match="8-bit RGB"):
        ByteTrack().update(Instances.empty(), image)
