"""Putting a file's tensors into a network, or those of a detector with other classes."""

import re
from collections.abc import Mapping
from os import PathLike

import torch
from torch import Tensor, nn

from foveal.core.classes import ClassMap
from foveal.core.errors import InputError, first_few
from foveal.core.messages import counted
from foveal.models.detector import Detector

_STEP_COUNTER = "num_batches_tracked"
"""Batch norm's count of steps. It changes no output, and many files leave it out."""


def load_exactly(
    module: nn.Module, tensors: Mapping[str, Tensor], file: str | PathLike[str], names: Mapping[str, str] | None = None
) -> None:
    """Fill every tensor of `module`, or change nothing and say which are missing, unexpected or misshapen.

    `names` gives the file's name for each of the module's tensors, where they differ. Errors use the file's names.
    """
    state = module.state_dict()
    in_file = {name: (names or {}).get(name, name) for name in state}
    require_fit({in_file[name]: tensor for name, tensor in state.items()}, tensors, file)
    module.load_state_dict({name: tensors.get(in_file[name], tensor) for name, tensor in state.items()})


def renamed(name: str, rules: Mapping[str, str]) -> str:
    """A tensor's name after each regular expression's replacement, in order."""
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


def require_fit(wanted: Mapping[str, Tensor], given: Mapping[str, Tensor], file: str | PathLike[str]) -> None:
    faults = {
        "missing": [name for name in wanted if name not in given and not name.endswith(_STEP_COUNTER)],
        "unexpected": [name for name in given if name not in wanted and not name.endswith(_STEP_COUNTER)],
        "of the wrong shape": [
            f"{name} is {tuple(given[name].shape)} instead of {tuple(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in given and given[name].shape != tensor.shape
        ],
    }
    found = (f"{counted(len(own), 'tensor')} {fault} ({first_few(own)})" for fault, own in faults.items() if own)
    if misfits := "; ".join(found):
        raise InputError(f"does not fit the model: {misfits}", "Use a complete file of this model.", file)


@torch.no_grad()
def transfer_weights(source: Detector, source_classes: ClassMap, target: Detector, classes: ClassMap) -> list[str]:
    """Copy everything between two detectors of one architecture, and class rows by name. Returns the names kept.

    A head that only one of them has is left out, or stays as it is.
    """
    rows = torch.from_numpy(classes.indices_in(source_classes))
    kept = rows >= 0
    by_class = dict(zip(target.class_tensors(), source.class_tensors(), strict=True))
    for (new, old), start in zip(by_class.items(), source.new_class_rows(), strict=True):
        new[: len(classes)] = start
        new[: len(classes)][kept] = old[rows[kept]]
        new[len(classes) :] = old[len(source_classes) :]
    old_state = source.state_dict()
    untouched = {*by_class, *(own for head in target.heads for own in head.layers.state_dict(keep_vars=True).values())}
    for name, tensor in target.state_dict(keep_vars=True).items():
        if tensor not in untouched:
            tensor.copy_(old_state[name])
    trained = {head.geometry: head for head in source.heads}
    for head in target.heads:
        if head.geometry in trained:
            head.continue_from(trained[head.geometry], source_classes, classes)
    target.origin = source.origin
    return [name for name, keep in zip(classes.names, kept.tolist(), strict=True) if keep]
