"""Starting a detector from another's weights, when their classes differ."""

import torch

from foveal.core.classes import ClassMap
from foveal.models.detector import Detector


@torch.no_grad()
def transfer_weights(source: Detector, source_classes: ClassMap, target: Detector, classes: ClassMap) -> list[str]:
    """Copy everything between two detectors of one architecture, and class rows by name. Returns the names kept.

    A head that only one of them has is left out, or stays as it is.
    A new class starts as the mean of the old ones, which already answers to objects more than to the background.
    """
    rows = torch.from_numpy(classes.indices_in(source_classes))
    kept = rows >= 0
    by_class = dict(zip(target.class_tensors(), source.class_tensors(), strict=True))
    for new, old in by_class.items():
        new[: len(classes)] = old[: len(source_classes)].mean(dim=0)
        new[: len(classes)][kept] = old[rows[kept]]
        new[len(classes) :] = old[len(source_classes) :]
    old_state = source.state_dict()
    new_layers = (head.layers for head in target.heads if head.geometry not in source.geometries)
    untouched = {*by_class, *(tensor for layers in new_layers for tensor in layers.state_dict(keep_vars=True).values())}
    for name, tensor in target.state_dict(keep_vars=True).items():
        if tensor not in untouched:
            tensor.copy_(old_state[name])
    target.origin = source.origin
    return [name for name, keep in zip(classes.names, kept.tolist(), strict=True) if keep]
