"""`foveal export`, and exports as models, with a detector that has really learnt."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import onnx
import pytest
from msgspec import structs
from onnx import numpy_helper
from PIL import Image

import foveal
from foveal.cli.main import main
from foveal.core.classes import ClassMap
from foveal.core.decoding import Decoding
from foveal.core.preprocessing import resize
from foveal.inference.predictor import Predictor
from foveal.media.images import read_image
from foveal.models.storage import read_model, write_model
from tests.clips import write_clip
from tests.deploy.tracing import trace_once
from tests.tiny import Tiny, train_tiny

EXAMPLE = Path(__file__).parents[2] / "examples" / "run_export.py"
each_format = pytest.mark.parametrize("to", ["onnx", "openvino"])


@pytest.fixture(autouse=True)
def _shared_graph(monkeypatch):
    trace_once(monkeypatch, "trained")


@pytest.fixture(scope="module")
def exports(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    with pytest.MonkeyPatch.context() as patch:
        trace_once(patch, "trained")
        outs = {"onnx": folder / "cells.onnx", "openvino": folder / "cells", "ncnn": folder / "pi"}
        return {to: Path(foveal.export(trained, to=to, out=out)["path"]) for to, out in outs.items()}


def first_image(scenes):
    return min((scenes / "images" / "val").iterdir())


def refusal(capsys, *arguments, status=2):
    assert main(list(map(str, arguments))) == status
    return capsys.readouterr().err.splitlines()[-1]


def test_an_export_leaves_only_its_own_files_which_hold_no_path(exports):
    folder = exports["onnx"].parent
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    assert [file.relative_to(folder).as_posix() for file in files] == [
        "cells/model.bin",
        "cells/model.xml",
        "cells.onnx",
        "pi/model.bin",
        "pi/model.json",
        "pi/model.param",
    ]
    assert not any(b".py" in file.read_bytes()[:100_000] for file in files if file.suffix != ".bin")
    assert not any(foveal.load(path).card.scores for path in exports.values())
    assert "BatchNormalization" not in {node.op_type for node in onnx.load(exports["onnx"]).graph.node}


@pytest.mark.parametrize("to", ["onnx", "openvino", "ncnn"])
def test_an_export_predicts_scores_and_tracks_as_its_source(to, exports, trained, scenes, tmp_path):
    model = exports[to] if to == "onnx" else exports[to].parent
    expected, got = (foveal.predict(one, first_image(scenes))[0] for one in (trained, model))
    assert got.names.tolist() == expected.names.tolist() != []
    np.testing.assert_allclose(got.boxes, expected.boxes, atol=0.01)
    assert foveal.evaluate(model, scenes)["bbox"]["AP"] == pytest.approx(trained.metrics["bbox"]["AP"], abs=1e-3)
    clip = write_clip(tmp_path / "still.mp4", [read_image(first_image(scenes), Decoding())] * 4)
    reports = [
        foveal.track(one, clip, out=tmp_path / name, video=False).sequences[0]
        for name, one in (("source", trained), ("export", model))
    ]
    expected, got = (np.loadtxt(report.results, delimiter=",") for report in reports)
    np.testing.assert_allclose(got, expected, atol=0.05)
    assert reports[1].tracks
    assert isinstance(foveal.load_tracker(model), foveal.ByteTrack)


@each_format
def test_int8_is_smaller_and_calibrates_on_training_images(to, trained, scenes, tmp_path, capsys):
    arguments = ["--to", to, "--out", str(tmp_path / "small"), "--int8", "--data", str(scenes), "--max-drop", "0.05"]
    assert main(["export", str(trained.path), *arguments, "--json"]) == 0
    output = capsys.readouterr()
    result = json.loads(output.out)
    assert "Calibrating on 64 training images" in output.err
    assert result["bytes"]["exported"] < 0.6 * result["bytes"]["source"]
    assert result["exported"]["bbox"] != result["source"]["bbox"] == trained.metrics["bbox"]
    assert foveal.load(result["path"]).card.scores == result["exported"]
    assert min(result["latency_ms"].values()) > 0


def scale_first_weights(factor):
    def damage(model):
        name = next(node for node in model.graph.node if node.op_type == "Conv").input[1]
        weights = next(tensor for tensor in model.graph.initializer if tensor.name == name)
        weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * np.float32(factor), name))

    return damage


def skip_suppression(model):
    suppression = next(node for node in model.graph.node if node.op_type == "NonMaxSuppression")
    model.graph.initializer.append(numpy_helper.from_array(np.ones(1, np.float32), "never"))
    suppression.input[3] = "never"


@each_format
@pytest.mark.parametrize("damage", [scale_first_weights(1.02), skip_suppression])
def test_a_damaged_export_fails_and_leaves_nothing(to, damage, trained, tmp_path, monkeypatch, capsys):
    trace_once(monkeypatch, "trained", damage)
    said = refusal(capsys, "export", trained.path, "--to", to, "--out", tmp_path / "new" / "folder", status=1)
    assert "the export differs from its source" in said
    assert not any(tmp_path.iterdir())


def test_a_fall_in_ap_fails_unless_it_is_allowed(trained, scenes, tmp_path, monkeypatch, capsys):
    def shift_boxes(model):
        maker = next(node for node in model.graph.node if "boxes" in node.output)
        maker.output[0] = "true_boxes"
        model.graph.initializer.append(numpy_helper.from_array(np.float32([2, 0, 2, 0]), "shift"))
        model.graph.node.append(onnx.helper.make_node("Add", ["true_boxes", "shift"], ["boxes"]))

    trace_once(monkeypatch, "trained", shift_boxes)
    arguments = ["export", trained.path, "--to", "onnx", "--out", tmp_path / "a.onnx", "--int8", "--data", scenes]
    assert "by more than 0.02. Nothing was written" in refusal(capsys, *arguments, status=1)
    assert not any(tmp_path.iterdir())
    assert main([*map(str, arguments), "--max-drop", "0.5"]) == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("size, MB", "one image, ms", "AP", "objects agree", "a.onnx"))


def test_an_export_inside_a_run_does_not_stand_in_for_it(exports, trained, tmp_path):
    shutil.copy(exports["onnx"], shutil.copytree(trained.path, tmp_path / "run") / "model.onnx")
    assert isinstance(foveal.load(tmp_path / "run").runner, Predictor)


def test_an_export_is_tiled_and_reported_on_like_any_model(exports, trained, scenes, tmp_path):
    expected = foveal.evaluate(trained, scenes, tile=64)["bbox"]["AP"]
    got = foveal.evaluate(exports["onnx"], scenes, tile=64, report=tmp_path / "page.html")["bbox"]["AP"]
    assert got == pytest.approx(expected, abs=1e-3) != trained.metrics["bbox"]["AP"]
    assert "in tiles of 64 px" in (tmp_path / "page.html").read_text()


def test_class_names_stay_text(trained, tmp_path):
    tensors, card = read_model(trained.model)
    classes = ClassMap(('<a b="c">&amp;', "  two\tlines\n", "細胞\x07"), (7, 0, 3))
    write_model(tmp_path / "named.safetensors", tensors, structs.replace(card, classes=classes))
    for to in ("onnx", "openvino"):
        path = foveal.export(tmp_path / "named.safetensors", to=to, out=tmp_path / f"é {to}")["path"]
        assert foveal.load(path).card.classes == classes


def test_a_class_of_ones_own_exports_and_then_needs_no_class(tiny_scenes, tmp_path, monkeypatch):
    monkeypatch.undo()
    run = train_tiny(tiny_scenes, tmp_path / "run")
    path = foveal.export(run, to="onnx", out=tmp_path / "own.onnx", network=Tiny())["path"]
    assert len(foveal.load(path).predict(first_image(tiny_scenes), score=0)) == 30


def test_the_example_needs_only_the_runtime(exports, scenes, tmp_path):
    bar = "import sys, runpy; sys.modules.update(torch=None, foveal=None, cv2=None); del sys.argv[0]"
    command = [sys.executable, "-c", f"{bar}; runpy.run_path(sys.argv[0], run_name='__main__')", EXAMPLE]
    picture = Image.open(first_image(scenes)).resize((701, 533))
    picture.save(tmp_path / "large.jpg")
    Image.fromarray(np.array(picture.convert("L"), np.uint16) * 257).save(tmp_path / "deep.png")
    for path, image in zip(
        [exports["onnx"], exports["openvino"]] * 2, [first_image(scenes), *sorted(tmp_path.iterdir())], strict=False
    ):
        expected = foveal.load(path).predict(image)
        rows = [line.split() for line in subprocess.check_output([*command, path, image], text=True).splitlines()]
        assert [row[:2] for row in rows] == [[one.names[0], f"{one.scores[0]:.2f}"] for one in expected]
        np.testing.assert_allclose(np.array([row[2:] for row in rows], float).reshape(-1, 4), expected.boxes, atol=0.06)
    assert rows


def test_the_example_resizes_to_the_same_pixels():
    random, own = np.random.default_rng(0), runpy.run_path(EXAMPLE)["resize"]
    for height, width, *size in [(64, 96, 32, 48), (1, 300, 1, 20), *random.integers(2, [700, 700, 200, 200], (40, 4))]:
        image = random.integers(256, size=(height, width, 3), dtype=np.uint8)
        np.testing.assert_array_equal(own(image, *size), resize(image, *size))


def test_running_an_export_takes_no_torch_and_sets_up_no_telemetry(exports, scenes, tmp_path):
    code = "import sys, foveal; sys.modules['torch'] = None; [foveal.predict(p, sys.argv[1]) for p in sys.argv[2:]]"
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name and "XDG" not in name}
    guard = "import os; assert os.environ['ORT_DISABLE_TELEMETRY'] == os.environ['OPENVINO_TELEMETRY_OPTOUT'] == '1'"
    command = [sys.executable, "-c", f"{code}; {guard}", first_image(scenes), *exports.values()]
    subprocess.run(command, check=True, env=environment | {"HOME": str(tmp_path)})
    assert not any(tmp_path.iterdir())  # Either would store an identifier for the machine there.


def test_the_command_serves_an_export_without_torch_until_it_is_terminated(exports, scenes, capsys):
    code = "import sys; from foveal.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    command = [sys.executable, "-c", code, "serve", exports["onnx"], "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            with httpx.Client(base_url=json.loads(process.stdout.readline())["url"], trust_env=False) as client:
                assert client.get("/").is_success
                answer = client.post("/predict", content=first_image(scenes).read_bytes()).json()
        finally:
            process.terminate()
    assert process.returncode == 0
    assert main(["predict", str(exports["onnx"]), str(first_image(scenes)), "--json"]) == 0
    assert answer["objects"]
    assert answer == json.loads(capsys.readouterr().out) | {"file": "image"}


def test_wrong_requests_are_refused_before_any_work(exports, trained, tmp_path, capsys):
    def said(*arguments, model=trained.path, out=tmp_path / "a.onnx"):
        return refusal(capsys, "export", model, "--to", "onnx", "--out", out, *arguments)

    assert "--int8 needs images" in said("--int8")
    assert "--int8 is not for ncnn" in said("--to", "ncnn", "--int8", "--data", tmp_path)
    assert "from 0 to 1" in said("--data", tmp_path, "--max-drop", "nan")
    assert "never overwrites" in said(out=exports["onnx"])
    assert "already holds files" in said(out=trained.path)
    assert "End it in .onnx" in said(out=tmp_path / "a.xml")
    assert "is an export" in said(model=exports["onnx"])
    assert "cannot use device 'mps'" in said("--device", "mps")
    assert not any(tmp_path.iterdir())


def test_bad_exports_are_explained(exports, scenes, tmp_path, capsys):
    def said(path):
        message = refusal(capsys, "predict", path, first_image(scenes))
        assert path.name in message
        return message

    for name in ("cut.onnx", "empty.onnx"):
        (tmp_path / name).write_bytes(exports["onnx"].read_bytes()[: 1000 * (name == "cut.onnx")])
        assert "is damaged" in said(tmp_path / name)
    xml = Path(shutil.copy(exports["openvino"], tmp_path))
    assert "lacks its weights" in said(xml)
    xml.with_suffix(".bin").write_bytes(b"short")
    assert "is damaged" in said(xml)
    layers = shutil.copytree(exports["ncnn"].parent, tmp_path / "pi é") / "model.param"
    layers.write_bytes(layers.read_bytes().replace(b"\n", b"\r\n"))
    assert len(foveal.load(layers).predict(first_image(scenes)))
    for file in (layers, layers.with_suffix(".bin")):
        file.write_bytes((whole := file.read_bytes())[:500])
        assert "is damaged" in said(layers)
        file.write_bytes(whole)
    layers.with_suffix(".json").unlink()
    assert "lacks model.json" in said(layers)
    model = onnx.load(exports["onnx"])
    model.metadata_props[0].value = '{"format": 3}'
    onnx.save(model, tmp_path / "newer.onnx")
    assert "newer Foveal" in said(tmp_path / "newer.onnx")
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "foreign.onnx")
    assert "not one of Foveal's exports" in said(tmp_path / "foreign.onnx")


def test_a_missing_runtime_names_its_extra(exports, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(foveal.InputError, match=r"pip install -e '\.\[openvino\]'"):
        foveal.load(exports["openvino"])
