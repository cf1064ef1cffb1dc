from typing import Any

from foveal.models.devices import device_choice
from foveal.training.diagnosis import diagnose


def doctor(*, device: str | None = None) -> dict[str, Any]:
    """What `foveal doctor --json` prints: the versions, the device, and whether a training step works on it."""
    return diagnose(device_choice(None if device is None else str(device)))
