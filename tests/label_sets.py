"""Tiny labelled sets, written by hand or generated, and short ways to look at what was read."""

import json
import zlib

import numpy as np
import pytest
from PIL import Image

from foveal.core.classes import ClassMap
from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.geometry.masks import Polygons, Rle, mask_array
from foveal.labels.dataset import Dataset, Split
from foveal.labels.reading import read_dataset

IMAGE = object()
"""Stands for a picture 100 wide and 80 high."""


def picture(path, size=(100, 80), orientation=None):
    """Smooth noise that depends on the file's name and folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode())).integers(0, 256, (8, 8, 3), np.uint8)
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    Image.fromarray(noise).resize(size).save(path, **({"exif": exif} if orientation else {}))
    return path


def make(folder, files):
    """Each file's content is IMAGE, text, bytes, or something to write as JSON."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is IMAGE:
            picture(path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            text = content if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)
            path.write_bytes(text.encode())
    return folder


def read(folder, files, **options):
    return read_dataset(make(folder, files), **options)


def refusal(folder, files, **options):
    with pytest.raises(InputError) as caught:
        read(folder, files, **options)
    return str(caught.value)


def objects(dataset, split=None):
    """(class name, x1, y1, x2, y2) of every object in the split, by default the first."""
    chosen = dataset.splits[split] if split else next(iter(dataset.splits.values()))
    rows = zip(chosen.classes, chosen.boxes.astype(float).round(2).tolist(), strict=True)
    return [(dataset.class_map.names[index], *box) for index, box in rows]


def rotated(dataset):
    """Centre, size and degrees of every object in the first split, or None."""
    boxes = next(iter(dataset.splits.values())).rotated_boxes
    return None if boxes is None else [(*box[:4].round(1), round(np.degrees(box[4]))) for box in boxes.astype(float)]


def keypoints(dataset):
    """For every object in the first split, its labelled points by name; or None."""
    points = next(iter(dataset.splits.values())).keypoints
    if points is None:
        return None
    rows = (zip(dataset.class_map.skeleton.names, row, strict=True) for row in points.astype(float).round(2).tolist())
    return [{name: tuple(point) for name, point in row if any(point)} for row in rows]


def names(dataset):
    return {name: [split.path(index).name for index in range(len(split))] for name, split in dataset.splits.items()}


def codes(dataset):
    return [finding.code for finding in dataset.findings]


def bitmaps(split, index):
    masks = split.objects(index).masks
    return [None if mask is None else mask.to_rle(*split.sizes[index].tolist()).to_bitmap() for mask in masks]


def coco(*annotations, images=("a.jpg",), categories=((1, "cat"),), size=(100, 80)):
    """Annotations are given by what sets them apart from a cat at 10, 20, 40, 60 in the first image."""
    plain = {"id": 1, "image_id": 1, "category_id": categories[-1][0], "bbox": [10, 20, 30, 40]}
    return {
        "images": [{"id": i, "file_name": n, "width": size[0], "height": size[1]} for i, n in enumerate(images, 1)],
        "annotations": [plain | changes for changes in annotations or [{}]],
        "categories": [dict(zip(("id", "name", "supercategory"), category, strict=False)) for category in categories],
    }


