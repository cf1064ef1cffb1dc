"""Stand-ins for OWL-ViT and SAM whose outputs are known."""

import cv2
import numpy as np

from foveal.models.owlvit.zero_shot import Patches

SQUARES = {"red square": (8, 8, 28, 28), "green square": (40, 30, 60, 50)}
FAINT, NOISE = (4, 44, 16, 56), (66, 4, 78, 16)


class Detector:
    """Scores red ten times as high as green, and the faint box between a half of red's threshold and the whole."""

    looks = 0

    def __init__(self, phrases, device):
        self.phrases = phrases

    def patches(self, image):
        Detector.looks += 1
        known = {"red square": [0.8, 0, 0.15, 0.07], "green square": [0, 0.08, 0, 0.004], "block": [0.5, 0, 0, 0]}
        known |= {"vehicle": known["red square"], "license plate": known["green square"]}
        scores = np.array([known.get(phrase, [0, 0, 0, 0.04]) for phrase in self.phrases]).T
        return Patches(np.array([*SQUARES.values(), FAINT, NOISE], float), scores, np.full((4, 4), 0.5))


class Segmenter:
    """Takes all that is bright for the object, wherever it is, at a quarter of its input's resolution."""

    side, looks = 128, 0

    def __init__(self, device=None):
        pass

    def mask_logits(self, image, boxes):
        Segmenter.looks += 1
        cells = cv2.resize(image.max(axis=2), (self.side // 4,) * 2, interpolation=cv2.INTER_AREA)
        return np.array([cells - 127.5] * len(boxes), np.float32)
