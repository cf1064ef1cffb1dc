import json

import pytest

from foveal.cli.main import main
from tests.label_sets import IMAGE, coco, make, objects, read


def test_convert_writes_the_stated_layout_and_says_what_was_lost(tmp_path, capsys):
    labels = coco({"segmentation": [[10, 20, 40, 20, 40, 60]]}, categories=[(17, "cat")])
    data = make(tmp_path / "data", {"valid/x.json": labels, "valid/a.jpg": IMAGE})
    before = {file: file.read_bytes() for file in data.rglob("*.*")}
    assert main(["convert", str(data), str(tmp_path / "coco"), "--to", "coco", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["splits"]["val"]["objects"] == 1
    assert json.loads((tmp_path / "coco/annotations/val.json").read_text())["annotations"][0]["category_id"] == 17
    assert (tmp_path / "coco/images/val/a.jpg").read_bytes() == before[data / "valid/a.jpg"]
    assert main(["convert", str(data), str(tmp_path / "voc"), "--to", "voc"]) == 0
    assert "masks, reduced to their boxes: 1" in capsys.readouterr().err
    assert {file: file.read_bytes() for file in data.rglob("*.*")} == before


def test_wrong_targets_exit_2_and_write_nothing(tmp_path, capsys):
    data = make(tmp_path / "data", {"labels/a.txt": "0 .5 .5 .2 .2"})
    for out, to, cause in [
        (data, "coco", "never overwrites"),
        ("x", "cooc", "Did you mean 'coco'"),
        ("x", "voc", "--images"),
    ]:
        assert main(["convert", str(data), str(tmp_path / out), "--to", to]) == 2
        assert cause in capsys.readouterr().err
    assert [file.name for file in tmp_path.rglob("*")] == ["data", "labels", "a.txt"]


@pytest.mark.parametrize("to", ["coco", "mot"])
def test_a_label_file_whose_image_is_gone_is_left_out_and_counted(tmp_path, capsys, to):
    files = {f"labels/{stem}.txt": "0 .25 .5 .3 .5" for stem in "abc"} | {"images/a.jpg": IMAGE, "images/c.jpg": IMAGE}
    assert main(["convert", str(make(tmp_path / "data", files)), str(tmp_path / "out"), "--to", to]) == 0
    shown = capsys.readouterr().err
    assert "size is not in the labels, left out: 1" in shown and "\n  labels/b.txt: 'b' is " in shown
    assert objects(read(tmp_path / "out", {})) == [("0", 10, 20, 40, 60)] * 2
