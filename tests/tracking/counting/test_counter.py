import pickle

import numpy as np
import pytest
import supervision

from foveal import Counter, InputError, Instances
from foveal.core.classes import ClassMap

CLASSES = ClassMap.numbered(["person", "dog"])
DOOR = {"door": (0, 100, 200, 100)}
"""From left to right, so that `in` is upwards."""
TILL = {"till": [(100, 100), (200, 100), (200, 200), (100, 200)]}


def at(points, tracks=None, classes=0):
    """Boxes 20 wide and 40 high around the points, so the margin is 10."""
    points = np.reshape(points, (-1, 2))
    ids = np.arange(1, len(points) + 1) if tracks is None else tracks
    boxes = np.hstack([points - (10, 20), points + np.array([10, 20])])
    return Instances(boxes, np.resize(classes, len(points)), track_ids=ids, class_map=CLASSES)


def follow(counter, path, rate=10):
    """One track's events. None is a frame in which it is not seen."""
    frames = (at([] if point is None else point) for point in path)
    return [event for n, found in enumerate(frames) for event in counter.update(found, n / rate)] + counter.finish()


@pytest.mark.parametrize(
    ("heights", "expected"),
    [
        ([130, 110, 90, 70], [(0.15, "in")]),
        ([70, 130, 70], [(0.05, "out"), (0.15, "in")]),
        ([130, 103, 97, 104, 96, 105, 95, 60], [(0.55, "in")]),
        ([130, 103, 97, 104, 96, 130], []),
        ([101, 99, 102, 98, 103, 97], []),
        ([130, 100, 130, 100], []),
        ([70, 100, 100, 130], [(0.2, "out")]),
        ([130, 106, 98], [(0.175, "in")]),
        ([102, 98, 70], [(0.05, "in")]),
        ([130, None, None, 70], [(0.15, "in")]),
        ([130, *[None] * 40, 70], []),
    ],
    ids=str,
)
def test_crossings_of_a_line(heights, expected):
    events = follow(Counter(DOOR), [y and (50, y) for y in heights])
    assert [(event.seconds, event.kind) for event in events] == expected


def test_going_around_the_end_of_a_line_is_no_crossing():
    counter = Counter(DOOR)
    follow(counter, [(50, 130), (250, 130), (250, 70), (50, 70), (50, 130)])
    assert counter.lines == {"door": {"in": 0, "out": 1}}


def test_the_anchor_may_be_the_feet():
    path = [(50, 60), (50, 95)]
    assert [len(follow(Counter(DOOR, anchor=anchor), path)) for anchor in ("centre", "bottom")] == [0, 1]


@pytest.mark.parametrize(
    ("across", "visits", "seconds"),
    [
        ([80, 120, 160, 180, 220], 1, 0.3),
        ([80, 120, 80, 120, 80], 2, 0.2),
        ([150, 150, 150], 1, 0.2),
        ([150, 150, *[None] * 50], 1, 0.1),
        ([80, 98, 102, 98, 102, 80], 0, 0),
        ([80, 120, 98, 102, 97, 120, 80], 1, 0.5),
        ([98, *[102] * 20, 98, 80], 1, 2.0),
        ([150, 150, 104, 96], 1, 0.25),
    ],
    ids=str,
)
def test_visits_to_a_zone(across, visits, seconds):
    counter = Counter(zones=TILL)
    events = follow(counter, [x and (x, 150) for x in across])
    assert counter.zones == {"till": {"visits": visits, "seconds": seconds}}
    assert [event.kind for event in events] == ["enter", "exit"] * visits
    assert sum(event.duration or 0 for event in events) == pytest.approx(seconds)


def test_a_zone_narrower_than_the_margin_is_entered():
    counter = Counter(zones={"mat": [(100, 0), (108, 0), (108, 300), (100, 300)]})
    follow(counter, [(x, 150) for x in range(80, 130, 2)])
    assert counter.zones == {"mat": {"visits": 1, "seconds": 0.4}}


def test_totals_go_by_class_and_include_visits_in_progress():
    counter = Counter(DOOR, TILL)
    counter.update(at([(150, 60), (50, 150), (150, 150)], classes=[0, 1, 1]), 1)
    counter.update(at([(150, 140), (50, 50), (150, 150)], classes=[0, 1, 1]), 3)
    assert [counter.totals("door", name) for name in ("person", "dog")] == [{"in": 0, "out": 1}, {"in": 1, "out": 0}]
    assert counter.totals("till", "person") == {"visits": 1, "seconds": 1} and counter.zones["till"]["seconds"] == 3


