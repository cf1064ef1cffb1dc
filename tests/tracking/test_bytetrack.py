import numpy as np
import pytest

from foveal import ByteTrack, InputError, Instances
from foveal.geometry.rotated import rotated_ious
from foveal.tracking.gaps import fill_gaps
from foveal.tracking.motion import Motion


def seen(*objects):
    """Boxes 20 wide and 40 high, each given by its left edge, its score and its class."""
    boxes = [(left, 0, left + 20, 40) for left, _, _ in objects]
    return Instances(np.array(boxes), [kind for _, _, kind in objects], [score for _, score, _ in objects])


def ids(frames, **options):
    tracker = ByteTrack(**options)
    return [tracker.update(objects).track_ids.tolist() for objects in frames]


def test_the_filter_equals_a_textbook_kalman_filter():
    rng, motion = np.random.default_rng(0), Motion(frame_rate=15)
    motion.add(np.array([[0.0, 0, 20, 40]]), np.array([area := 800.0]))
    mean, spread = np.array([0.0, 0, 20, 40, 0, 0, 0, 0]), area * np.diag(np.repeat([0.1**2, (2 / 16) ** 2], 4))
    step, look = np.eye(8) + np.eye(8, k=4), np.eye(4, 8)
    for frame in range(20):
        noise = area * np.diag(np.repeat([2 / 20**2, 8 / 250**2], 4))
        mean, spread = step @ mean, step @ spread @ step.T + noise
        np.testing.assert_allclose(motion.predict()[0], mean[:4])
        box = np.array([0, 0, 20, 40]) + 3 * frame + rng.normal(size=4)
        area = (box[2:] - box[:2]).prod()
        gain = spread @ look.T @ np.linalg.inv(look @ spread @ look.T + np.eye(4) * area / 20**2)
        mean, spread = mean + gain @ (box - look @ mean), spread - gain @ look @ spread
        np.testing.assert_allclose(motion.correct(np.array([0]), box[None], np.array([area]))[0], mean[:4])


def test_a_new_object_needs_a_second_detection_except_in_the_first_frame():
    first, flash, second = (0, 0.9, 0), (200, 0.9, 0), (100, 0.9, 0)
    assert ids([seen(first), seen(first, flash), seen(second, first), seen(second, first)]) == [[1], [1], [1], [2, 1]]


@pytest.mark.parametrize(("threshold", "high", "low"), [(0.6, 0.9, 0.3), (0.1, 0.2, 0.05), (0.9, 0.97, 0.7)])
def test_low_confidence_detections_carry_a_track_but_start_none_at_any_threshold(threshold, high, low):
    least = ByteTrack(threshold).least_score
    scores = (high, low, 1.01 * least, 0.99 * least)
    assert ids([seen((0, score, 0), (99, low, 0)) for score in scores], threshold=threshold) == [[1], [1], [1], []]


@pytest.mark.parametrize(("rate", "gap", "expected"), [(10, 10, 1), (10, 11, 2), (30, 30, 1)])
def test_a_lost_track_moves_on_and_waits_for_a_second(rate, gap, expected):
    frames = [Instances.empty() if 30 <= frame < 30 + gap else seen((3 * frame, 0.9, 0)) for frame in range(33 + gap)]
    assert ids(frames, frame_rate=rate)[-1] == [expected]


def test_objects_that_cross_keep_their_identities():
    assert ids([seen((4 * frame, 0.9, 0), (121 - 4 * frame, 0.9, 0)) for frame in range(30)]) == [[1, 2]] * 30


def test_a_track_keeps_to_its_class():
    assert ids([seen((0, 0.9, kind)) for kind in (0, 1, 1, 0)]) == [[1], [], [2], [1]]


def test_a_narrow_object_survives_a_jolt_of_the_camera():
    boxes = np.array([[100 * index, 0, 100 * index + (60 if index else 8), 90] for index in range(9)])
    frames = [Instances(boxes + np.array([jolt, 0, jolt, 0]), np.zeros(9)) for jolt in (0, 0, 0, 12)]
    assert ids(frames)[-1] == list(range(1, 10))


