"""A detector that trains in a blink, for tests of everything but the models. `tiny_scenes` is data for it."""

import torch
from torch import nn

import foveal
from foveal.models.dense.assignment import assign
from foveal.models.dense.grid import boxes_from_distances, flatten_levels, grid_of
from foveal.models.dense.soft_labels import soft_label_assigner, soft_label_losses

STRIDE = 8
WIDTH = 8
STAGES = [
    {"name": "frozen", "frozen": ["backbone"], "views": 2, "augment": {"flip": 0.5}},
    {"name": "whole", "share": 0.5, "augment": {"mosaic": 0.5, "flip": 0.5}, "sizes": {"scale": [1, 1.5]}},
]


def _block(inputs, stride):
    return nn.Sequential(nn.Conv2d(inputs, WIDTH, 3, stride, 1, bias=False), nn.BatchNorm2d(WIDTH), nn.SiLU())


class _Backbone(nn.Sequential):
    def forward(self, images):
        return [super().forward(images)]


class Tiny(foveal.Detector):
    """Has norms on both sides of the backbone's end, and dropout. Every instance starts with the same weights."""

    def __init__(self, class_count=3, dropout=0.1):
        super().__init__(class_count, foveal.Preparation(size=(64, 64)))
        self.loss_weights = {"class": 1.0, "box": 1.0}
        self.max_iou, self.max_objects = 0.6, 30
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self.backbone = _Backbone(_block(3, 2), _block(WIDTH, 2), _block(WIDTH, 2))
            self.tower = nn.Sequential(nn.Dropout2d(dropout), _block(WIDTH, 1))
            self.classes = nn.Conv2d(WIDTH, class_count, 1)
            self.reach = nn.Conv2d(WIDTH, 4, 1)
        nn.init.constant_(self.classes.bias, -2.0)

    def outputs(self, features, size, targets=None):
        hidden = self.tower(features[0])
        grid = grid_of([hidden], [STRIDE])
        distances = STRIDE * flatten_levels([self.reach(hidden)]).clamp(max=4).exp()
        return flatten_levels([self.classes(hidden)]), boxes_from_distances(grid.points, distances), grid

    def losses(self, outputs, targets):
        logits, boxes, grid = outputs
        assignment = assign(soft_label_assigner, logits, boxes, grid, targets)
        return soft_label_losses(logits, boxes, grid, assignment, targets)

    def candidates(self, outputs):
        logits, boxes, _ = outputs
        return boxes, logits.sigmoid()


def train_tiny(data, out, *, set=None, **options):
    """On `tiny_scenes`: 16 steps, 4 to an epoch, half of them behind a frozen and cached backbone."""
    defaults = {"model": Tiny(), "epochs": 4, "batch": 4, "workers": 0, "device": "cpu"}
    changes = {"precision": "fp32", "stages": STAGES} | (set or {})
    return foveal.train(data, out=out, set=changes, **defaults | options)


def resume_tiny(run, **options):
    return foveal.train(resume=run, **{"model": Tiny(), "workers": 0, "device": "cpu"} | options)
