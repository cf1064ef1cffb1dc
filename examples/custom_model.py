"""Train a network of your own: here, one grid of cells that each predict a box and its class.

usage: python examples/custom_model.py DATA RUN [EPOCHS]     (`foveal demo` generates data with these three classes)
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import generalized_box_iou_loss, sigmoid_focal_loss

import foveal

STRIDE = 8


def block(inputs, outputs, stride):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.SiLU())


class Backbone(nn.Sequential):
    def forward(self, images):
        return [super().forward(images)]  # always a list of feature maps


class GridDetector(foveal.Detector):
    max_iou = 0.5

    def __init__(self, class_count, size=128):
        super().__init__(class_count, foveal.Preparation(size=(size, size)))
        self.loss_weights = {"class": 1.0, "box": 1.0}
        self.backbone = Backbone(block(3, 16, 2), block(16, 32, 2), block(32, 48, 2))
        self.head = nn.Sequential(block(48, 48, 1), block(48, 48, 1), nn.Conv2d(48, 4 + class_count, 1))
        nn.init.constant_(self.head[-1].bias[4:], -4.0)

    def outputs(self, features, size, targets=None):
        """(P, 2) cell centres, with (B, P, 4) boxes and (B, P, K) class logits."""
        raw = self.head(features[0]).flatten(2).mT.float()
        rows, columns = (torch.arange(STRIDE / 2, side, STRIDE, device=raw.device) for side in size)
        centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=2).flatten(0, 1)
        reach = STRIDE * F.softplus(raw[..., :4])
        return centres, torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], dim=2), raw[..., 4:]

    def losses(self, outputs, targets):
        """The cells within one stride of an object's middle learn that object. Others on a crowd learn nothing."""
        centres, boxes, logits = outputs
        middles = (targets.boxes[..., :2] + targets.boxes[..., 2:]) / 2
        distances = torch.cdist(centres[None], middles).masked_fill(~targets.present[:, None], torch.inf)
        distance, nearest = distances.min(dim=2)
        near = distance < STRIDE
        classes = F.one_hot(targets.classes.gather(1, nearest), self.class_count) * near[..., None]
        true_boxes = targets.boxes.take_along_dim(nearest[..., None], dim=1)
        misses = sigmoid_focal_loss(logits, classes.float())
        if (background := targets.background(boxes, centres)) is not None:
            misses = misses * (near[..., None] | background)
        return {
            "class": foveal.Loss(misses.sum(), near.sum()),
            "box": foveal.Loss(generalized_box_iou_loss(boxes[near], true_boxes[near], "sum"), near.sum()),
        }

    def candidates(self, outputs):
        _, boxes, logits = outputs
        return boxes, logits.sigmoid()


def main(data, run, epochs="30", size=128):
    foveal.train(data, out=run, model=GridDetector(3, size), epochs=int(epochs))
    model = foveal.load(run, network=GridDetector(3))
    print(f"AP50 {foveal.evaluate(model, data)['bbox']['AP50']:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