def test_other_fields_come_along_and_the_input_is_not_changed():
    objects = seen((0, 0.1, 0), (50, 0.9, 3)).replace(embeddings=[[1], [2]])
    tracker = ByteTrack()
    tracker.update(objects.replace(boxes=objects.boxes + 2))
    tracked = tracker.update(objects)
    assert (tracked.embeddings.tolist(), tracked.classes.tolist()) == ([[2]], [3])
    assert 50 == objects.boxes[1, 0] < tracked.boxes[0, 0] < 52 and objects.track_ids is None


@pytest.mark.parametrize("threshold", [0, 0.3, 1])
def test_wild_input_gives_finite_boxes_and_no_id_twice(threshold):
    rng, tracker, highest = np.random.default_rng(0), ByteTrack(threshold), 0
    for _ in range(200):
        count = rng.integers(0, 12)
        errors = rng.choice([0, 5, 30, 1e9, np.nan, np.inf], (count, 4), p=[0.5, 0.25, 0.16, 0.03, 0.03, 0.03])
        boxes = np.array([0, 0, 30, 30]) + errors
        scores = rng.choice([0, 0.5, 1, 7, np.nan], count)
        image = rng.integers(256, size=(40, 40, 3), dtype=np.uint8) if rng.random() < 0.5 else None
        tracked = tracker.update(Instances(boxes, rng.integers(0, 2, count), scores), image)
        assert np.isfinite(tracked.boxes).all() and len(set(tracked.track_ids)) == len(tracked)
        highest = tracked.track_ids.max(initial=highest)
    assert highest > 2


@pytest.mark.parametrize(
    ("options", "said"), [({"threshold": 50}, "50 is not between 0 and 1"), ({"frame_rate": 0}, "not a frame rate")]
)
def test_impossible_options_are_refused(options, said):
    with pytest.raises(InputError, match=said):
        ByteTrack(**options)


def test_gaps_of_up_to_a_second_are_filled_in_a_straight_line():
    lefts = [0, None, None, 30, None, None, None, 70]
    frames = [seen() if left is None else seen((left, 0.9 - left / 100, 0)) for left in lefts]
    filled = list(fill_gaps(enumerate(f.replace(track_ids=[1] * len(f)) for f in frames), frame_rate=2))
    assert [(index, objects.boxes[:, 0].tolist()) for index, objects in filled] == list(
        enumerate([[0], [10], [20], [30], [], [], [], [70]])
    )
    assert filled[1][1].scores == pytest.approx([0.6])


@pytest.mark.parametrize(
    ("start", "end", "halfway"),
    [((30, 4, 1.5), (30, 4, -1.5), (30, 4, np.pi / 2)), ((11, 10, 0), (11, 10, np.pi / 2), (10.5, 10.5, 0))],
)
def test_keypoints_and_rotated_boxes_cross_a_gap_by_the_least_turn(start, end, halfway):
    first, last = (
        seen((x, 0.9, 0)).replace(track_ids=[1], keypoints=[[[x, 2, sure]]], rotated_boxes=[[x, 20, *shape]])
        for x, sure, shape in ((0, 0.9, start), (10, 0.5, end))
    )
    _, (_, filled), _ = fill_gaps(enumerate([first, first[:0], last]), frame_rate=2)
    assert filled.keypoints.tolist() == [[[5, 2, 0.5]]]
    assert rotated_ious(filled.rotated_boxes[0], np.array([5, 20, *halfway])) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("told", "expected"), [(True, [1]), (False, [])])
def test_a_track_moves_on_through_dropped_frames(told, expected):
    tracker = ByteTrack()
    for frame in range(20):
        tracker.update(seen((4 * frame, 0.9, 0)))
    tracker.skip(9 * told)
    assert tracker.update(seen((4 * 29, 0.9, 0))).track_ids.tolist() == expected


@pytest.mark.parametrize(("seconds", "expected"), [(2, [[1], [1]]), (4, [[], [2]])])
def test_tracks_outlast_dropped_frames_but_not_a_long_break(seconds, expected):
    tracker, still = ByteTrack(frame_rate=10), seen((0, 0.9, 0))
    tracker.skip(3)
    assert tracker.update(still).track_ids.tolist() == [1]
    tracker.skip(10 * seconds)
    assert [tracker.update(still).track_ids.tolist() for _ in range(2)] == expected
