import pytest

from tests.label_sets import IMAGE, codes, objects, read, refusal

FRAMES = {f"walk/img1/{frame:06d}.jpg": IMAGE for frame in (1, 2, 3)}


def owner_name(dataset):
    split = dataset.splits["all"]
    return split.path(split.owners[0]).name


@pytest.mark.parametrize(
    "row",
    [
        "2,5,10,20,30,40",
        "2,5,10,20,30,40,1",
        "2,5,10,20,30,40,1,-1",
        "2,5,10,20,30,40,1,1,0.5",
        "2,5,10,20,30,40,1,-1,-1,-1",
        "2,5,10,20,30,40,1,4.48,5.5,0",
        "2 5 10 20 30 40 1 1 1",
        "2, 5, 10.0, 20, 30, 40",
        "frame;id;bb_left;bb_top;bb_width;bb_height\n2;5;10,0;20;30;40",
    ],
)
def test_every_layout_gives_the_same_object(tmp_path, row):
    dataset = read(tmp_path, {"walk/gt/gt.txt": row, **FRAMES})
    split = dataset.splits["all"]
    assert (objects(dataset), owner_name(dataset)) == ([("object", 10, 20, 40, 60)], "000002.jpg")
    assert (split.track_ids.tolist(), split.frames.tolist(), split.sequences[0].name) == ([5], [1, 2, 3], "walk")


def test_corners_with_a_score_are_not_taken_for_six_column_mot(tmp_path):
    dataset = read(tmp_path, {"walk/det/det.txt": "2,10,20,40,60,0.5", **FRAMES})
    assert (objects(dataset), dataset.splits["all"].scores.tolist()) == ([("object", 10, 20, 40, 60)], [0.5])
    assert "labels-are-predictions" in codes(dataset)


@pytest.mark.parametrize(
    ("first_label", "files", "expected"),
    [
        (0, ["000001", "000002"], "000001"),
        (0, ["00000000", "00000001"], "00000000"),
        (1, ["frame_000000", "frame_000001"], "frame_000000"),
        (1, ["00000301", "00000302"], "00000301"),
        (3, ["1", "3", "10"], "3"),
    ],
)
def test_the_frame_to_file_mapping_is_detected_and_stated(tmp_path, first_label, files, expected):
    images = {f"img1/{name}.jpg": IMAGE for name in files}
    dataset = read(tmp_path, {"gt/gt.txt": f"{first_label},1,10,20,30,40", **images}, require_images=False)
    assert owner_name(dataset) == f"{expected}.jpg"
    assert dataset.findings[0].message == f"frame {min(first_label, 1)} is img1/{files[0]}.jpg"


def test_any_class_is_read_outside_the_benchmarks(tmp_path):
    dataset = read(tmp_path, {"walk/gt/gt.txt": "1,1,1,2,3,4,1,3,1\n1,2,5,6,7,8,1,40,1\n2,2,5,6,7,8,0,40,1", **FRAMES})
    assert (dataset.class_map.ids, dataset.splits["all"].crowd.tolist()) == ((3, 40), [False, False, True])


def test_benchmark_distractors_are_filtered_but_kept_for_scoring(tmp_path):
    rows = "1,1,-5,2,30,4,1,1,0.5\n1,2,5,6,7,8,0,7,1\n2,1,5,6,7,8,0,1,1"
    dataset = read(tmp_path, {"walk/gt/gt.txt": rows, **FRAMES})
    sequence = dataset.splits["all"].sequences[0]
    assert (objects(dataset), sequence.benchmark) == ([("pedestrian", 0, 2, 25, 6)], "MOT17")
    assert (sequence.rows.classes.tolist(), sequence.rows.confidences.tolist()) == ([1, 7, 1], [1, 0, 0])
    assert (sequence.rows.boxes[0].tolist(), sequence.rows.visibilities[0]) == ([-5, 2, 25, 6], 0.5)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("4,1,1,2,3,4", "line 1: frame 4 is past the 3 frames"),
        ("1,1,1,2,3,4\n2,1,1,2,3", "line 2: the row has 5 fields"),
        ("1,1,0.1,0.2,0.3,0.4", "fractions"),
        ('1,1,"1,200",2,3,4', "decimals or thousands"),
        ("frame,id,x1,y1,x2,y2\n1,1,1,2,3,4", "the header has 'x2'"),
    ],
)
def test_faults_are_named(tmp_path, rows, cause):
    assert cause in refusal(tmp_path, {"walk/gt/gt.txt": rows, "walk/seqinfo.ini": "seqLength=3", **FRAMES})


def test_an_id_used_twice_in_a_frame_is_reported(tmp_path):
    assert "track-repeated" in codes(read(tmp_path, {"walk/gt/gt.txt": "1,1,1,2,3,4\n1,1,5,6,7,8", **FRAMES}))


def test_classes_counted_from_0_do_not_shift_the_names(tmp_path):
    files = {"walk/gt/gt.txt": "1,1,1,2,3,4,1,1,1\n1,2,1,2,3,4,1,0,1", "walk/gt/labels.txt": "cat\ndog"}
    assert "line 2: class 0 is not in labels.txt" in refusal(tmp_path, files | FRAMES)


def test_sequences_that_count_frames_differently_are_warned_of(tmp_path):
    dataset = read(tmp_path, {"a/gt/gt.txt": "0,1,1,2,3,4", "b/gt/gt.txt": "3,1,1,2,3,4"}, require_images=False)
    assert [f.file for f in dataset.findings if f.code == "rows-reinterpreted"] == [str(tmp_path / "b/gt/gt.txt")]


@pytest.mark.parametrize(
    ("files", "frames", "labelled"),
    [
        ((0, 10, 20), (10, 20), (10, 20)),
        ((0, 10, 20), (1, 11), (0, 10)),
        ((5, 10, 15), (5, 15), (5, 15)),
        ((60, 61, 62), (60, 61, 62), (60, 61, 62)),
        ((60, 61, 62), (61, 62, 63), (60, 61, 62)),
    ],
)
@pytest.mark.parametrize("info", ["", "seqLength=3", "seqLength=600"])
def test_an_excerpt_or_a_sample_of_frames_has_only_its_own(tmp_path, files, frames, labelled, info):
    rows = "".join(f"{frame},1,10,20,30,40\n" for frame in frames)
    images = {f"img1/{number:06d}.jpg": IMAGE for number in files}
    dataset = read(tmp_path, {"gt/gt.txt": rows, "seqinfo.ini": info, **images}, require_images=False)
    split = dataset.splits["all"]
    assert len(split) == 3 and "image-missing" not in codes(dataset)
    assert tuple(int(split.path(owner).stem) for owner in split.owners) == labelled


def test_frames_between_evenly_spaced_labels_are_not_background(tmp_path):
    rows = "".join(f"{frame},1,10,20,30,40\n" for frame in (1, 6, 11, 16))
    dataset = read(tmp_path, {"gt/gt.txt": rows} | {f"img1/{frame}.jpg": IMAGE for frame in range(1, 19)})
    assert dataset.splits["all"].frames.tolist() == [1, 6, 11, 16] and "image-unlabelled" in codes(dataset)


def test_a_box_with_nan_is_dropped_and_counted(tmp_path):
    dataset = read(tmp_path, {"walk/gt/gt.txt": "1,1,NaN,2,3,4,1,1,1\n2,1,10,20,30,40,1,1,nan", **FRAMES})
    assert objects(dataset) == [("object", 10, 20, 40, 60)] and codes(dataset).count("box-invalid") == 1
