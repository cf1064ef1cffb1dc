"""How fast labels load: a set of COCO's size against pycocotools, and each format at two sizes.

    python benchmarks/label_loading.py coco|scaling [--keep DIR]

Times are CPU seconds (user and system), so that other work on the machine matters little. Needs Linux or macOS.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from foveal.core.classes import ClassMap
from foveal.core.instances import Instances
from foveal.geometry.masks import Polygons, mask_array
from foveal.labels.dataset import Dataset, Split
from foveal.labels.formats import WRITERS
from foveal.labels.reading import read_dataset
from foveal.labels.writing import write_dataset

LOADERS = {
    "pycocotools": "from pycocotools.coco import COCO; count = len(COCO(file).anns)",
    "foveal": "from foveal.labels.reading import read_dataset; "
    "count = len(read_dataset(file, require_images=False).splits['train'].boxes)",
}


def random_rings(rng, count, width, height):
    """Stars of 8 to 40 points, 24 on average, inside the image."""
    for points in rng.integers(8, 41, count):
        angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
        reach = rng.uniform(0.02, 0.2) * rng.uniform(0.6, 1, (points, 1))
        centre = rng.uniform(0.2, 0.8, 2)
        yield ((centre + reach * np.stack([np.cos(angles), np.sin(angles)], axis=1)) * [width, height]).round(2)


def write_large_coco(file, images=120_000, polygons=900_000):
    """Laid out as COCO's own file, with annotations in no order of image."""
    rng = np.random.default_rng(0)
    shapes = []
    for ring in random_rings(rng, 20_000, 640, 480):
        sides = np.ptp(ring, axis=0).round(2).tolist()
        shapes.append((json.dumps(ring.ravel().tolist(), separators=(",", ":")), [*ring.min(axis=0).tolist(), *sides]))
    listed = [{"file_name": f"{i:012d}.jpg", "height": 480, "width": 640, "id": i} for i in range(images)]
    categories = [{"supercategory": "thing", "id": i, "name": f"class {i}"} for i in range(1, 81)]
    with file.open("w") as out:
        out.write(f'{{"images": {json.dumps(listed)}, "annotations": [')
        for row, image in enumerate(rng.permutation(np.arange(polygons) % images).tolist()):
            ring, box = shapes[row % len(shapes)]
            out.write(
                f'{"," if row else ""}{{"segmentation": [[{ring[1:-1]}]],"area": {box[2] * box[3] / 2},"iscrowd": 0,'
                f'"image_id": {image},"bbox": {box},"category_id": {1 + (row + row // len(shapes)) % 80},"id": {row}}}'
            )
        out.write(f'], "categories": {json.dumps(categories)}}}')


def measure_process(code, file):
    """CPU seconds and peak gigabytes of a whole process, imports included."""
    program = f"file = {str(file)!r}; {code}; assert count == 900_000, count; import os; os._exit(0)"
    process = subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {program}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def compare_with_pycocotools(folder):
    file = folder / "coco" / "instances_train.json"
    if not file.exists():
        file.parent.mkdir(parents=True)
        write_large_coco(file)
    print(f"120,000 images, 900,000 polygons, {file.stat().st_size / 1e6:.0f} MB")
    results = {name: measure_process(code, file) for name, code in LOADERS.items()}
    for name, (seconds, gigabytes) in results.items():
        print(f"{name:12} {seconds:6.1f} s {gigabytes:6.2f} GB")
    seconds, gigabytes = np.divide(results["foveal"], results["pycocotools"])
    print(f"{'ratio':12} {seconds:6.2f}   {gigabytes:6.2f}")


def write_every_format(folder, count):
    """`count` images with 7 polygons each."""
    rng, files, objects, regions = np.random.default_rng(0), [], [], {}
    for part in ("images", "masks"):
        (folder / "masks" / part).mkdir(parents=True)
    for index in range(count):
        files.append(folder / "masks" / "images" / f"{index:06d}.jpg")
        Image.new("RGB", (64, 48)).save(files[-1])
        rings = list(random_rings(rng, 7, 64, 48))
        boxes = np.array([[*ring.min(axis=0), *ring.max(axis=0)] for ring in rings])
        objects.append(Instances(boxes, rng.integers(0, 5, 7), masks=mask_array(Polygons((r,)) for r in rings)))
        values = np.zeros((48, 64), np.uint8)
        for value, (left, top, right, bottom) in enumerate(boxes.astype(int), 1):
            values[top : bottom + 1, left : right + 1] = value
        Image.fromarray(values).save(folder / "masks" / "masks" / f"{index:06d}.png")
        shapes = [
            {"name": "polygon", "all_points_x": r[:, 0].tolist(), "all_points_y": r[:, 1].tolist()} for r in rings
        ]
        regions[index] = {"filename": files[-1].name, "regions": [{"shape_attributes": shape} for shape in shapes]}
    classes = ClassMap.numbered("abcde")
    dataset = Dataset("made", classes, {"train": Split.from_instances(classes, files, [(48, 64)] * count, objects)})
    for format in WRITERS:
        write_dataset(dataset, folder / format, format)
    (folder / "via").mkdir()
    (folder / "via" / "images").symlink_to(folder / "masks" / "images")
    (folder / "via" / "via.json").write_bytes(msgspec.json.encode(regions))


def measure_scaling(folder, counts=(500, 5000)):
    for count in counts:
        if not (folder / str(count)).exists():
            write_every_format(folder / str(count), count)
    print(f"{'format':8} {counts[0]:>7,} {counts[1]:>7,}  ratio (images' headers included; best of 3)")
    for format in (*WRITERS, "via", "masks"):
        best = dict.fromkeys(counts, np.inf)
        for count in counts * 3:
            start = time.process_time()
            dataset = read_dataset(folder / str(count) / format)
            best[count] = min(best[count], time.process_time() - start)
            assert (dataset.format, sum(map(len, dataset.splits.values()))) == (format, count)
        small, large = best.values()
        print(f"{format:8} {small:6.2f}s {large:6.2f}s {large / small:6.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("coco", "scaling"))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the generated sets here, and reuse them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (compare_with_pycocotools if options.what == "coco" else measure_scaling)(
            (options.keep or Path(scratch)).absolute()
        )


if __name__ == "__main__":
    main()
