import os
from collections.abc import Sequence
from pathlib import Path

from foveal.core.errors import InputError
from foveal.core.files import PathLike, require_unused
from foveal.inference.model import Model
from foveal.inference.sources import find_videos
from foveal.tracking.choice import Trained, maker_for
from foveal.tracking.feeds import Feed, FileFeed, ModelFeed
from foveal.tracking.running import TrackReport, track_source


def track(
    model: PathLike | Model | None = None,
    source: PathLike | None = None,
    *,
    out: PathLike,
    tracker: PathLike = "auto",
    detections: PathLike | None = None,
    classes: Sequence[str] = (),
    score: float | None = None,
    fill_gaps: bool = False,
    video: bool = True,
    device: str | None = None,
) -> TrackReport:
    """Follow objects through video. The options and the result are those of `foveal track --json`.

    With `detections` there need be no model: `track(source, detections=..., out=...)`.
    """
    if source is None and isinstance(model, str | os.PathLike):
        model, source = None, model
    if source is None or (model is None and detections is None):
        raise InputError("tracking needs a model and a source", "Name both, or the source and --detections FILE.")
    folder = Path(out).expanduser()
    require_unused(folder)
    sources = find_videos(source, may_lack_frames=detections is not None)
    feed: Feed
    if detections is not None:
        own = None if model is None else Trained.of_boxes(model, device, "follow --detections")
        maker = maker_for(tracker, own, device)
        feed = FileFeed(Path(detections).expanduser(), sources, classes, score)
    else:
        assert model is not None
        feed = ModelFeed(model, device, classes, score)
        maker = maker_for(tracker, Trained.of(feed.model, device), device)
    return TrackReport(
        tuple(track_source(feed, maker, one, folder, fill_gaps, video and one.has_frames) for one in sources)
    )
