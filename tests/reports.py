"""Reports of made-up predictions, and the text of any report."""

import html
import re

import numpy as np

from foveal.core.card import Architecture, ModelCard
from foveal.core.classes import ClassMap
from foveal.core.preprocessing import Preparation
from foveal.labels.dataset import Split
from foveal.media.images import encode_image
from foveal.metrics.splits import score_split
from foveal.reporting.data import Predicted, ReportData


def report_of(folder, names, truth, found, size=(120, 160), files=None, **fields):
    """The images are all one grey picture, under the names given."""
    paths = [folder / name for name in files or ["image.jpg"] * len(truth)]
    for path in set(paths):
        path.write_bytes(encode_image(np.full((*size, 3), 128, np.uint8)))
    split = Split.from_instances(ClassMap.numbered(names), paths, [size] * len(truth), truth)
    card = ModelCard(architecture=Architecture("made-up"), classes=split.class_map, preparation=Preparation())
    plain = {"model": "run", "data": ("data",), "card": card, "settings": {}, "findings": ()}
    return ReportData(metrics=score_split(split, found, False), predicted=Predicted(split, found), **plain | fields)


def text_of(file):
    page = re.sub(r"<(style|script)>.*?</\1>", "", file.read_text("utf-8"), flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def sections_of(file):
    return re.findall(r'<section id="(\w+)"', file.read_text("utf-8"))
