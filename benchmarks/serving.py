"""`foveal serve` under many clients, beside `foveal predict` on a folder: answers, images a second, and memory."""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
from commands import FOVEAL

from foveal.geometry import MASKS
from foveal.media.images import is_image_file

WARM_UP_SECONDS = 5


async def load(url, process, images, clients, seconds):
    """Each client sends its next image once it has an answer. They write HTTP by hand, to leave the cores alone."""
    address, turns = urlsplit(url), cycle(enumerate(image.read_bytes() for image in images))
    answers, times, memory = Counter(), [], []
    start = time.monotonic() + WARM_UP_SECONDS

    async def client():
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        while (sent := time.monotonic()) < start + seconds:
            index, content = next(turns)
            writer.write(
                b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(content) + content
            )
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            if head.split()[1] != b"200":
                sys.exit(f"{images[index]}: {body.decode()}")
            answers[index, body] += 1
            if start <= (now := time.monotonic()) < start + seconds:
                times.append(now - sent)
        writer.close()

    async def watch():
        await asyncio.sleep(WARM_UP_SECONDS)
        while time.monotonic() < start + seconds:
            memory.append(process.memory_info().rss / 1e6)
            await asyncio.sleep(0.5)

    await asyncio.gather(watch(), *(client() for _ in range(clients)))
    return answers, times, memory


def predicted(model, images, count):
    """`predict`'s line for each image, and its images a second on a folder of `count`, after its first fifth."""
    with tempfile.TemporaryDirectory() as folder:
        for number, image in enumerate(islice(cycle(images), max(count, len(images)))):
            Path(folder, f"{number:08d}{image.suffix}").symlink_to(image.resolve())
        with subprocess.Popen([FOVEAL, "predict", model, folder, "--json"], stdout=subprocess.PIPE) as process:
            lines, times = zip(*((line, time.monotonic()) for line in process.stdout), strict=True)
    timed = times[len(times) // 5 :]
    return [json.loads(line) for line in lines[: len(images)]], (len(timed) - 1) / (timed[-1] - timed[0])


def differences(answer, line):
    """The largest in any score, coordinate and mask: sums are rounded differently in batches of different sizes."""
    ours, theirs, size = answer["objects"], line["objects"], (line["height"], line["width"])
    if [one["class"] for one in ours] != [one["class"] for one in theirs]:
        sys.exit(f"An answer has other objects than `predict` gives:\n{answer}\n{line}")
    worst = np.zeros(3)
    for one, other in zip(ours, theirs, strict=True):
        shapes = [np.subtract(one[key], other[key]) for key in ("box", "corners", "keypoints") if key in other]
        masks = [MASKS.from_json([own["mask"]], size)[0].to_bitmap() for own in (one, other) if "mask" in other]
        pixels = np.count_nonzero(np.not_equal(*masks)) if masks else 0
        worst = np.maximum(worst, [abs(one["score"] - other["score"]), max(abs(own).max() for own in shapes), pixels])
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("images", type=Path, help="a folder")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    images = sorted(filter(is_image_file, options.images.iterdir()))

    with psutil.Popen([FOVEAL, "serve", options.model, "--port", "0", "--json"], stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            answers, times, memory = asyncio.run(load(url, process, images, options.clients, options.seconds))
        finally:
            process.terminate()
    lines, rate = predicted(options.model, images, len(times))

    found = [(differences(json.loads(body), lines[index]), count) for (index, body), count in answers.items()]
    score, place, pixels = np.max([own for own, _ in found], axis=0)
    identical, served = sum(count for own, count in found if not own.any()), len(times) / options.seconds
    print(f"All {answers.total():,} answers have predict's objects, and {identical:,} to the last digit.")
    print(f"Largest differences: {score:.1g} in a score, {place:.1g} px in a coordinate, {pixels:.0f} px of a mask.")
    print(f"Images a second: serve {served:.1f}, predict {rate:.1f}, ratio {served / rate:.2f}.")
    print("Seconds to an answer: median {:.2f}, 99th percentile {:.2f}.".format(*np.percentile(times, [50, 99])))
    print("Peak MB in each sixth of the time:", *(f"{part.max():.0f}" for part in np.array_split(memory, 6)))
    if score > 1e-4 or place > 0.01:
        sys.exit("That is more than rounding.")


if __name__ == "__main__":
    main()
