"""Fetching pretrained weights from huggingface.co."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from huggingface_hub import constants, get_session, try_to_load_from_cache

from foveal.core.errors import InputError, first_line
from foveal.core.messages import note

_CONNECT_SECONDS = 10
_FLAGS_LOCK = threading.RLock()


class DownloadError(InputError):
    """Pretrained weights could not be fetched."""


@contextmanager
def downloading(source: str, remedy: str, large_file: tuple[str, int] | None = None) -> Iterator[None]:
    """Sends no telemetry. With no network, only files fetched before are used: the client would retry for a minute.

    The user is told first if the `large_file`, a name and its megabytes, has yet to be fetched.
    """
    with without_telemetry():
        obstacle = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else _obstacle()
        if large_file and not obstacle and not try_to_load_from_cache(source, large_file[0]):
            note(f"Downloading {source}: {large_file[1]:,} MB, once, into {constants.HF_HUB_CACHE}.")
        try:
            with _hub_flags(HF_HUB_OFFLINE=obstacle is not None):
                yield
        # The client raises its HTTP library's errors as well as its own, and timm wraps some in RuntimeError.
        except Exception as error:
            cause = f"the weights of {source} cannot be downloaded ({obstacle or first_line(error)})"
            raise DownloadError(cause, remedy) from error


def without_telemetry() -> AbstractContextManager[None]:
    # Xet's client reports each download by settings that it fixes once for the process, so plain HTTP is used.
    return _hub_flags(HF_HUB_DISABLE_TELEMETRY=True, HF_HUB_DISABLE_XET=True)


@contextmanager
def _hub_flags(**flags: bool) -> Iterator[None]:
    """timm passes no options on to the hub's client. The lock keeps one thread from restoring another's flags."""
    with _FLAGS_LOCK:
        before = {name: getattr(constants, name) for name in flags}
        vars(constants).update(flags)
        try:
            yield
        finally:
            vars(constants).update(before)


def _obstacle() -> str | None:
    try:
        get_session().head(constants.ENDPOINT, timeout=_CONNECT_SECONDS)
    except Exception as error:
        return f"{constants.ENDPOINT} cannot be reached: {first_line(error)}"
    return None
