"""Take the masks off a set, have `foveal label --masks` draw them from the boxes, and compare the two.

usage: python benchmarks/masks_from_boxes.py DATA [--keep DIR]
"""

import argparse
import json
import resource
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from commands import foveal

from foveal.geometry import MASKS
from foveal.labels.reading import read_dataset
from foveal.labels.writing import write_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--keep", help="a new folder to keep the sets in")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as temporary:
    folder, truth = Path(options.keep or temporary), read_dataset(options.data)
    truth = replace(
        truth, splits={name: s.keep_objects(s.present(MASKS) & ~s.crowd) for name, s in truth.splits.items()}
    )
    boxes = replace(truth, splits={name: replace(split, masks=None) for name, split in truth.splits.items()})
    write_dataset(boxes, folder / "boxes", "coco")
    foveal("label", folder / "boxes", "--masks", "--out", folder / "masks")
    ious, areas = [], []
    for name, drawn in read_dataset(folder / "masks").splits.items():
        split = truth.splits[name]
        assert np.allclose(drawn.boxes, split.boxes, atol=0.02)
        for index in np.unique(split.owners).tolist():
            true, found = split.objects(index), drawn.objects(index).column(MASKS)
            present = MASKS.present(found)
            own = np.zeros(len(true))
            if present.any():
                pairs = MASKS.similarity(found[present], true.masks[present], split.size(index), true.is_crowd[present])
                own[present] = pairs.diagonal()
            ious += own.tolist()
            areas += true.areas.tolist()

ious, sizes = np.array(ious), np.digitize(areas, (32**2, 96**2))
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
by_size = {("small", "medium", "large")[size]: round(ious[sizes == size].mean(), 3) for size in np.unique(sizes)}
cost = {"CPU seconds": round(usage.ru_utime + usage.ru_stime), "peak GB": round(usage.ru_maxrss / 1e6, 2)}
print(json.dumps({"objects": len(ious), "mean IoU": round(ious.mean(), 4), **by_size, **cost}))
