"""Every family's export is the same model as its source, in every runtime."""

import json

import numpy as np
import onnx
import pytest
from msgspec import structs
from PIL import Image

import foveal
from foveal.core.card import ModelCard
from foveal.core.classes import ClassMap
from foveal.models.storage import write_model
from tests.deploy.tracing import trace_once
from tests.models import learnt
from tests.slow import slow_except

FAMILIES = {
    "yolox": (learnt.dense, "yolox-nano"),
    "yolov8": (learnt.dense, "yolov8-n"),
    "rtmdet": (learnt.dense, "rtmdet-tiny"),
    "dfine": (learnt.dfine,),
    "quick with masks": (learnt.segmenter, "quick"),
    "quick for small objects": (learnt.fine,),
    "owlvit with masks": (learnt.owlvit,),
    "rtmdet-ins": (learnt.segmenter, "rtmdet-ins-tiny"),
    "dfine with masks": (learnt.segmenter, "dfine-n"),
}
CLASSES = ClassMap(("a", "b"), (1, 2))


def write_set(folder, pixels, labels):
    images, annotations = [], []
    (folder / "images" / "val").mkdir(parents=True)
    for number, (image, objects) in enumerate(zip(pixels.numpy(), labels, strict=True)):
        Image.fromarray(image).save(folder / "images" / "val" / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": learnt.SIDE, "height": learnt.SIDE})
        for index, (x1, y1, x2, y2) in enumerate(objects.boxes.tolist()):
            row = {
                "image_id": number,
                "category_id": int(objects.classes[index]) + 1,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            if objects.masks is not None:
                row["segmentation"] = objects.masks[index].to_rle(learnt.SIDE, learnt.SIDE).to_coco()
            annotations.append(row | {"id": len(annotations)})
    categories = [{"id": id_, "name": name} for name, id_ in zip(CLASSES.names, CLASSES.ids, strict=True)]
    (folder / "annotations").mkdir()
    labels = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations" / "val.json").write_text(json.dumps(labels))
    return folder


@pytest.mark.usefixtures("tiny_owlvit")
@pytest.mark.parametrize("family", slow_except(FAMILIES, "yolov8", "quick with masks", "owlvit with masks"))
def test_a_model_that_has_learnt_passes_the_parity_check(family, tmp_path, monkeypatch):
    trace_once(monkeypatch, family)
    make, *name = FAMILIES[family]
    detector, architecture, pixels, labels = make(*name)
    card = ModelCard(
        task=architecture.task, architecture=architecture, classes=CLASSES, preparation=detector.preparation
    )
    write_model(source := tmp_path / "model.safetensors", detector.state_dict(), card)
    data = write_set(tmp_path / "data", pixels, labels)
    for runtime in ("onnx", "openvino", "ncnn"):
        if runtime == "ncnn" and "dfine" in family:
            if not architecture.masks:
                with pytest.raises(foveal.InputError, match="ncnn cannot run dfine-n, as it has no layer for topk"):
                    foveal.export(source, to=runtime, out=tmp_path / runtime)
            assert not (tmp_path / runtime).exists()
            continue
        result = foveal.export(source, to=runtime, out=tmp_path / runtime, data=data)
        assert result["agreement"]["objects"] > (150 if "owlvit" in family else 300)  # It has a box for 32 x 32 px.
        for part in ("bbox", "segm") if architecture.masks else ("bbox",):
            assert result["exported"][part]["AP50"] > 0.85
            assert result["exported"][part]["AP"] == pytest.approx(result["source"][part]["AP"], abs=1e-3)
        model = foveal.load(result["path"])
        assert model.card == structs.replace(card, scores=result["exported"])
        assert [len(objects) for objects in model.predict(list(np.zeros((2, 9, 70, 3), np.uint8)), score=1)] == [0, 0]
    if "owlvit" in family:  # The one whose cost is a transformer's. Its boxes lead to more layers, yet stay floats.
        result = foveal.export(source, to="onnx", out=tmp_path / "int8", data=data, int8=True, max_drop=0.05)
        tensors = onnx.load(result["path"]).graph.initializer
        matrices = [own for own in tensors if own.data_type == onnx.TensorProto.INT8 and len(own.dims) == 2]
        assert len(matrices) == 2 * 6  # The linear layers of both blocks, and none of the heads'.
