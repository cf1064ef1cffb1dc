import pytest
import torch

import foveal
from foveal.core.classes import ClassMap
from foveal.labels.dataset import Split
from foveal.training.data import read_training_data
from foveal.training.options import Request
from foveal.training.probing import Probe
from foveal.training.statistics import DataStatistics
from tests.tiny import Tiny


class Fixed(Tiny):
    def candidates(self, outputs):
        return torch.tensor([[[0.0, 0, 32, 32], [64, 64, 128, 112]]]), torch.ones(1, 2, 3)


def test_box_recall_is_the_mean_over_classes_of_how_far_each_best_iou_is_above_a_half(tiny_scenes):
    """The input is twice the image's size. One class has IoUs of 1 and 0, and the other one of 0.75."""
    objects = foveal.Instances([[0, 0, 16, 16], [20, 0, 30, 10], [32, 32, 64, 64]], [0, 0, 1])
    file = read_training_data(Request(data=str(tiny_scenes))).train.path(0)
    split = Split.from_instances(ClassMap.numbered("abc"), [file], [(64, 64)], [objects])
    assert Probe(Fixed(), DataStatistics.of(split), torch.device("cpu")).box_recall(split, [0], 128) == pytest.approx(
        0.5
    )
