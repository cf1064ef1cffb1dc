import pytest

import foveal


@pytest.mark.parametrize("name", foveal.__all__)
def test_every_public_name_can_be_imported(name):
    assert getattr(foveal, name).__name__ == name


@pytest.mark.parametrize(
    ("name", "arguments", "keywords"),
    [
        ("check", ["data"], {}),
        ("convert", ["data", "out"], {"to": "coco"}),
        ("score", ["predictions", "data"], {}),
        ("evaluate", ["model", "data"], {}),
        ("export", ["model"], {"to": "onnx", "out": "out"}),
    ],
)
def test_a_misspelt_keyword_is_not_taken_for_a_data_option(name, arguments, keywords):
    with pytest.raises(TypeError, match=f"{name}.. got an unexpected keyword argument 'imagse'"):
        getattr(foveal, name)(*arguments, **keywords, imagse="photos")
