"""Fetching pretrained weights from huggingface.co."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import constants, get_session

from foveal.core.errors import InputError, first_line

_CONNECT_SECONDS = 10


class DownloadError(InputError):
    """Pretrained weights could not be fetched."""


@contextmanager
def downloading(source: str, remedy: str) -> Iterator[None]:
    """With no network, only files fetched before are used: left to itself, the hub's client retries for a minute."""
    was_offline = constants.HF_HUB_OFFLINE
    obstacle = "HF_HUB_OFFLINE is set" if was_offline else _obstacle()
    constants.HF_HUB_OFFLINE = obstacle is not None
    try:
        yield
    # The client raises its HTTP library's errors as well as its own, and timm wraps some in RuntimeError.
    except Exception as error:
        cause = f"the weights of {source} cannot be downloaded ({obstacle or first_line(error)})"
        raise DownloadError(cause, remedy) from error
    finally:
        constants.HF_HUB_OFFLINE = was_offline


def _obstacle() -> str | None:
    try:
        get_session().head(constants.ENDPOINT, timeout=_CONNECT_SECONDS)
    except Exception as error:
        return f"{constants.ENDPOINT} cannot be reached: {first_line(error)}"
    return None
