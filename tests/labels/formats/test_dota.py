import pytest

from foveal.labels.reading import read_dataset
from tests.label_sets import IMAGE, codes, make, objects, read, refusal, rotated

SHIP = "20 10 60 10 60 50 20 50 ship"


@pytest.mark.parametrize("header", ["", "imagesource:GoogleEarth\ngsd:null\n", "acquisition dates:2017\n"])
@pytest.mark.parametrize("flag", ["", " 0"])
@pytest.mark.parametrize("folder", ["labelTxt", "labels"])
def test_header_and_flag_are_optional(tmp_path, header, flag, folder):
    dataset = read(tmp_path, {f"{folder}/a.txt": header + SHIP + flag, "images/a.png": IMAGE})
    assert (dataset.format, objects(dataset), codes(dataset)) == ("dota", [("ship", 20, 10, 60, 50)], [])


def test_a_turned_box_has_no_mask_and_difficult_is_a_crowd(tmp_path):
    rows = f"{SHIP} 0\n50 10 70 30 50 50 30 30 small vehicle 1\n"
    dataset = read(tmp_path, {"labelTxt/a.txt": rows, "images/a.png": IMAGE})
    assert objects(dataset)[1] == ("small vehicle", 30, 10, 70, 50)
    assert dataset.splits["all"].crowd.tolist() == [False, True]
    assert not dataset.splits["all"].masks
    assert rotated(dataset) == [(40, 30, 40, 40, 0), (50, 30, 28.3, 28.3, 45)]


def test_roboflows_yaml_leads_to_the_rows(tmp_path):
    make(tmp_path, {"data.yaml": "names: [ship]", "valid/labelTxt/a.txt": SHIP, "valid/images/a.png": IMAGE})
    assert objects(read_dataset(tmp_path / "data.yaml"), "val") == [("ship", 20, 10, 60, 50)]


def test_a_short_row_is_refused(tmp_path):
    assert "where DOTA has 9 or 10" in refusal(tmp_path, {"a.txt": f"{SHIP}\n1 2 3 4 ship", "a.png": IMAGE})
