import pytest

from foveal.core.errors import InputError
from foveal.data.holdout import hold_out
from tests.label_sets import IMAGE, coco, picture, read


def labelled(folder, files, rare=()):
    rows = [{"image_id": key, "category_id": 2 if key in rare else 1} for key in range(1, len(files) + 1)]
    labels = coco(*rows, images=files, categories=[(1, "cat"), (2, "dog")])
    return read(folder, {"labels.json": labels, **dict.fromkeys(files, IMAGE)}).splits["all"]


def stems(split):
    return [split.path(index).stem for index in range(len(split))]


def test_the_part_is_seeded_and_leaves_every_class_to_train_on(tmp_path):
    split = labelled(tmp_path, [f"{index}.jpg" for index in range(20)], rare=[3])
    parts = [hold_out(split, seed) for seed in range(12)]
    assert stems(hold_out(split, 0)[1]) == stems(parts[0][1]) != stems(parts[1][1])
    for train, val in parts:
        assert (len(train), len(val), len({*stems(train), *stems(val)})) == (16, 4, 20) and 1 in train.classes


def test_copies_of_a_photo_stay_together(tmp_path):
    endings = ("_jpg.rf.0a1b.jpg", "_jpg.rf.9f8e.jpg", " - Copy.jpg", "_aug2.jpg")
    split = labelled(tmp_path, [f"{photo}{ending}" for photo in "abcdef" for ending in endings])
    (tmp_path / "f_aug2.jpg").write_bytes((tmp_path / "e_aug2.jpg").read_bytes())
    for seed in range(12):
        train, val = ({stem[0].replace("f", "e") for stem in stems(part)} for part in hold_out(split, seed))
        assert val and not train & val


@pytest.mark.parametrize("sequences", [2, 5])
def test_video_is_parted_by_time_or_by_sequence(tmp_path, sequences):
    files = {f"s{index}/gt/gt.txt": "1,1,1,2,3,4\n10,1,1,2,3,4" for index in range(sequences)}
    _, val = hold_out(read(tmp_path, files, require_images=False).splits["all"], 0)
    assert val.frames.tolist() == ([9, 10, 9, 10] if sequences == 2 else list(range(1, 11)))
    assert len(set(val.sequence_indices)) == (2 if sequences == 2 else 1)


def test_one_photo_cannot_be_parted(tmp_path):
    with pytest.raises(InputError, match="--val none"):
        hold_out(labelled(tmp_path, ["a.jpg", "a copy.jpg"]), 0)


def test_copies_of_a_sequence_stay_together(tmp_path):
    files = {}
    for video in range(5):
        frame = picture(tmp_path / f"{video}.jpg").read_bytes()
        for copy in ("DPM", "SDP", "FRCNN"):
            files |= {f"{video}-{copy}/gt/gt.txt": "1,1,1,2,3,4", f"{video}-{copy}/img1/1.jpg": frame}
    split = read(tmp_path / "set", files).splits["all"]
    for seed in range(5):
        _, val = hold_out(split, seed)
        assert len(val) == 3 and len({val.sequences[index].name[0] for index in val.sequence_indices}) == 1
