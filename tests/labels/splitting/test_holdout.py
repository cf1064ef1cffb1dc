import hashlib
import io
import re
import shutil
import uuid
from datetime import datetime, timedelta

import numpy as np
import pytest
from PIL import Image

import foveal
from foveal.core.classes import ClassMap
from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.labels.dataset import Split
from foveal.labels.reading import read_dataset
from foveal.labels.splitting import grouping
from foveal.labels.splitting.holdout import hold_out
from foveal.labels.splitting.roles import train_and_val
from tests.label_sets import IMAGE, coco, make, read


def film(count, seed=0, step=1):
    """JPEG frames of a camera that pans over smooth noise."""
    noise = np.random.default_rng(seed).integers(0, 256, (8, 8 + count * step // 12, 3), np.uint8)
    scene = Image.fromarray(noise).resize((100 + count * step, 80))
    for left in range(0, count * step, step):
        scene.crop((left, 0, left + 100, 80)).save(frame := io.BytesIO(), "JPEG")
        yield frame.getvalue()


def labelled(folder, files, classes=None):
    """`files` are names of unrelated photos, or map names to contents."""
    make(folder, files if isinstance(files, dict) else dict.fromkeys(files, IMAGE))
    classes = [0] * len(files) if classes is None else classes
    objects = [Instances(np.array([[10, 20, 40, 60]], np.float32), np.array([index])) for index in classes]
    class_map = ClassMap(tuple("abcdef"), tuple(range(6)))
    return Split.from_instances(class_map, [folder / name for name in files], [(80, 100)] * len(files), objects)


def stems(split):
    return [split.path(index).stem for index in range(len(split))]


def sides(split):
    """T, V or a dot for each image."""
    train, val = (set(part.files.tolist()) for part in hold_out(split))
    assert not train & val
    return "".join("T" if file in train else "V" if file in val else "." for file in split.files.tolist())


def moment(index):
    return datetime(2024, 5, 1, 12, 30, 5) + timedelta(seconds=index)


def digest(index):
    return hashlib.md5(bytes([index])).hexdigest()


NAMINGS = {
    "label studio": lambda n: f"{digest(n)[:8]}-yard_{n:03}.jpg",
    "label studio, then roboflow": lambda n: f"{digest(n)[:8]}-{n}_jpg.rf.{digest(n)}.jpg",
    "hash last": lambda n: f"yard_{n:06}_{digest(n)[:6]}.jpg",
    "uuid": lambda n: f"{uuid.UUID(digest(n))}_{n}.jpg",
    "folder each": lambda n: f"{n:04}/image.jpg",
    "folder each, twice numbered": lambda n: f"yard_{n}/images/{n}.jpg",
    "hashed folder each": lambda n: f"{digest(n)}/yard_{n}.jpg",
    "padded": lambda n: f"frame_{n:06}.jpg",
    "bare": lambda n: f"{n}.jpg",
    "clip": lambda n: f"take3_{n + 4200}.jpg",
    "every 30th": lambda n: f"yard{30 * n}.jpg",
    "roboflow": lambda n: f"video_mp4-{n}_jpg.rf.{n * 7919 % 997:032x}.jpg",
    "time": lambda n: f"{moment(n):%Y-%m-%d_%H-%M-%S}.jpg",
    "seconds": lambda n: f"{1713947527 + n / 4:.3f}.jpg",
    "camera last": lambda n: f"{n:04}_cam1.jpg",
    "two counters": lambda n: f"{n}_{1713947527000 + 33 * n}.jpg",
}


@pytest.mark.parametrize("naming", NAMINGS)
def test_the_end_of_a_clip_is_held_out_after_a_gap(tmp_path, naming):
    files = dict(zip(map(NAMINGS[naming], range(50)), film(50), strict=True))
    assert sides(labelled(tmp_path, files)) == "T" * 35 + "." * 5 + "V" * 10


@pytest.mark.parametrize("pattern", ["take{}_{}.jpg", "{}/{}.jpg"])
def test_each_of_several_clips_is_parted(tmp_path, pattern):
    files = {pattern.format(clip, n): frame for clip in range(6) for n, frame in enumerate(film(20, clip))}
    assert re.fullmatch(r"(T{10,14}\.{2,6}VVVV){6}", sides(labelled(tmp_path, files)))


def test_a_gap_takes_in_all_of_a_scene_that_stands_still(tmp_path):
    frames = [next(film(1, scene)) + bytes(n) for scene in range(3) for n in range(30)]
    files = {f"{n}.jpg": frame for n, frame in enumerate(frames)}
    assert sides(labelled(tmp_path, files)) == "T" * 60 + "." * 12 + "V" * 18


@pytest.mark.parametrize("bytes_decoded", [10**9, 12 * 10**6])
def test_a_clip_that_is_numbered_among_photos_is_parted_by_time(tmp_path, monkeypatch, bytes_decoded):
    monkeypatch.setattr(grouping, "_BYTES_DECODED", bytes_decoded)
    contents = [IMAGE] * 70 + list(film(50, step=6)) + [IMAGE] * 60
    split = labelled(tmp_path / "set" / "images", {f"{n:04}.jpg": content for n, content in enumerate(contents)})
    result = sides(split)
    assert re.fullmatch(r"T{28,}\.{5,}V{2,}", result[70:120])
    assert result[:60] == sides(split.take(range(60)))


def test_photos_of_one_name_in_a_folder_each_give_a_fifth(tmp_path):
    assert sides(labelled(tmp_path, [f"case{n}/image.jpg" for n in range(30)])).count("V") == 6


def test_short_clips_stay_whole(tmp_path):
    result = sides(labelled(tmp_path, [f"clip{clip}_{n}.jpg" for clip in range(10) for n in range(6)]))
    assert sorted(result[start : start + 6] for start in range(0, 60, 6)) == ["T" * 6] * 8 + ["V" * 6] * 2


def test_frames_with_unrelated_names_are_parted_by_their_pixels(tmp_path):
    names = ["".join(np.random.default_rng(n).choice(list("ghijklmn"), 9)) + ".jpg" for n in range(60)]
    result = sides(labelled(tmp_path, dict(zip(names, film(60), strict=True))))
    assert "TV" not in result and "VT" not in result and 9 <= result.count("V") <= 15 and result.count("T") >= 36


def test_sequences_are_parted_by_time_as_they_are_in_another_format(tmp_path):
    files = {f"set/s{index}/gt/gt.txt": "".join(f"{n},1,1,2,30,40\n" for n in range(1, 31)) for index in range(2)}
    files |= {f"set/s{s}/img1/{n:06}.jpg": frame for s in range(2) for n, frame in enumerate(film(30, s), 1)}
    train, val = hold_out(read(tmp_path, files).splits["all"])
    assert 18 <= train.frames.max() <= 21 and val.frames.tolist() == [*range(25, 31)] * 2
    foveal.convert(tmp_path / "set", tmp_path / "yolo", to="yolo")
    converted = train_and_val(read_dataset(tmp_path / "yolo"))
    assert not {stem[-6:] for stem in stems(converted[1])} & set(stems(train))


def test_numbered_photos_lose_none_and_give_every_class_to_both_parts(tmp_path):
    train, val = hold_out(labelled(tmp_path, [f"IMG_{n:04}.jpg" for n in range(60)], np.arange(60) // 10))
    assert (np.bincount(train.classes).tolist(), np.bincount(val.classes).tolist()) == ([8] * 6, [2] * 6)


@pytest.mark.parametrize("rare", range(5))
def test_a_class_with_one_image_is_trained_on(tmp_path, rare):
    train, val = hold_out(labelled(tmp_path, [f"{n}.jpg" for n in range(5)], np.arange(5) == rare))
    assert set(train.classes) == {0, 1} and val.classes.tolist() == [0]


def test_a_class_at_the_end_of_the_only_clip_is_trained_on(tmp_path):
    split = labelled(tmp_path, [f"frame{n}.jpg" for n in range(50)], np.arange(50) >= 45)
    assert sides(split) == "V" * 10 + "." * 5 + "T" * 35


def test_copies_of_a_photo_stay_together(tmp_path):
    endings = ("_jpg.rf.0a1b.jpg", "_jpg.rf.9f8e.jpg", " - Copy.jpg", "_aug2.jpg")
    result = sides(labelled(tmp_path, [f"{photo}{ending}" for photo in range(10) for ending in endings]))
    assert sorted(result[start : start + 4] for start in range(0, 40, 4)) == ["TTTT"] * 8 + ["VVVV"] * 2


@pytest.mark.parametrize("affordable", [True, False])
def test_copies_under_other_names_are_never_on_both_sides(tmp_path, monkeypatch, affordable):
    monkeypatch.setattr(grouping, "_BYTES_DECODED", 10**9 if affordable else 0)
    split = labelled(tmp_path, [f"{n}.jpg" for n in range(30)] + [f"x{n * 7}.jpg" for n in range(30)])
    before = sides(split.take(range(30)))
    for n in range(30):
        if affordable:
            Image.open(split.path(n)).resize((70, 56)).save(split.path(30 + n), quality=50)
        else:
            shutil.copy(split.path(n), split.path(30 + n))
    result = sides(split)
    assert result[:30] == before and all(
        one + two in ("TT", "VV", "V.") for one, two in zip(before, result[30:], strict=True)
    )


def test_one_photo_cannot_be_parted(tmp_path):
    with pytest.raises(InputError, match="--val none"):
        hold_out(labelled(tmp_path, ["a.jpg", "a copy.jpg"]))


@pytest.mark.parametrize("seed", range(6))
def test_no_training_image_is_validated_on_when_a_set_grows_or_moves(tmp_path, seed):
    """Photos come in any order; clips come one by one, and grow at their ends."""
    rng = np.random.default_rng(seed)
    photos = [f"IMG_{n:04}.jpg" for n in rng.permutation(40)] + [f"{n:x}.jpg" for n in rng.integers(2**40, size=20)]
    queues = [list(rng.permutation(photos)), *([f"clip{clip}_{n}.jpg" for n in range(50)] for clip in range(4))]
    whole = labelled(tmp_path / "a", [name for queue in queues for name in queue])
    starts, lengths, trained = np.cumsum([0, *map(len, queues[:-1])]), np.array([6, 0, 0, 0, 0]), set()
    for _ in range(12):
        lengths[rng.integers(5)] += rng.integers(1, 25)
        present = [
            start + n
            for start, queue, length in zip(starts, queues, lengths, strict=True)
            for n in range(min(length, len(queue)))
        ]
        train, val = hold_out(whole.take(rng.permutation(present)))
        trained |= set(stems(train))
        assert len(val) and not trained & set(stems(val))
    moved = shutil.copytree(tmp_path / "a", tmp_path / "b" / "c")
    again = labelled(moved, {whole.path(index).name: whole.path(index).read_bytes() for index in present})
    assert set(stems(hold_out(again)[1])) == set(stems(val))


def test_the_hold_out_of_the_first_release_is_given_to_who_knows_it(tmp_path):
    files = [f"frame_{n:06}.png" for n in range(50)]
    rows = [{"image_id": key} for key in range(1, 51)]
    dataset = read(tmp_path, {"labels.json": coco(*rows, images=files), **dict.fromkeys(files, IMAGE)})
    held, whole = [2, 3, 4, 18, 20, 23, 24, 26, 34, 36], dataset.splits["all"]
    known = {"train": whole.take(np.setdiff1d(range(50), held)).fingerprint(), "val": whole.take(held).fingerprint()}
    for given in (known, {"val": known["val"]}):
        assert [part.fingerprint() for part in train_and_val(dataset, **given)] == list(known.values())
    assert stems(train_and_val(dataset, val=whole.fingerprint())[1]) == stems(whole)[40:]


@pytest.mark.parametrize("naming", ["frame_{:03}", "{:x}g"])
@pytest.mark.parametrize("shared", [True, False])
def test_check_says_when_val_shares_clips_with_train(tmp_path, naming, shared):
    files = {"data.yaml": "train: train/images\nval: val/images\nnames: [a]\n"}
    for n, frame in enumerate(frame for clip in range(5) for frame in film(10, clip, step=2)):
        split = "val" if (n % 5 == 2 if shared else n >= 40) else "train"
        name = naming.format(n)
        files |= {f"{split}/images/{name}.jpg": frame, f"{split}/labels/{name}.txt": "0 .5 .5 .2 .2"}
    findings = foveal.check(make(tmp_path, files)).findings
    assert [finding.count for finding in findings if finding.code == "shared-clips"] == [10] * shared
