from contextlib import contextmanager

import pytest

from tests.browser import browser  # noqa: F401


@pytest.fixture
def opened(browser):  # noqa: F811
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
