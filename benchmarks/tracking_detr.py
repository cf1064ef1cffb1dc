"""HOTA of a pretrained DETR and ByteTrack on a MOT sequence's frames, and on an MP4 of those frames.

usage: python benchmarks/tracking_detr.py SEQUENCE [OUT]
"""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

from commands import foveal

from foveal.core.decoding import Decoding
from foveal.inference.sources import find_videos
from foveal.media.writers import GrowingVideo

sequence = Path(sys.argv[1])
with tempfile.TemporaryDirectory() as scratch:
    out = Path(sys.argv[2] if sys.argv[2:] else scratch)
    (source,) = find_videos(sequence, may_lack_frames=False)
    with closing(GrowingVideo(out / f"{source.name}.mp4", source.frame_rate)) as video:
        for frame in source.frames(Decoding(), "Encoding"):
            video.write(frame.pixels, frame.seconds)
    for kind, source in (("frames", sequence), ("MP4", video.path)):
        foveal("track", "hf:facebook/detr-resnet-50", source, "--classes", "person", "--out", out / kind)
        scores = foveal("score", out / kind, sequence, "--json", quiet=True).json["tracking"]
        print(
            f"{kind:6}", *(f"{key} {scores[key]:.3f}" for key in ("HOTA", "DetA", "AssA", "MOTA", "IDF1")), flush=True
        )
