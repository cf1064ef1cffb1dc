"""No weights are downloaded: a patch's token is its colour, bright ones draw attention, and the ViT is random."""

import json
import shutil

import cv2
import numpy as np
import pytest
import timm
import torch
import yaml
from PIL import Image
from pycocotools.coco import COCO

import foveal
from foveal.cli.main import main
from foveal.engine.loop import Loop
from foveal.geometry.masks import Rle, mask_array
from foveal.labelling.discovery import passes, rounds
from foveal.labelling.discovery.folder import DiscoveryFolder
from foveal.labelling.maskcut.patches import Patches, PatchReader
from foveal.labelling.photos import find_photos
from tests.engine.runs import Killed

VIT = "vit_tiny_patch16_224"


def colour_tokens(image):
    colours = cv2.resize(image, (16, 12), interpolation=cv2.INTER_AREA) / np.float32(255) - 0.5
    return Patches(colours / np.linalg.norm(colours, axis=2, keepdims=True), 5 * colours.max(axis=2))


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    create = timm.create_model
    shallow = {"depth": 3}
    monkeypatch.setattr(
        timm,
        "create_model",
        lambda name, pretrained=False, **options: create(name, **options, **shallow if name == VIT else {}),
    )


@pytest.fixture
def by_colour(monkeypatch):
    monkeypatch.setattr(passes.Passes, "reader", staticmethod(colour_tokens))


@pytest.fixture
def photos(tmp_path):
    """A red or a green disc in each of eight, then a blank one and a broken one."""
    folder, random = tmp_path / "photos", np.random.default_rng(0)
    (folder / "more").mkdir(parents=True)
    for number in range(8):
        image = random.integers(20, 60, (96, 128, 3), np.uint8)
        cv2.circle(image, (30 + 9 * number, 48), 24, [(230, 20, 20), (20, 230, 20)][number % 2], -1)
        Image.fromarray(image).save(folder / ("more" if number > 5 else "") / f"{number}.png")
    Image.new("RGB", (50, 40), "white").save(folder / "blank.png")
    (folder / "broken.jpg").write_text("not an image")
    return folder


def test_first_masks_become_labels_groups_and_sheets(photos, by_colour, capsys):
    run = photos / "run"
    assert main(["discover", str(photos), "--out", str(run), "--rounds", "0", "--groups", "2", "--json"]) == 0
    printed = capsys.readouterr()
    result, labels = json.loads(printed.out), COCO(run / "labels.json")
    assert "Model-labelled" in labels.dataset["info"]["description"]
    assert "broken.jpg: cannot be read as an image" in printed.err
    assert (result["images"], result["skipped"], result["model"]) == (9, ["broken.jpg"], None)
    names = {image["file_name"]: number for number, image in labels.imgs.items()}
    assert labels.getAnnIds(names["blank.png"]) == []
    disc = labels.loadAnns(labels.getAnnIds(names["more/7.png"]))[0]
    assert disc["bbox"] == pytest.approx([69, 24, 49, 49], abs=5)
    assert disc["area"] == labels.annToMask(disc).sum() == pytest.approx(np.pi * 24**2, rel=0.2)
    grouped = COCO(run / "groups" / "labels.json")
    best = [grouped.imgToAnns[number][0]["category_id"] for name, number in names.items() if name != "blank.png"]
    assert {*best[::2]} | {*best[1::2]} == {1, 2}
    assert len({*best[::2]}) == len({*best[1::2]}) == 1
    assert {path.name for path in run.rglob("*.jpg")} == {"sheet.jpg", "group-01.jpg", "group-02.jpg"}

    (run / "labels.json").write_text("corrected")
    assert foveal.discover(photos, out=run).summary["objects"] == result["objects"]
    assert (run / "labels.json").read_text() == "corrected"


