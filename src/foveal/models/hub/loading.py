"""A trained model in transformers' layout as a Foveal detector."""

from collections.abc import Iterable, Sequence

import msgspec
import torch
from torch import Tensor, nn

from foveal.core.card import Architecture, ModelCard
from foveal.core.errors import InputError, first_few
from foveal.models.coco_classes import as_in_coco
from foveal.models.detector import Detector
from foveal.models.dfine.checkpoints import MODEL_TYPE, import_checkpoint
from foveal.models.dfine.network import DFINE
from foveal.models.dfine.settings import CHECKPOINTS
from foveal.models.hub.detector import HUB, HubDetector
from foveal.models.hub.kinds import kind_of
from foveal.models.hub.networks import class_parameters, new_network, read_network
from foveal.models.hub.processor import read_preparation
from foveal.models.hub.repository import CONFIG, Repository

_SOFTMAX_THRESHOLD, _SIGMOID_THRESHOLD = 0.8, 0.4
"""Until a validation chooses one. The first gave DETR its best F1 on 50 of COCO's images."""


def import_pretrained(source: str) -> tuple[Detector, ModelCard]:
    """The model at `hf:OWNER/NAME` or in a folder, ready to predict. D-FINE becomes native; others are wrapped."""
    repository = Repository.open(source)
    is_native = repository.config().get("model_type") == MODEL_TYPE
    detector, architecture = _native(repository) if is_native else _wrapped(repository)
    detector.origin = next((origin for origin in CHECKPOINTS if origin.source == source), None) or repository.origin()
    has_softmax = isinstance(detector, HubDetector) and detector.kind.scoring == "softmax"
    card = ModelCard(
        architecture=architecture,
        classes=as_in_coco(repository.classes()[0]),
        preparation=detector.preparation,
        threshold=_SOFTMAX_THRESHOLD if has_softmax else _SIGMOID_THRESHOLD,
        origin=detector.origin,
    )
    return detector.eval(), card


def _native(repository: Repository) -> tuple[Detector, Architecture]:
    classes, rows = repository.classes()
    whole, architecture = import_checkpoint(repository.config(), repository.tensors(), rows, repository.weights)
    detector: Detector = whole
    if len(classes) < rows:
        detector = DFINE.build(architecture, len(classes), None)
        detector.load_state_dict(_with_named_rows(whole, whole.class_tensors(), classes.ids, rows))
    detector.preparation = read_preparation(repository, detector.preparation)
    return detector, architecture


def _wrapped(repository: Repository) -> tuple[Detector, Architecture]:
    kind = kind_of(repository.config(), repository.folder / CONFIG)
    classes, rows = repository.classes()
    preparation = read_preparation(repository, kind.preparation)
    trained, config = read_network(repository, rows)
    # Copied into a network built as a saved model's will be, so that one that could not be reopened fails now.
    network, state = (
        new_network(config, len(classes)),
        _with_named_rows(trained, class_parameters(trained), classes.ids, rows),
    )
    network.load_state_dict(state)
    if lost := [name for name, tensor in network.state_dict().items() if not torch.equal(tensor, state[name])]:
        cause = f"holds tensors that are not numbers, or that its layers should share but do not ({first_few(lost)})"
        raise InputError(cause, "Use another checkpoint.", repository.weights)
    options = msgspec.json.decode(msgspec.json.encode({"config": config, "preparation": preparation}))
    return HubDetector(network, kind, len(classes), preparation), Architecture(HUB.name, options=options)


def _with_named_rows(
    network: nn.Module, class_tensors: Iterable[Tensor], named: Sequence[int], rows: int
) -> dict[str, Tensor]:
    """Its state, less the placeholders among the first `rows` of each class tensor."""
    by_class = set(class_tensors)
    return {
        name: (tensor[[*named, *range(rows, len(tensor))]] if tensor in by_class else tensor).detach()
        for name, tensor in network.state_dict(keep_vars=True).items()
    }
