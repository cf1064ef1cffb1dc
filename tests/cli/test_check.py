import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image, ImageOps

import foveal
from foveal.cli.main import main
from foveal.core.instances import Instances
from foveal.labels.checks.sizes import check_object_sizes
from foveal.labels.dataset import Split
from foveal.labels.findings import Code
from foveal.labels.scenes import CLASSES
from foveal.labels.writing import write_dataset
from tests.label_sets import IMAGE, coco, cvat_video, generated, make, one_object_in_each_format, voc


def check_json(capsys, *arguments):
    assert main(["check", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_json_is_complete_and_the_terminal_shows_a_few_of_each(tmp_path, capsys):
    make(
        tmp_path,
        {"a.xml": voc(("[red]\x7fcat", 0, 0, 40, 40), *[("dog", x, 1, x, 9) for x in range(7)]), "a.jpg": IMAGE},
    )
    report = check_json(capsys, tmp_path)
    assert (report["format"], report["classes"]) == ("voc", ["[red]\x7fcat", "dog"])
    assert (
        report["splits"]["all"] | {"images": 1, "objects": 1, "sizes": {"small": 0, "medium": 1, "large": 0}}
        == report["splits"]["all"]
    )
    assert [finding["code"] for finding in report["findings"]] == ["box-empty"] * 7 + ["class-unused", "no-validation"]
    assert report["findings"][0] == {
        "level": "warning",
        "code": "box-empty",
        "file": str(tmp_path / "a.xml"),
        "message": "object 2: 'dog' at 0, 1, 0, 9 has no area",
    }
    assert main(["check", str(tmp_path)]) == 0
    shown = capsys.readouterr().out
    assert shown.count("has no area") == 3 and "and 4 more" in shown and "[red]\\x7fcat" in shown


def test_copies_and_near_copies_across_splits(tmp_path):
    stems = {"train": ["a", "b", "c", "twin"], "val": ["same", "smaller", "mirrored", "other"]}
    for split, listed in stems.items():
        make(
            tmp_path / split,
            {f"{s}.jpg": IMAGE for s in listed} | {f"{s}.xml": voc(("cat", 1, 1, 30, 30)) for s in listed},
        )
    shutil.copy(tmp_path / "train/a.jpg", tmp_path / "val/same.jpg")
    shutil.copy(tmp_path / "train/c.jpg", tmp_path / "train/twin.jpg")
    Image.open(tmp_path / "train/b.jpg").resize((70, 56)).point(lambda v: 0.8 * v).save(
        tmp_path / "val/smaller.jpg", quality=50
    )
    ImageOps.mirror(Image.open(tmp_path / "train/b.jpg")).save(tmp_path / "val/mirrored.jpg")
    found = {Path(f.file).stem: f.code for f in foveal.check(tmp_path).findings if f.code != "size-mismatch"}
    assert found == {
        "same": "split-leak",
        "twin": "image-duplicate",
        "smaller": "near-duplicate",
        "mirrored": "near-duplicate",
    }


def test_an_image_that_is_damaged_inside_is_found(tmp_path):
    content = bytearray((make(tmp_path, {"x.json": coco(images=["a.png"]), "a.png": IMAGE}) / "a.png").read_bytes())
    content[60:200] = bytes(140)
    (tmp_path / "a.png").write_bytes(content)
    assert "image-broken" in [finding.code for finding in foveal.check(tmp_path).findings]


def test_small_objects_get_a_size_that_would_do_even_without_images(tmp_path, capsys):
    make(tmp_path, {"labels.json": coco(size=(4000, 3000))})
    advice = [f["message"] for f in check_json(capsys, tmp_path)["findings"] if f["code"] == "objects-too-small"]
    assert "At --size 1088" in advice[0]
    assert "objects-too-small" not in str(check_json(capsys, tmp_path, "--size", 1088))


@pytest.mark.parametrize(
    ("image", "side", "advice"),
    [(4000, 20, ". Train with --tile 800"), (4000, 6, ". Train with --tile 640"), (800, 4, "in the images themselves")],
)
def test_tiles_are_advised_where_they_would_help(image, side, advice):
    split = Split.from_instances(CLASSES, ["a.jpg"], [(image, image)], [Instances([[0, 0, side, side]], [0])])
    [finding] = check_object_sizes([split], 640)
    assert finding.message.endswith(advice)


def test_previews_show_the_labels_and_overwrite_nothing(tmp_path, capsys):
    data = make(tmp_path / "data", {"labels.json": coco()})
    Image.new("RGB", (100, 80)).save(data / "a.jpg")
    (preview,) = check_json(capsys, data, "--preview", tmp_path / "out")["previews"]
    drawn = Image.open(preview).convert("L")
    assert drawn.getpixel((10, 50)) > 100 > drawn.getpixel((25, 50))
    assert main(["check", str(data), "--preview", str(tmp_path / "out")]) == 2


@pytest.mark.parametrize(
    ("files", "cause"),
    [({}, "does not exist"), ({"a.jpg": IMAGE}, "holds 1 image but no labels"), ({"set.tar": b"PK"}, "Unpack set.tar")],
)
def test_what_is_no_data_set_exits_2(tmp_path, capsys, files, cause):
    assert main(["check", str(make(tmp_path / "data", files))]) == 2
    assert cause in capsys.readouterr().err


def test_check_and_convert_never_import_torch(tmp_path):
    write_dataset(generated(tmp_path / "source", 0), tmp_path / "data", "coco")
    program = """import sys
from foveal.cli.main import main
assert main(["check", "data", "--preview", "preview"]) == 0
for format in ("coco", "yolo", "voc", "labelme", "cvat", "mot"):
    assert main(["convert", "data", format, "--to", format]) == main(["check", format]) == 0
assert "torch" not in sys.modules"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_every_code_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "findings.md").read_text("utf-8")
    assert [code.slug for code in Code if f"`{code.slug}`" not in page] == []


def corrupted(content, rng):
    tokens = list(re.finditer(rb"[\w.-]+", content))
    if tokens and rng.random() < 0.6:
        token = rng.choice(tokens)
        odd = (
            b"",
            b"-1",
            b"0",
            b"1e999",
            b"1e30",
            b"nan",
            b"9" * 30,
            b"70000",
            b"null",
            b"[]",
            b"{}",
            b'"x"',
            b"0.5",
            b"\xff",
        )
        return content[: token.start()] + rng.choice([*odd, rng.choice(tokens)[0]]) + content[token.end() :]
    start = rng.randrange(len(content) + 1)
    stop = start + rng.choice([0, 1, 5, 40, len(content)])
    return content[:start] + rng.choice([b"", rng.randbytes(2), content[start:stop] * 2, b"\n"]) + content[stop:]


def corruptible_set(folder, kind):
    if kind == "cvat video":
        frames = {f"images/frame_{frame:06d}.png": IMAGE for frame in range(3)}
        return make(folder, {"annotations.xml": cvat_video((0, 0, 0, 1), (2, 9, 0, 1), size=3), **frames})
    if kind == "via":
        return make(folder, one_object_in_each_format()["via"])
    if kind == "masks":
        Image.new("P", (100, 80), 3).save(make(folder, {"a.jpg": IMAGE}) / "a_mask.png")
    else:
        write_dataset(generated(folder.with_name("source"), 1), folder, kind)
    return folder


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["coco", "yolo", "voc", "labelme", "cvat", "cvat video", "mot", "via", "masks"])
def test_random_corruptions_exit_0_or_2(tmp_path, capsys, kind, rounds=40):
    data, rng, statuses = corruptible_set(tmp_path / "data", kind), random.Random(kind), set()
    files = sorted(file for file in data.rglob("*.*") if file.is_file())
    labels = [file for file in files if file.suffix.lower() not in (".jpg", ".png")] or files
    for index in range(rounds):
        file = rng.choice(labels if index % 8 else files)
        file.write_bytes(corrupted(original := file.read_bytes(), rng))
        target = rng.choice(["coco", "yolo", "voc", "labelme", "cvat", "mot"])
        command = (
            ["check", str(data)] if index % 2 else ["convert", str(data), str(tmp_path / str(index)), "--to", target]
        )
        statuses.add(main(command))
        file.write_bytes(original)
    assert statuses == {0, 2}
