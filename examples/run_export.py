"""Find objects with an export, and with neither torch nor Foveal: python run_export.py MODEL.onnx|MODEL.xml IMAGE

It needs NumPy, Pillow, and onnxruntime or openvino.
"""

import json
import os
import sys

import numpy as np
from PIL import Image, ImageOps

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}


def open_export(path):
    """The model's description, and a function from its inputs to its outputs."""
    if path.endswith(".onnx"):
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return session.get_modelmeta().custom_metadata_map["foveal"], lambda inputs: session.run(None, inputs)
    import openvino

    model = openvino.Core().read_model(path)
    compiled = openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return model.get_rt_info("foveal").astype(str), lambda inputs: compiled(inputs).to_tuple()


if __name__ == "__main__":
    description, run = open_export(sys.argv[1])
    card = json.loads(description)["card"]
    image = ImageOps.exif_transpose(Image.open(sys.argv[2])).convert("RGB")

    height, width = card["preparation"]["size"]
    ratio = min(width / image.width, height / image.height)
    stretched = card["preparation"]["fit"] == "stretch"
    fitted = (width, height) if stretched else tuple(max(1, int(side * ratio + 1e-6)) for side in image.size)
    canvas = Image.new("RGB", (width, height), (114, 114, 114))
    canvas.paste(image.resize(fitted, Image.Resampling.BILINEAR))

    inputs = {"images": np.array([canvas]), "min_score": np.float32([card["threshold"]])}
    counts, boxes, classes, scores = run(inputs)[:4]
    for index in range(counts[0]):
        corners = (boxes[0, index].reshape(2, 2) * image.size / fitted).clip(0, image.size)
        name = card["classes"]["names"][classes[0, index]]
        print(name, f"{scores[0, index]:.2f}", *(f"{edge:.1f}" for edge in corners.flat))
