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


def read(path, decoding):
    """(H, W, 3) 8-bit RGB."""
    image = Image.open(path)
    image = ImageOps.exif_transpose(image) if decoding["apply_exif"] else image
    if image.mode.startswith(("I", "F")):
        white = decoding["white_level"] or (1 if image.mode == "F" else 65535)
        black = decoding.get("black_level", 0)
        levels = (np.float32(image) - np.float32(black)) * np.float32(255 / (white - black))
        image = Image.fromarray(levels.clip(0, 255).round().astype(np.uint8))
    return np.array(image.convert("RGB"))


def neighbours(old, new):
    """For each new pixel along a side, the two old ones around it, and the second's weight in 2,048ths."""
    places = np.float32((np.arange(new) + 0.5) * (old / new) - 0.5)
    before = np.floor(places).astype(int)
    return before.clip(0, old - 1), (before + 1).clip(0, old - 1), np.int32(np.round((places - before) * 2048))


def bilinear(pixels, height, width):
    """OpenCV's `resize`, in its integer arithmetic. Pillow's filter blurs more, which changes the scores."""
    left, right, weight = neighbours(pixels.shape[1], width)
    rows = (pixels[:, left] * (2048 - weight[:, None]) + pixels[:, right] * weight[:, None]) >> 4
    above, below, weight = neighbours(pixels.shape[0], height)
    weight = weight[:, None, None]
    return np.uint8(((rows[above] * (2048 - weight) >> 16) + (rows[below] * weight >> 16) + 2) >> 2)


def resize(pixels, height, width):
    scale = max(height / pixels.shape[0], width / pixels.shape[1])
    while scale < 0.5 and min(pixels.shape[:2]) >= 2:
        pixels, scale = bilinear(pixels, pixels.shape[0] // 2, pixels.shape[1] // 2), scale * 2
    return bilinear(pixels, height, width)


if __name__ == "__main__":
    description, run = open_export(sys.argv[1])
    card = json.loads(description)["card"]
    image = read(sys.argv[2], card["decoding"])
    sides, size = np.array(image.shape[:2]), np.array(card["preparation"]["size"])
    if card["tile"] and sides.max() > card["tile"]:
        print(f"Foveal would cut this image into tiles of {card['tile']} px. Here it is shrunk whole.", file=sys.stderr)

    stretched = card["preparation"]["fit"] == "stretch"
    height, width = size if stretched else (sides * (size / sides).min() + 1e-6).astype(int).clip(min=1)
    canvas = np.full((1, *size, 3), 114, np.uint8)
    canvas[0, :height, :width] = resize(image, height, width)

    thresholds = np.float32(card.get("class_thresholds") or [card["threshold"]] * len(card["classes"]["names"]))
    counts, boxes, classes, scores = run({"images": canvas, "min_score": thresholds.min(keepdims=True)})[:4]
    for index in range(counts[0]):
        corners = (boxes[0, index].reshape(2, 2) * sides[::-1] / (width, height)).clip(0, sides[::-1])
        if scores[0, index] >= thresholds[classes[0, index]] and (corners[1] > corners[0]).all():
            name = card["classes"]["names"][classes[0, index]]
            print(name, f"{scores[0, index]:.2f}", *(f"{edge:.1f}" for edge in corners.flat))
