"""How many spoiled validation labels head the report's list of likely label mistakes.

python benchmarks/label_mistakes.py FOLDER [--epochs 12] [--seeds 5]

Trains a quick model on generated scenes, unless FOLDER holds one. Then, for each seed, 5% of the validation labels are
spoiled, half by removal and half by a wrong class, and the first k suspects are read from the page that `eval` writes.
"""

import argparse
import json
import re
import shutil
from pathlib import Path

import numpy as np

import foveal
from foveal.geometry.boxes import box_ious, xywh_to_xyxy
from foveal.labels.scenes import write_scenes

SPOILED_SHARE = 0.05
SUSPECT = re.compile(r'<tr data-suspect="(\w+)" data-file="([^"]+)" data-box="([^"]+)"')


def spoil(labels, seed):
    """Changes the COCO labels in place, and gives each spoiled one's kind of mistake, file name and box."""
    random, objects = np.random.default_rng(seed), labels["annotations"]
    names = {image["id"]: Path(image["file_name"]).name for image in labels["images"]}
    classes = [category["id"] for category in labels["categories"]]
    chosen = random.choice(len(objects), round(SPOILED_SHARE * len(objects)), replace=False).tolist()
    removed, spoiled = set(chosen[::2]), []
    for index in chosen:
        label = objects[index]
        box = xywh_to_xyxy(np.array([label["bbox"]], float))
        spoiled.append(("unlabelled" if index in removed else "mislabelled", names[label["image_id"]], box))
        label["category_id"] = int(random.choice([other for other in classes if other != label["category_id"]]))
    labels["annotations"] = [label for index, label in enumerate(objects) if index not in removed]
    return spoiled


def found_among_first(spoiled, page):
    """How many of the k spoiled labels are among the page's first k suspects, each with the right kind of mistake."""
    first = [(kind, file, np.array([box.split()], float)) for kind, file, box in SUSPECT.findall(page)[: len(spoiled)]]
    return sum(
        any(suspect[:2] == label[:2] and box_ious(suspect[2], label[2]).item() >= 0.5 for suspect in first)
        for label in spoiled
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    data, run, copy = (options.folder / name for name in ("data", "run", "spoiled"))
    if not run.exists():
        write_scenes(data, {"train": 160, "val": 40, "test": 200}, 192)
        foveal.train(data, out=run, task="detect", model="quick-resnet18", epochs=options.epochs)
    shutil.copytree(data, copy, dirs_exist_ok=True)
    model, page = foveal.load(run), options.folder / "report.html"
    print(f"AP50 on the model's own validation images: {model.card.scores['bbox']['AP50']:.3f}")
    for seed in range(options.seeds):
        labels = json.loads((data / "annotations" / "test.json").read_text())
        spoiled = spoil(labels, seed)
        (copy / "annotations" / "test.json").write_text(json.dumps(labels))
        foveal.evaluate(model, copy, split="test", report=page)
        found = found_among_first(spoiled, page.read_text("utf-8"))
        print(f"seed {seed}: {found} of the first {len(spoiled)} suspects are spoiled ({found / len(spoiled):.0%})")


if __name__ == "__main__":
    main()
