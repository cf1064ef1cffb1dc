import io

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import foveal
from foveal.core.card import Architecture, ModelCard
from foveal.core.classes import ClassMap
from foveal.core.preprocessing import Preparation
from foveal.inference.model import Model
from foveal.inference.predictor import Predictor
from foveal.models.catalogue import build_detector

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8)


@pytest.fixture(scope="module")
def model():
    architecture = Architecture("yolox-nano")
    detector = build_detector(architecture, 1).eval()
    detector.preparation = Preparation(size=(64, 64))
    card = ModelCard(architecture=architecture, classes=ClassMap.numbered(["cat"]), preparation=detector.preparation)
    return Model(Predictor(detector, torch.device("cpu")), card)


@pytest.fixture
def path(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    return tmp_path / "a.png"


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, io.BytesIO, lambda _: PIXELS])
def test_a_files_bytes_are_one_image(model, path, wrap):
    for results in (
        [model.predict(wrap(path.read_bytes()))],
        model.predict([wrap(path.read_bytes())]),
        model.stream(wrap(path.read_bytes())),
        foveal.predict(model, wrap(path.read_bytes())),
    ):
        (found,) = results
        np.testing.assert_array_equal(found.frame.pixels(), PIXELS)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        *(({"score": score}, "is not a number") for score in ({"cat": 0.5}, "0.5", [0.5], True)),
        *(({"classes": classes}, "classes cannot be") for classes in (0, [0], {"cat": 0.5})),
        ({"source": 3.0}, "type float is not an image"),
        ({"source": b"text"}, "the bytes given: cannot be read as an image"),
        ({"source": PIXELS, "out": "pictures"}, "cannot be of the type ndarray"),
        ({"model": None}, "a model cannot be of the type NoneType"),
        ({"out": True}, "out cannot be of the type bool"),
        ({"to": ["coco"]}, "coco"),
        ({"tile": "640"}, "tile cannot be"),
    ],
)
def test_a_value_of_the_wrong_type_is_named(model, path, wrong, message):
    with pytest.raises(foveal.InputError, match=message):
        foveal.predict(**{"model": model, "source": path} | wrong)


def test_bands_that_are_left_out_get_one_warning(model, tmp_path, capsys):
    for name in "ab":
        tifffile.imwrite(tmp_path / f"{name}.tif", np.zeros((5, 40, 48), np.uint16), planarconfig="separate")
    assert len(foveal.predict(model, tmp_path)) == 2
    assert capsys.readouterr().err.count("only bands 1 to 3 of 5 are read") == 1


def test_a_tiff_that_pillow_has_opened_is_read_like_its_path(model, tmp_path):
    planes = np.moveaxis(PIXELS, 2, 0) * np.uint16(257)
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    with Image.open(tmp_path / "a.tif") as image:
        np.testing.assert_array_equal(model.predict(image).frame.pixels(), PIXELS)
