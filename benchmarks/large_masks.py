"""Peak memory and time of predicting and drawing a segmenter's masks on a photo enlarged to 24 megapixels.

usage: python benchmarks/large_masks.py RUN PHOTO
"""

import sys
import tempfile
from pathlib import Path

from commands import foveal
from PIL import Image

run, photo = sys.argv[1:]
with tempfile.TemporaryDirectory() as scratch:
    large = Path(scratch) / "large.jpg"
    Image.open(photo).convert("RGB").resize((6000, 4000)).save(large)
    predicted = foveal("predict", run, large, "--score", 0, "--out", Path(scratch) / "out", "--json", quiet=True)
masks = sum("mask" in found for found in predicted.json["objects"])
print(f"{masks} masks: {predicted.seconds:.1f} s, peak {predicted.peak_gigabytes:.2f} GB")