def test_twelve_bit_images_are_not_taken_for_blank_and_other_runs_are_not_photos(by_colour, tmp_path, capsys):
    (tmp_path / "photos").mkdir()
    image = np.full((96, 128), 300, np.uint16)
    image[30:70, 40:90] = 3900
    Image.fromarray(image).save(tmp_path / "photos" / "deep.png")
    (tmp_path / "photos" / "phone.heic").write_bytes(b"unreadable")
    for name in ("first", "second"):
        run = foveal.discover(tmp_path / "photos", out=tmp_path / "photos" / name, rounds=0)
        assert (run.summary["images"], run.summary["skipped"]) == (1, ["phone.heic"])
        best = json.loads((run.path / "labels.json").read_text())["annotations"][0]
        assert best["bbox"] == pytest.approx([40, 30, 50, 40], abs=2)
    sheets = list((tmp_path / "photos" / "first").rglob("*.jpg"))
    assert f"Left out {len(sheets)} pictures" in capsys.readouterr().err


def test_groups_given_one_name_become_one_class(photos, by_colour, tmp_path):
    file = foveal.discover(photos, out=tmp_path / "run", rounds=0, groups=2).path / "groups" / "labels.json"
    file.write_text(file.read_text().replace("group-01", "disc").replace("group-02", "disc"))
    assert foveal.check(file, images=photos).classes == ("disc",)


def test_a_kill_costs_only_the_image_in_hand(photos, by_colour, tmp_path, monkeypatch):
    whole, run, seen = foveal.discover(photos, out=tmp_path / "whole", rounds=0), tmp_path / "run", []

    def dying(image):
        seen.append(image)
        if len(seen) == 4:
            raise Killed
        return colour_tokens(image)

    monkeypatch.setattr(passes.Passes, "reader", staticmethod(dying))
    with pytest.raises(Killed):
        foveal.discover(photos, out=run, rounds=0)
    with (run / "rounds" / "found-0.jsonl").open("a") as journal:
        journal.write('{"file": "3.pn')
    with pytest.raises(foveal.InputError, match="--rounds was 0, not 1"):
        foveal.discover(photos, out=run, rounds=1)
    namesakes = shutil.copytree(photos, tmp_path / "namesakes")
    shutil.copy(photos / "blank.png", namesakes / "0.png")
    with pytest.raises(foveal.InputError, match="does not hold the images"):
        foveal.discover(namesakes, out=run)
    assert foveal.discover(resume=run).labels.read_bytes() == whole.labels.read_bytes()
    assert len(seen) == 10


def test_rounds_train_on_the_one_loop_resume_and_leave_a_model(photos, by_colour, tiny_scenes, tmp_path, monkeypatch):
    run = tmp_path / "run"
    monkeypatch.setattr(rounds, "_LEAST_AGREEMENT", 0)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Loop, "_evaluate", lambda self: (_ for _ in ()).throw(Killed))
        foveal.discover(photos, out=run, rounds=2, time=3, backbone=VIT)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(passes, "merge_labels", lambda *arguments: 1 / 0)  # A fault is never passed over in silence.
        foveal.discover(resume=run)
    result = foveal.discover(resume=run)
    first, second = (yaml.safe_load((run / "rounds" / name / "config.yaml").read_text())["recipe"] for name in "12")
    stages = first["stages"][0], second["stages"][0]
    assert [stage["drop_loss"] for stage in stages] == [0.01, None]
    assert [stage["augment"]["copy_paste"]["scale"] for stage in stages] == [[0.3, 1], [0.5, 1]]
    assert "blank.png" not in (run / "rounds" / "train-1.json").read_text()
    assert len(result.summary["rounds"]) == 3
    assert foveal.load(result).predict(photos / "0.png", score=0).masks[0].width == 128
    assert "segm" in foveal.train(tiny_scenes, out=tmp_path / "tuned", weights=result.path, epochs=1, size=64).metrics


def test_a_round_that_learnt_too_little_changes_no_label(photos, by_colour, tmp_path, capsys):
    result = foveal.discover(photos, out=tmp_path / "run", epochs=1, backbone=VIT)
    assert "so it changes no label. Its model may be poor" in capsys.readouterr().err
    revised = DiscoveryFolder(result.path).journal("revised").entries.values()
    labels = json.loads(result.labels.read_text())["annotations"]
    assert [label["segmentation"]["counts"] for label in labels] == [mask for own in revised for mask in own.masks]
    assert (result.summary["kept_round"], len(labels)) == (0, 8)
    assert foveal.load(result).card.architecture.options == {"max_iou": 0.45}


