from functools import partial
from itertools import count
from pathlib import Path

from foveal.api.predict import predict
from foveal.api.train import train
from foveal.core.drawing import contact_sheet
from foveal.core.files import PathLike, require_unused, write_atomically
from foveal.core.messages import note, warn
from foveal.labels.scenes import write_scenes
from foveal.media.images import encode_image
from foveal.models.devices import choose_device
from foveal.models.download import DownloadError
from foveal.training.launching import Run
from foveal.training.options import NONE, parse_time

_SCENES = {"train": 160, "val": 40, "test": 12}
_SIZE = 192
_TINY_BACKBONE = "test_resnet"
"""Narrow enough to learn from nothing in the demo's time."""


def demo(*, out: PathLike | None = None, time: str | float = "45s", device: str | None = None) -> Run:
    """Write `data/`, `run/` and pictures of predictions on unseen scenes to `out`: by default, a new `foveal-demo`."""
    names = (Path("foveal-demo" if number == 1 else f"foveal-demo-{number}") for number in count(1))
    folder = next(name for name in names if not name.exists()) if out is None else Path(out).expanduser()
    seconds = parse_time(time)
    choose_device(device)
    require_unused(folder)
    note(f"Generating {sum(_SCENES.values())} scenes in {folder / 'data'}.")
    write_scenes(folder / "data", _SCENES, _SIZE)

    trained = partial(train, folder / "data", out=folder / "run", time=seconds, device=device)
    try:
        run = trained(model="quick-resnet18")
    except DownloadError as error:
        warn(f"The demo starts from random weights, because {error.cause}.")
        run = trained(backbone=_TINY_BACKBONE, weights=NONE, size=128)
    found = predict(run, folder / "data" / "images" / "test", out=folder / "predictions", device=device)
    write_atomically(folder / "predictions.jpg", encode_image(contact_sheet([objects.draw() for objects in found])))
    return run
