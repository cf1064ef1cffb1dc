"""Score DETR on the held-out last fifth of a MOT sequence of people, before and after fine-tuning on the rest.

usage: python benchmarks/hub_fine_tuning.py SEQUENCE [TRAIN OPTIONS]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from commands import foveal

MODEL = "hf:facebook/detr-resnet-50"

with tempfile.TemporaryDirectory() as scratch:
    data = shutil.copytree(sys.argv[1], Path(scratch) / "people", copy_function=shutil.copyfile)
    (data / "gt").chmod(0o755)
    (data / "gt" / "labels.txt").write_text("person\n")
    before = foveal("eval", MODEL, data, "--split", "val", "--json").json
    after = foveal("train", data, "--model", MODEL, "--out", Path(scratch) / "run", "--json", *sys.argv[2:]).json
for name, metrics in (("before", before), ("after", after["metrics"])):
    print(f"{name}: AP {metrics['bbox']['AP']:.3f}, AP50 {metrics['bbox']['AP50']:.3f}")
