"""Chromium, for the packages whose `conftest.py` imports this fixture."""

import os
import shutil

import pytest

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-gpu", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    """A process can hold only one Playwright at a time."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)