@pytest.mark.parametrize("seed", range(5))
def test_clean_crossings_agree_with_supervision(seed):
    rng = np.random.default_rng(seed)
    way = rng.normal(size=2)
    start, end = (np.round(500 + sign * 2000 * way / np.hypot(*way)) for sign in (-1, 1))
    ours = Counter({"line": (start, end)})
    theirs = supervision.LineZone(supervision.Point(*start), supervision.Point(*end), [supervision.Position.CENTER])
    for frame in range(12):
        points = rng.uniform(0, 1000, (8, 2))
        found = at(
            points + 30 * np.array(ours.places[0].inwards) * np.sign([[ours.places[0].depth(p)] for p in points])
        )
        ours.update(found, frame)
        theirs.trigger(found.to_supervision())
    assert ours.lines == {"line": {"in": theirs.in_count, "out": theirs.out_count}} and theirs.in_count > 10


def test_it_keeps_nothing_of_tracks_that_are_gone():
    counter, sizes = Counter(DOOR, TILL), []
    for frame in range(1200):
        counter.update(at([(150, 150 - 100 * (frame % 2))], [300 + frame // 2]), frame)
        sizes += [len(pickle.dumps(counter))] if frame in (599, 1199) else []
    assert counter.lines["door"]["in"] == 600 and sizes[1] == sizes[0]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"lines": ["10,20,30,40"]}, "has no name"),
        ({"lines": ["a=10,20,30"]}, "a pair of numbers"),
        ({"lines": ["a=10,20,30,x"]}, "a pair of numbers"),
        ({"lines": ["a=10,20,10,20"]}, "two different points"),
        ({"lines": ["a=0,0.5,1,0.5"]}, "in fractions"),
        ({"lines": ["a=0,nan,9,9"]}, "far outside"),
        ({"zones": ["a=10,20,30,40"]}, "three corners"),
        ({"zones": ["a=0,0,5,5,9,9"]}, "no area"),
        ({"zones": ["a=0,0,9,0,0,9,9,9"]}, "edges that cross"),
        ({"lines": ["a=0,0,9,9"], "zones": ["a=0,0,9,9,0,9"]}, "two lines or zones are called 'a'"),
        ({"anchor": "center"}, "Did you mean 'centre'"),
    ],
)
def test_a_wrong_line_or_zone_is_explained(options, said):
    with pytest.raises(InputError, match=said):
        Counter(**options)


def test_it_needs_tracks_in_the_order_of_time():
    counter = Counter(DOOR)
    with pytest.raises(InputError, match="through a tracker"):
        counter.update(at([(0, 0)]).replace(track_ids=None), 0)
    counter.update(at([]), 5)
    with pytest.raises(InputError, match="new counter for each video"):
        counter.update(at([]), 4)


def test_true_tracks_give_the_counts_that_their_ends_imply(sample_data):
    """Everyone in TUD-Campus walks straight across. The first and last x of each centre, and the frames in between 200
    and 400, are: 1: 460 to 632, none; 2: 328 to 10, 19; 3: 104 to 624, 23; 4: 223 to 593, 35; 5: 162 to 480, 43;
    6: 190 to 221, 6; 7: 10 to 389, 20; 8: 344 to 445, 13."""
    rows = np.loadtxt(sample_data / "mot" / "TUD-Campus" / "gt" / "gt.txt", delimiter=",")
    lines = {"left": (300, 0, 300, 480), "right": (500, 0, 500, 480)}
    counter = Counter(lines, {"middle": (200, 0, 400, 0, 400, 480, 200, 480)})
    for frame in range(1, 72):
        _, ids, left, top, width, height = rows[rows[:, 0] == frame].T[:6]
        boxes = np.stack([left, top, left + width, top + height], axis=1)
        counter.update(Instances(boxes, 0 * ids, track_ids=ids), frame / 25)
    counter.finish()
    assert counter.lines == {"left": {"in": 4, "out": 1}, "right": {"in": 3, "out": 0}}
    assert counter.zones == {"middle": {"visits": 7, "seconds": pytest.approx(159 / 25, abs=0.2)}}
