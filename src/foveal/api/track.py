import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from foveal.core.errors import InputError
from foveal.core.files import PathLike, require_unused
from foveal.inference.model import Model
from foveal.inference.sources import find_videos, live_source
from foveal.media.live.folder import live_folder
from foveal.tracking.choice import Trained, maker_for
from foveal.tracking.counting.counter import Counter
from foveal.tracking.counting.places import Places
from foveal.tracking.counting.tables import CountTables
from foveal.tracking.feeds import Feed, FileFeed, ModelFeed
from foveal.tracking.running import TrackReport, track_source
from foveal.training.options import parse_time


def track(
    model: PathLike | Model | None = None,
    source: PathLike | int | None = None,
    *,
    out: PathLike,
    tracker: PathLike = "auto",
    detections: PathLike | None = None,
    classes: Sequence[str] = (),
    score: float | None = None,
    line: Places = (),
    zone: Places = (),
    anchor: str = "centre",
    time: str | float | None = None,
    fill_gaps: bool = False,
    video: bool = True,
    device: str | None = None,
) -> TrackReport:
    """Follow objects through video, and count them. The options and the result are those of `foveal track --json`.

    With `detections` there need be no model: `track(source, detections=..., out=...)`.
    `line` and `zone` give coordinates by name: `line={"door": (100, 300, 500, 300)}`.
    """
    if source is None and isinstance(model, str | os.PathLike):
        model, source = None, model
    if source is None or (model is None and detections is None):
        raise InputError("tracking needs a model and a source", "Name both, or the source and --detections FILE.")
    folder, new_counter = Path(out).expanduser(), partial(Counter, line, zone, anchor=anchor)
    new_counter()  # A wrong line or zone is refused before any work.
    if live := live_source(source, parse_time(time)):
        if detections is not None or fill_gaps:
            raise InputError("--detections and --fill-gaps need a video file", "Leave them out for a live source.")
    else:
        require_unused(folder)
    sources = [live] if live else find_videos(str(source), may_lack_frames=detections is not None)
    feed: Feed
    if detections is not None:
        own = None if model is None else Trained.of_boxes(model, device, "follow --detections")
        maker = maker_for(tracker, own, device)
        feed = FileFeed(Path(detections).expanduser(), sources, classes, score)
    else:
        assert model is not None
        feed = ModelFeed(model, device, classes, score)
        maker = maker_for(tracker, Trained.of(feed.model, device), device)
    with ExitStack() as stack:
        if live:
            stack.enter_context(live_folder(folder, live, "track", feed.classes))
        tables = stack.enter_context(closing(CountTables(folder, live=bool(live))))
        run = partial(track_source, fill_gaps=fill_gaps, draws=video)
        return TrackReport(tuple(run(one, feed, maker, folder, new_counter(), tables) for one in sources))
