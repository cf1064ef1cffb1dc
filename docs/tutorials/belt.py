"""Draws belt.mp4, in which the demo's shapes ride two conveyor belts, and prints how many pass its middle."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import av
import numpy as np

from foveal.labels.scenes import CLASSES, Shape, compose

WIDTH, HEIGHT, FRAMES, RATE, PATCH = 480, 272, 120, 15, 96
BELTS = {"to the right": (24, 9), "to the left": (152, -6)}  # The top of each, and its pixels a frame.

random = np.random.default_rng(0)
background = compose(random, WIDTH)[1][:HEIGHT]
riders, passed = [], Counter()
for direction, (top, speed) in BELTS.items():
    for distance in range(100, abs(speed) * FRAMES - 60, 150):
        shape = replace(Shape.draw(random, WIDTH), radius=random.uniform(38, 46), centre=np.full(2, PATCH / 2))
        riders.append((top, (WIDTH - PATCH) // 2 - np.sign(speed) * distance, speed, *shape.render(PATCH)))
        passed[direction, CLASSES.names[shape.kind]] += 1

with av.open(str(Path(__file__).with_suffix(".mp4")), "w", options={"movflags": "faststart"}) as video:
    stream = video.add_stream("libx264", RATE, {"crf": "26"}, width=WIDTH, height=HEIGHT)
    for frame in range(FRAMES):
        canvas = np.pad(background, ((0, 0), (PATCH, PATCH), (0, 0)))
        for top, start, speed, inside, colours in riders:
            if 0 <= (left := PATCH + start + speed * frame) <= WIDTH + PATCH:
                canvas[top : top + PATCH, left : left + PATCH][inside] = colours
        video.mux(stream.encode(av.VideoFrame.from_ndarray(canvas[:, PATCH:-PATCH].clip(0, 255).astype(np.uint8))))
    video.mux(stream.encode())
print(*sorted(passed.items()), sep="\n")
