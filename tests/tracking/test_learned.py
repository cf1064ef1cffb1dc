import numpy as np
import pytest
import torch

import foveal
from foveal.core.card import TrackerShape
from foveal.models.motip.decoder import IdentityDecoder
from foveal.tracking.appearance import HISTOGRAM_BINS
from foveal.tracking.learned import LearnedTracker, Settings
from foveal.tracking.tracker import Cues


class ByPlace(IdentityDecoder):
    """Is certain that an object belongs to the trajectory that was ever at its place."""

    def forward(self, queries, past, tokens):
        same = (queries.boxes[0, 0, :, None, None] == past.boxes[0]).all(dim=3) & past.present[0]
        return torch.nn.functional.pad(torch.where(same.any(dim=1), 20.0, -20.0), (0, 1))[None, None]


def tracker_of(words=3, window=4, looks=0, colours=0, **settings):
    return LearnedTracker(ByPlace(TrackerShape("small", words, window, looks, colours)), 0.5, Settings(**settings))


def ids(tracker, places, scores=0.9, classes=0):
    boxes = np.array([[20 * place, 0, 20 * place + 10, 10] for place in places])
    objects = foveal.Instances(boxes, np.resize(classes, len(places)), np.resize(scores, len(places)))
    return tracker.update(objects).track_ids.tolist()


def test_a_track_outlasts_empty_frames_but_not_the_window():
    tracker = tracker_of()
    assert [ids(tracker, places) for places in ([0], [], [], [0], [], [], [], [0])] == [
        [1],
        [],
        [],
        [1],
        [],
        [],
        [],
        [2],
    ]


def test_the_least_recently_used_word_is_recycled_and_ids_never_are():
    tracker = tracker_of(window=20)
    assert ids(tracker, [0, 1, 2]) == [1, 2, 3]
    assert ids(tracker, [0]) == [1]
    assert ids(tracker, [2, 3]) == [3, 4]
    assert ids(tracker, [0, 1, 2]) == [1, 5, 3]


def test_a_low_confidence_object_goes_on_a_track_but_starts_none():
    tracker = tracker_of()
    assert ids(tracker, [0, 1], scores=[0.9, 0.4]) == [1]
    assert ids(tracker, [0, 1], scores=0.4) == [1]
    assert ids(tracker, [0], scores=0.1) == []


def test_a_word_goes_to_one_object_of_its_own_class():
    tracker = tracker_of()
    ids(tracker, [0])
    assert ids(tracker, [0, 0], scores=[0.7, 0.9]) == [2, 1]
    assert ids(tracker, [0], classes=1) == [3]


@pytest.mark.parametrize("before", [[], [0, 1]])
def test_more_objects_than_id_tokens_are_all_reported_with_one_warning(before, capsys):
    tracker = tracker_of()
    ids(tracker, before)
    assert [ids(tracker, range(7)) for _ in range(3)] == [[1, 2, 3, 4, 5, 6, 7]] * 3
    assert ids(tracker, [4, 5, 6]) == ids(tracker, [4, 5, 6]) == [5, 6, 7]
    assert capsys.readouterr().err.count("more objects than the tracker's 3 ID tokens") == 1


def test_boxes_with_no_area_or_no_value_are_left_out():
    objects = foveal.Instances([[0, 0, 0, 9], [0, 0, np.nan, 9], [0, 0, 9, 9]], [0] * 3)
    assert tracker_of().update(objects).boxes.tolist() == [[0, 0, 9, 9]]


def test_a_tracker_of_looks_refuses_objects_without_them():
    with pytest.raises(foveal.InputError, match="its own detector's embeddings"):
        ids(tracker_of(looks=8), [0])


@pytest.mark.parametrize(("dropped", "expected"), [(0, [1]), (2, [1]), (3, [2]), (10**9, [2])])
def test_dropped_frames_count_towards_the_window(dropped, expected):
    tracker = tracker_of()
    ids(tracker, [0])
    tracker.skip(dropped)
    assert ids(tracker, [0]) == expected


def test_a_tracker_of_colours_needs_the_frame_of_any_object():
    assert ids(tracker_of(colours=HISTOGRAM_BINS), []) == []
    with pytest.raises(foveal.InputError, match="Pass their frame"):
        ids(tracker_of(colours=HISTOGRAM_BINS), [0])


@pytest.mark.parametrize(("colours", "expected"), [(1, [1]), (0, [2, 3])])
def test_only_a_tracker_of_colours_follows_the_camera_and_ignores_a_duplicate(colours, expected):
    tracker, pan = tracker_of(colours=colours), np.array([[1, 0, 30], [0, 1, 0]])
    tracker.follow(foveal.Instances([[0, 0, 10, 10]], [0]), Cues(np.ones((1, 1))))
    both = foveal.Instances([[30, 0, 40, 10], [31, 0, 41, 10]], [0, 0])
    assert tracker.follow(both, Cues(np.ones((2, 1)), pan)).track_ids.tolist() == expected


def test_smoothing_steadies_a_box_that_jitters(monkeypatch):
    monkeypatch.setattr(ByPlace, "forward", lambda *_: torch.tensor([[[[20.0, 0]]]]))
    tracker = tracker_of(colours=1, smoothing=1)
    frames = (foveal.Instances([[left, 0, left + 40, 40]], [0]) for left in [2, -2] * 10)
    lefts = [tracker.follow(objects, Cues(np.ones((1, 1)))).boxes[0, 0] for objects in frames]
    assert lefts[0] == 2 and np.abs(lefts[10:]).max() < 1.5