def voc(*rows, filename="a.jpg", size=(100, 80), extra=""):
    tags = ("xmin", "ymin", "xmax", "ymax")
    boxes = ["".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, box, strict=True)) for _, *box in rows]
    listed = "".join(
        f"<object><name>{r[0]}</name>{extra}<bndbox>{b}</bndbox></object>\n" for r, b in zip(rows, boxes, strict=True)
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>{filename}</filename>\n{sides}\n{listed}</annotation>\n"


def labelme(*shapes, **fields):
    listed = [{"label": "cat", "shape_type": kind, "points": points, **dict(*more)} for kind, points, *more in shapes]
    return {"shapes": listed, "imagePath": "a.jpg", "imageHeight": 80, "imageWidth": 100, **fields}


def via(*shapes, attributes=None):
    regions = [
        {"shape_attributes": s, "region_attributes": {"class": "cat"} if attributes is None else attributes}
        for s in shapes
    ]
    return {"a.jpg123": {"filename": "a.jpg", "size": 123, "regions": regions}}


def cvat_image(shapes):
    return f'<annotations>\n<image id="0" name="a.jpg" width="100" height="80">\n{shapes}\n</image>\n</annotations>\n'


def cvat_video(*boxes, size=5, start=0, step=1, sides=(100, 80)):
    """One track of 10 px squares, each given as frame, left, outside and key frame."""
    shapes = "".join(
        f'<box frame="{frame}" outside="{out}" keyframe="{key}" xtl="{left}" ytl="0" xbr="{left + 10}" ybr="10"/>\n'
        for frame, left, out, key in boxes
    )
    task = f"<name>clip</name><size>{size}</size><start_frame>{start}</start_frame>"
    task += f"<frame_filter>step={step}</frame_filter>"
    task += f"<original_size><width>{sides[0]}</width><height>{sides[1]}</height></original_size>"
    meta = f"<meta><task>{task}</task></meta>"
    return f'<annotations>\n{meta}\n<track id="7" label="cat">\n{shapes}</track></annotations>'


def one_object_in_each_format(name="cat"):
    """By format, the files of a set with one object at 10, 20, 40, 60."""
    rectangle = {"name": "rect", "x": 10, "y": 20, "width": 30, "height": 40}
    percentages = {"x": 10, "y": 25, "width": 30, "height": 50, "rectanglelabels": [name]}
    centred = {"label": name, "coordinates": {"x": 25, "y": 40, "width": 30, "height": 40}}
    return {
        "coco": {"labels.json": coco(categories=[(1, name)]), "a.jpg": IMAGE},
        "voc": {
            "Annotations/a.xml": voc((name, 10, 20, 40, 60)),
            "ImageSets/Main/train.txt": "a\n",
            "JPEGImages/a.jpg": IMAGE,
        },
        "yolo": {
            "data.yaml": f"train: images\nnames:\n  0: {name}\n",
            "labels/a.txt": "0 0.25 0.5 0.3 0.5\n",
            "images/a.jpg": IMAGE,
        },
        "labelme": {"a.json": labelme(("rectangle", [[10, 20], [40, 60]], {"label": name})), "a.jpg": IMAGE},
        "cvat": {
            "annotations.xml": cvat_image(f'<box label="{name}" xtl="10" ytl="20" xbr="40" ybr="60"/>'),
            "a.jpg": IMAGE,
        },
        "via": {"via.json": via(rectangle, attributes={"class": name}), "a.jpg": IMAGE},
        "kitti": {"label_2/a.txt": f"{name} 0 0 0 10 20 40 60 0 0 0 0 0 0 0\n", "image_2/a.jpg": IMAGE},
        "dota": {"labelTxt/a.txt": f"gsd:0.1\n10 20 40 20 40 60 10 60 {name} 0\n", "images/a.jpg": IMAGE},
        "label-studio": {"min.json": [{"image": "a.jpg", "label": [percentages]}], "a.jpg": IMAGE},
        "createml": {"boxes.json": [{"image": "a.jpg", "annotations": [centred]}], "a.jpg": IMAGE},
        "csv": {"boxes.csv": f"filename,class,xmin,ymin,xmax,ymax\na.jpg,{name},10,20,40,60\n", "a.jpg": IMAGE},
        "mot": {
            "gt/gt.txt": "1,1,10,20,30,40,1,1,1\n",
            "gt/labels.txt": f"{name}\n",
            "seqinfo.ini": "[Sequence]\nimDir=img1\nseqLength=1\n",
            "img1/000001.jpg": IMAGE,
        },
    }


AWKWARD_NAMES = ("a <b> & 'c'", "no", "007", "caf\u00e9 \u732b", '../x "y"', "[red]: #1")


def generated(folder, seed):
    """Random splits, sizes, boxes, crowds and masks of every kind, with awkward class and file names."""
    rng, splits = np.random.default_rng(seed), {}
    classes = ClassMap(AWKWARD_NAMES, (2, 3, 5, 8, 13, 21))
    for split_name in [("train", "val", "test"), ("all",), ("train", "val")][seed % 3]:
        files, sizes, instances = [], [], []
        for index in range(3):
            height, width = rng.integers(40, 90, 2).tolist()
            name = (f"{split_name} \u00e9.1.JPG", f"{split_name}-b.png", f"{split_name}%20c.jpg")[index]
            files.append(picture(folder / split_name / name, (width, height)))
            sizes.append((height, width))
            drawn = [_random_object(rng, height, width) for _ in range((4, 0, 3)[index])]
            boxes, masks = np.array([box for box, _ in drawn]), mask_array(mask for _, mask in drawn)
            crowd = np.arange(len(drawn)) == 3
            instances.append(Instances(boxes, rng.integers(0, len(classes), len(drawn)), masks=masks, crowd=crowd))
        splits[split_name] = Split.from_instances(classes, files, sizes, instances)
    return Dataset("generated", classes, splits)


def _random_object(rng, height, width):
    kind = rng.integers(4)
    if kind == 3:
        bitmap = np.zeros((height, width), bool)
        top, left = rng.integers(0, 25, 2)
        bitmap[top : top + 12, left : left + 14] = rng.random((12, 14)) < 0.7
        return Rle.from_bitmap(bitmap).box(), Rle.from_bitmap(bitmap)
    halves = [
        (rng.uniform(0, [width / 2 - 1, height], (5, 2)) + np.array([side * width / 2, 0])).round(2) for side in (0, 1)
    ]
    rings = halves[: max(kind, 1)]
    points = np.concatenate(rings)
    return [*points.min(axis=0), *points.max(axis=0)], Polygons(tuple(rings)) if kind else None
