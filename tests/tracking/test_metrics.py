import numpy as np
import pytest

import foveal
from tests.label_sets import IMAGE, cvat_video, make
from tests.tracking.trackeval_oracle import trackeval_scores

LENGTH = 30


def assert_equal(ours, theirs):
    assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=1e-9)


def text(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def random_rows(rng, classes):
    """Crowded truth on a coarse grid, so that IoUs tie and land on 0.5, and a result with every kind of fault."""
    truth, found, next_id = [], [], 100
    silent = rng.choice(LENGTH, 3)
    for track in range(8):
        box, kind = np.array([*rng.integers(-10, 40, 2), 20, 30]), rng.choice(classes) if track else 1
        own, flag = track, int(kind == 1 and (not track or rng.random() < 0.8))
        for frame in range(rng.integers(1, 10), rng.integers(15, LENGTH + 2)):
            box = box + np.array([*rng.integers(-1, 2, 2) * 5, 0, 0])
            own, next_id = (next_id, next_id + 1) if rng.random() < 0.08 else (own, next_id)
            if frame != silent[0] and rng.random() < 0.9:
                truth.append((frame, track, *box, flag, kind, 1))
            if frame not in silent[1:] and rng.random() < 0.85:
                error = rng.normal(0, 3, 4).round(2) if rng.random() < 0.5 else rng.integers(0, 2, 4) * [5, 0, 0, 30]
                found.append((frame, own, *(box + error), 1, -1, -1, -1))
    return truth, [found[index] for index in rng.permutation(len(found))]


@pytest.mark.parametrize("seed", range(12))
def test_random_cases_equal_trackevals(tmp_path, seed):
    rng, benchmark, sequences = np.random.default_rng(seed), ("MOT15", "MOT17", "MOT20")[seed % 3], {}
    for name in (f"{benchmark}-01", f"{benchmark}-02", f"{benchmark}-03"):
        truth, found = random_rows(rng, [1] if benchmark == "MOT15" else [1, 1, 1, 2, 3, 6, 7, 8, 12])
        files = {f"data/{name}/gt/gt.txt": text(truth), f"out/{name}.txt": text(found) * (seed > 2 or name[-1] != "3")}
        make(tmp_path, files | {f"data/{name}/seqinfo.ini": f"[Sequence]\nseqLength={LENGTH}"})
        sequences[name] = (*(tmp_path / file for file in files), LENGTH)
    ours = foveal.score(tmp_path / "out", tmp_path / "data")["tracking"]
    for name, theirs in trackeval_scores(tmp_path / "oracle", sequences, benchmark).items():
        assert_equal(ours if name == "all" else ours["per_sequence"][name], theirs)


@pytest.mark.parametrize(
    ("truth", "results", "length", "benchmark", "published"),
    [
        ("motmetrics/TUD-Campus/gt.txt", "test.txt", 71, "MOT15", (0.3914, 13, 150, 7)),
        ("motmetrics/TUD-Stadtmitte/gt.txt", "test.txt", 179, "MOT15", (0.3979, 45, 452, 7)),
        ("MOT20-01-result/MOT20-01_gt.csv", "MOT20-01_MPNTrack_hyp.csv", 429, "MOT20", (0.5468, 391, 6338, 53)),
    ],
)
def test_published_results_equal_trackevals(sample_data, tmp_path, truth, results, length, benchmark, published):
    truth = sample_data / "mot" / "labels-only" / truth
    ours = foveal.score(truth.with_name(results), truth)["tracking"]
    assert [ours[key] for key in ("HOTA", "FP", "FN", "IDSW")] == pytest.approx(published, abs=1e-4)
    assert_equal(ours, trackeval_scores(tmp_path, {"s": (truth, truth.with_name(results), length)}, benchmark)["s"])


def scored(folder, truth, results, more=None, **options):
    make(folder, {"walk/gt/gt.txt": truth, "out/walk.txt": results} | (more or {}))
    return foveal.score(folder / "out", folder / "walk", **options)["tracking"]


def test_a_switch_halfway_by_hand(tmp_path):
    truth = text((frame, 1, 10, 10, 20, 20) for frame in range(1, 5))
    scores = scored(tmp_path, truth, text((frame, frame // 3, 10, 10, 20, 20) for frame in range(1, 5)))
    assert_equal(scores, {"HOTA": 0.5**0.5, "DetA": 1, "AssA": 0.5, "MOTA": 0.75, "IDF1": 0.5, "IDSW": 1})


CAT_AND_DOG = "1,1,0,0,20,20,1,1,1\n2,1,0,0,20,20,1,1,1\n1,1,50,0,20,20,1,2,1\n"
NAMES = {"walk/gt/labels.txt": "cat\ndog"}


def test_classes_are_matched_apart_by_name_and_pooled(tmp_path):
    results = "1,1,0,0,20,20,1,7,-1,-1\n2,1,0,0,20,20,1,7,-1,-1\n1,2,50,0,20,20,1,7,-1,-1\n1,3,9,9,9,9,1,1,-1,-1"
    listed = {"out/classes.json": {"format": 1, "classes": {"7": "cat", "1": "bird"}}}
    scores = scored(tmp_path, CAT_AND_DOG, results, NAMES | listed)
    assert {name: (row["FP"], row["FN"]) for name, row in scores["per_class"].items()} == {"cat": (1, 0), "dog": (0, 1)}
    assert (scores["DetA"], scores["MOTA"]) == pytest.approx((2 / 4, 1 / 3))
    assert scored(tmp_path, CAT_AND_DOG, results, class_agnostic=True)["FN"] == 0


def test_results_without_names_go_by_id_and_without_classes_as_one(tmp_path):
    rows = "1,1,0,0,20,20,1,{0},-1,-1\n2,1,0,0,20,20,1,{0},-1,-1\n1,2,50,0,20,20,1,{1},-1,-1"
    assert scored(tmp_path, CAT_AND_DOG, rows.format(1, 2), NAMES)["HOTA"] == 1
    assert scored(tmp_path, CAT_AND_DOG, rows.format(2, 1), NAMES)["HOTA"] == 0
    assert scored(tmp_path, CAT_AND_DOG, rows.format(-1, -1), NAMES)["HOTA"] == 1


def test_an_unnamed_class_is_taken_for_person(tmp_path):
    listed = {"out/classes.json": {"format": 1, "classes": {"1": "car", "2": "person"}}}
    scores = scored(tmp_path, "1,1,0,0,20,20", "1,1,0,0,20,20,1,2,-1,-1\n1,2,50,0,20,20,1,1,-1,-1", listed)
    assert (scores["HOTA"], list(scores["per_class"])) == (1, ["person"])


def test_results_count_frames_as_the_truth_does_even_with_nothing_in_frame_0(tmp_path):
    scores = scored(tmp_path, "0,1,0,0,20,20\n1,1,30,0,20,20\n2,1,60,0,20,20", "1,1,30,0,20,20\n2,1,60,0,20,20")
    assert (scores["FN"], scores["FP"]) == (1, 0)


def test_results_past_the_last_label_are_false_where_no_length_is_stated(tmp_path):
    assert scored(tmp_path, "1,1,0,0,20,20", "1,1,0,0,20,20\n9,1,0,0,20,20")["FP"] == 1


def test_a_sequence_with_no_file_counts_as_missed(tmp_path, capsys):
    make(tmp_path, {"set/a/gt/gt.txt": "1,1,0,0,9,9", "set/b/gt/gt.txt": "1,1,0,0,9,9", "out/a.txt": "1,1,0,0,9,9"})
    assert foveal.score(tmp_path / "out", tmp_path / "set")["tracking"]["FN"] == 1
    assert "has no file for b" in capsys.readouterr().err
    assert foveal.score(tmp_path / "out" / "a.txt", tmp_path / "set")["tracking"]["FN"] == 0


def test_cvat_tracks_are_scored(tmp_path):
    frames = {f"set/frame_{index:06d}.png": IMAGE for index in range(3)}
    labels = {"set/annotations.xml": cvat_video((0, 0, 0, 1), (2, 20, 0, 1), size=3)}
    make(tmp_path, frames | labels | {"clip.txt": "1,4,0,0,10,10\n2,4,10,0,10,10\n3,5,20,0,10,10"})
    scores = foveal.score(tmp_path / "clip.txt", tmp_path / "set")["tracking"]
    assert (scores["DetA"], scores["IDSW"]) == (1, 1)


@pytest.mark.parametrize(
    ("results", "said"),
    [
        ("1,1,0,0,9,9\n4,1,0,0,9,9", "line 2: frame 4 is not among those of walk, 1 to 3"),
        ("0,1,0,0,9,9", "line 1: frame 0 is not among"),
        ("1,1,0,0,9,9\n2,1,0,0,9,9\n1,1,5,5,9,9", "line 3: track 1 is in frame 1 twice"),
        ("1,-1,0,0,9,9,0.5", "foveal track --detections"),
        ("1,1,0,0,9,9,1,4,-1,-1\n1,2,0,0,9,9,1,5,-1,-1", r"none of its classes \(4, 5\)"),
    ],
)
def test_faulty_results_are_refused(tmp_path, results, said):
    with pytest.raises(foveal.InputError, match=said):
        scored(tmp_path, "1,1,0,0,9,9", results, {"walk/seqinfo.ini": "seqLength=3"})
