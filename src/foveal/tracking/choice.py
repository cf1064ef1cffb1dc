"""Which tracker to take, and `foveal.load_tracker`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from foveal.core.card import ModelCard
from foveal.core.errors import InputError, suggest
from foveal.core.files import PathLike
from foveal.core.messages import note
from foveal.core.model_files import find_export
from foveal.core.thresholds import Thresholds
from foveal.inference.model import Model, load
from foveal.tracking import bytetrack
from foveal.tracking.tracker import Tracker

if TYPE_CHECKING:
    from foveal.models.motip.decoder import IdentityDecoder

KINDS = ("auto", "bytetrack", "learned")
Maker: TypeAlias = Callable[[float | Thresholds, float], Tracker]
"""Takes the detector's thresholds and the frame rate."""


class Trained(NamedTuple):
    """What a model knows of tracking."""

    card: ModelCard
    decoder: "IdentityDecoder | None"

    @classmethod
    def of(cls, model: PathLike | Model, device: str | None) -> "Trained":
        if isinstance(model, Model) or find_export(Path(model).expanduser()):
            loaded = load(model, device=device)
            return cls(loaded.card, loaded.runner.tracker)
        from foveal.models.devices import choose_device
        from foveal.models.opening import open_model  # ByteTrack and exports never wait for torch.

        detector, card = open_model(model)
        return cls(card, detector.tracker and detector.tracker.to(choose_device(device)).eval())

    @classmethod
    def of_boxes(cls, model: PathLike | Model, device: str | None, use: str) -> "Trained":
        """A tracker for the boxes of any detector."""
        trained, place = cls.of(model, device), model if isinstance(model, str | os.PathLike) else None
        if trained.decoder is None or trained.decoder.shape.looks:
            cause = "has no tracker" if trained.decoder is None else "has a tracker that needs its own detector"
            raise InputError(f"the model {cause}, so it cannot {use}", "Train one with --model motip-boxes.", place)
        return trained


def maker_for(tracker: PathLike, own: Trained | None, device: str | None) -> Maker:
    """`tracker` is one of `KINDS`, or a model whose learned tracker needs only boxes."""
    if tracker not in KINDS:
        if not Path(tracker).expanduser().exists():
            remedy = f"{suggest(os.fspath(tracker), KINDS)} It may also be a run of motip-boxes."
            raise InputError(f"there is no tracker {os.fspath(tracker)!r}", remedy)
        tracker, own = "learned", Trained.of_boxes(tracker, device, "follow another detector's objects")
    decoder = own.decoder if own and own.decoder and own.decoder.has_learnt else None
    tuning = own.card.tracking if own else None
    if tracker == "auto" and decoder:
        tracker = tuning.winner if tuning else "learned"
        note(f"Tracker: {tracker}{', which scored best in validation' if tuning else ''}.")
    if tracker != "learned":
        return lambda thresholds, frame_rate: bytetrack.tuned(
            thresholds, frame_rate, tuning.bytetrack if tuning else {}
        )
    if decoder is None:
        raise InputError("there is no learned tracker to take", "Train one with `foveal train DATA --task track`.")
    from foveal.tracking.learned import LearnedTracker, Settings

    return lambda thresholds, _: LearnedTracker(decoder, thresholds, Settings(**tuning.learned if tuning else {}))


def load_tracker(
    model: PathLike | Model,
    *,
    tracker: str = "auto",
    threshold: float | Thresholds | None = None,
    frame_rate: float = 30,
    device: str | None = None,
) -> Tracker:
    """A model's tracker, for one video: `learned`, `bytetrack`, or the one that scored best in its validation.

    `threshold` is the detector's, if that is not the model itself.
    """
    trained = Trained.of(model, device)
    return maker_for(tracker, trained, device)(trained.card.thresholds if threshold is None else threshold, frame_rate)
