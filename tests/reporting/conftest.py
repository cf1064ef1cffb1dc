import os
import shutil
from contextlib import contextmanager

import pytest

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-gpu", "--disable-sync"]


@pytest.fixture(scope="package")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


@pytest.fixture
def opened(browser):
    """Opens a report, and fails on any console message, script error, dialog or request."""

    @contextmanager
    def open_report(file, width=1200):
        page, events = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
        for event in ("console", "pageerror"):
            page.on(event, events.append)
        page.on("dialog", lambda dialog: (events.append(dialog), dialog.dismiss()))
        page.on("request", lambda request: request.url == file.as_uri() or events.append(request))
        page.goto(file.as_uri())
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.close()
        assert events == []

    return open_report
