import os
from pathlib import Path

from foveal.core.files import PathLike
from foveal.core.sources import Sources, paths_of
from foveal.engine.folder import RunFolder
from foveal.models.detector import Detector
from foveal.models.devices import choose_device
from foveal.reporting.page import require_room_for_report
from foveal.reporting.run import rewrite_report
from foveal.training.config import read_config


def report(
    run: PathLike,
    *,
    data: Sources | None = None,
    images: PathLike | None = None,
    val: PathLike | None = None,
    device: str | None = None,
    network: Detector | None = None,
) -> Path:
    """Write a run's `report.html` again, at any point of its training, and return that file's path.

    `data`, `images` and `val` say where those are now, if they have moved.
    For a model of your own class, pass an instance of it as `network`.
    """
    folder = RunFolder(Path(run).expanduser())
    config = read_config(folder.config)
    choose_device(device)
    require_room_for_report(folder.report)
    places = {"images": images, "val": val}
    moved: dict[str, Sources] = {name: os.fspath(place) for name, place in places.items() if place is not None}
    if data is not None:
        moved["data"] = paths_of(data)
    rewrite_report(folder, config, moved, device, network)
    return folder.report
