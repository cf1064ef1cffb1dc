import foveal
from foveal.labels.findings import Code, summarise
from tests.label_sets import IMAGE, coco, make, read


def headings(findings):
    return [text.splitlines()[0] for _, text in summarise(findings)]


def test_a_heading_counts_images_and_classes_not_splits(tmp_path):
    files = {"data.yaml": "train: train/images\nval: val/images\ntest: test/images\nnames: [a, b, c, d, e]\n"}
    for split in ("train", "val", "test"):
        for index, rows in enumerate(["0 .5 .5 .2 .2", "1 .5 .5 .2 .2" if split == "train" else "", "", ""]):
            files |= {f"{split}/images/{index}.jpg": IMAGE, f"{split}/labels/{index}.txt": rows}
    assert headings(read(tmp_path, files).findings) == [
        "Classes absent from a split [class-absent]",
        "Classes with no objects (3) [class-unused]",
        "Images with no objects, kept as background (8) [background]",
    ]


def test_a_file_with_two_findings_is_one_file():
    findings = [Code.ROWS_REINTERPRETED.at(file, form) for file in "ab" for form in ("commas", "pixels")]
    assert "(2)" in headings(findings)[0]


def test_a_slip_of_the_mouse_is_found(tmp_path):
    labels = coco({}, {"bbox": [50, 20, 30, 40]}, {"bbox": [5, 5, 2, 1]})
    findings = foveal.check(make(tmp_path, {"labels.json": labels, "a.jpg": IMAGE})).findings
    assert [finding.message for finding in findings if finding.code == "box-tiny"] == ["a 'cat' of 2 x 1 px"]