class Finder:
    """Stands for a round's model. It finds each disc, or as many as it can, and one more object in a corner."""

    def __init__(self, can):
        self.can = can

    def predict(self, image, score):
        disc, corner = image.max(axis=2) > 200, np.zeros(image.shape[:2], bool)
        corner[:5, : self.can] = True
        finds = disc.any(axis=0).argmax() < 9 * self.can
        masks = [Rle.from_bitmap(bitmap) for bitmap in [corner, disc][: 1 + finds]]
        boxes, scores = [mask.box() for mask in masks], [0.3, 0.9][: len(masks)]
        return foveal.Instances(boxes, [0] * len(masks), scores, mask_array(masks))

    def stream(self, images, score):
        return (self.predict(image, score) for image in images)


def test_a_round_that_is_worse_than_an_earlier_one_gives_neither_labels_nor_model(
    photos, by_colour, tmp_path, monkeypatch
):
    finders, published = {"1": Finder(2), "2": Finder(8), "3": Finder(7)}, []
    monkeypatch.setattr(rounds.Rounds, "_trained", lambda self, round, labels: self.passes.folder.run(round))
    monkeypatch.setattr(rounds, "load", lambda path, device: finders[path.name])
    monkeypatch.setattr(rounds, "read_model", lambda path: [path.parent.name])
    monkeypatch.setattr(rounds, "write_model", lambda path, round: published.append(round))
    result = foveal.discover(photos, out=tmp_path / "run", rounds=3)
    assert result.summary["agreement"] == pytest.approx([2 / 8, 1, 7 / 8], abs=0.01)
    assert (result.summary["kept_round"], published) == (2, ["2"])
    boxes = [label["bbox"] for label in json.loads(result.labels.read_text())["annotations"]]
    assert {box[2] for box in boxes if box[3] == 5} == {8}


def test_a_folder_of_format_1_resumes_with_its_own_masks(photos, by_colour, tmp_path):
    run, mask = tmp_path / "run", Rle.from_bitmap(np.eye(96, 128, dtype=bool)).counts
    (run / "rounds").mkdir(parents=True)
    plan = {"format": 1, "images": str(photos), "fingerprint": find_photos(photos).fingerprint(), "decoding": {}}
    plan |= {"rounds": 0, "time": 0.0, "backbone": "dinov2-small", "groups": None, "seed": 0, "summary": None}
    (run / "discovery.json").write_text(json.dumps(plan))
    entry = {"file": "0.png", "height": 96, "width": 128, "scores": [0.5], "masks": [mask], "looks": "ADwAAAAA"}
    (run / "rounds" / "found-0.jsonl").write_text(json.dumps(entry) + "\n")
    labels = json.loads(foveal.discover(resume=run).labels.read_text())
    assert (len(labels["images"]), labels["annotations"][0]["segmentation"]["counts"]) == (9, mask)


def test_tokens_keep_the_images_shape():
    tokens, attention = PatchReader.load(VIT, torch.device("cpu"))(np.zeros((90, 160, 3), np.uint8))
    assert (tokens.shape, attention.shape) == ((18, 32, 192), (18, 32))
    assert np.linalg.norm(tokens, axis=2) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--rounds -1", "--rounds cannot be -1"),
        ("--rounds 0 --time 1m", "--rounds 0 has none"),
        ("--epochs 5 --time 1m", "Give one of them"),
        ("--backbone test_resnet", "is not a plain vision transformer"),
        ("--resume elsewhere", "Give IMAGES --out RUN, or --resume RUN"),
    ],
)
def test_a_mistake_leaves_no_folder(photos, tmp_path, capsys, options, said):
    assert main(["discover", str(photos), "--out", str(tmp_path / "run"), *options.split()]) == 2
    assert said in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
