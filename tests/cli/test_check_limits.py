"""Input past each stated limit is refused by the installed command, which is given 2 GB and 5 s of CPU."""

import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from tests.label_sets import IMAGE, coco, cvat_video, make, voc


def png_header(width, height):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99))) + chunk(b"IEND", b"")


LAUGHS = "".join(f'<!ENTITY e{level} "{f"&e{level - 1};" * 10}">' for level in range(1, 12))
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 10}]\n" for n in range(1, 12))
YOLO = {"labels/a.txt": "0 .5 .5 .2 .2", "images/a.jpg": IMAGE}
CASES = {
    "an image": ({"x.json": coco(images=["a.png"]), "a.png": png_header(25_000, 20_001)}, "500 megapixels"),
    "a huge image": ({"x.json": coco(images=["a.png"]), "a.png": png_header(10**6, 10**6)}, "500 megapixels"),
    "a stated size": ({"x.json": coco(size=(10**6, 10**6))}, "500 megapixels"),
    "a label file": ({"huge.json": coco()}, "4 GB"),
    "JSON nesting": ({"x.json": '{"images": [], "info": ' + "[" * 10**6}, "nested deeper"),
    "XML nesting": ({"a.xml": "<annotation>" + "<a>" * 10**6 + "</a>" * 10**6 + "</annotation>"}, "nested deeper"),
    "YAML nesting": (YOLO | {"data.yaml": "names: " + "[" * 10**5}, "nested deeper"),
    "XML entities": ({"a.xml": f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]>' + voc(("&e11;", 1, 2, 3, 4))}, "entities"),
    "YAML aliases": (YOLO | {"data.yaml": ALIASES + "names: *a11"}, "10 MB"),
    "a mask's size": ({"x.json": coco({"segmentation": {"size": [10**5, 10**5], "counts": [10**10]}})}, "a mask is"),
    "a sequence": ({"annotations.xml": cvat_video((0, 0, 0, 1), size=10**9)}, "500,000 frames"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits and sparse files")
@pytest.mark.parametrize("case", CASES)
def test_input_past_a_limit_is_refused(tmp_path, case):
    files, cause = CASES[case]
    make(tmp_path, files)
    if "huge.json" in files:
        os.truncate(tmp_path / "huge.json", 4 * 10**9 + 1)
    limited = ["bash", "-c", 'ulimit -v 1953125 && ulimit -t 5 && exec "$@"', "-"]
    command = [*limited, Path(sys.executable).with_name("foveal"), "check", tmp_path]
    # NumPy's linear algebra reserves address space for each core, which would count towards the cap.
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    assert (result.returncode, result.stderr.count("\n")) == (2, 1) and cause in result.stderr, result.stderr
