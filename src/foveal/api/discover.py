from pathlib import Path

from foveal.api.train import train
from foveal.core.errors import InputError
from foveal.core.files import PathLike
from foveal.labelling.discovery.folder import DiscoveryFolder, DiscoveryOptions
from foveal.labelling.discovery.running import Discovery, run_discovery
from foveal.models.backbones import short_name
from foveal.models.devices import choose_device
from foveal.training.options import checked_options, parse_time


def discover(
    images: PathLike | None = None,
    *,
    out: PathLike | None = None,
    rounds: int | None = None,
    time: str | float | None = None,
    epochs: int | None = None,
    backbone: str | None = None,
    groups: int | None = None,
    seed: int | None = None,
    resume: PathLike | None = None,
    device: str | None = None,
) -> Discovery:
    """Find objects in unlabelled images, and train a segmenter on them. The options are those of `foveal discover`."""
    given = {"rounds": rounds, "time": parse_time(time), "epochs": epochs, "groups": groups, "seed": seed}
    options = checked_options(given | {"backbone": backbone and short_name(backbone)}, DiscoveryOptions, "discover")
    if bool(out) == bool(resume) or not (images or resume):
        raise InputError("discover needs images and a folder", "Give IMAGES --out RUN, or --resume RUN.")
    folder = DiscoveryFolder(Path(out or resume or "").expanduser())
    return run_discovery(images, folder, options, bool(resume), choose_device(device), train)
