import pytest

from foveal.labels.findings import Code
from foveal.reporting.page import write_report
from tests.metrics.test_errors import objects
from tests.reports import report_of

SCRIPT = "<script>alert(1)</script>"
FILE = "\"><img src=x onerror=alert(2)>'.jpg"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Class 1 is missed in eight images. The others have a false alarm of each class, a wrong class, and no error."""
    folder, right = tmp_path_factory.mktemp("page"), [(0, 0, 0.9), (20, 1, 0.9)]
    labelled = [(0, 0), (20, 1)]
    images = {f"missed-{number}.jpg": ([*labelled, (60, 1)], right) for number in range(8)} | {
        FILE: (labelled, [*right, (100, 0, 0.95)]),
        "alarm.jpg": (labelled, [*right, (100, 1, 0.93)]),
        "confused.jpg": ([*labelled, (60, 1)], [*right, (60, 0, 0.91)]),
        "fine.jpg": (labelled, right),
    }
    truth, found = ([objects(*rows) for rows in side] for side in zip(*images.values(), strict=True))
    findings = [Code.CLASS_ABSENT.at(FILE, f"val has no {SCRIPT}")]
    report = report_of(folder, [SCRIPT, "cat" * 40], truth, found, files=images, model=SCRIPT, findings=findings)
    write_report(folder / "report.html", report)
    return folder / "report.html"


def test_users_text_shows_as_text(opened, report):
    with opened(report) as page:
        assert page.locator("script").count() == 1
        assert page.locator("img").count() == 0
        assert page.inner_text("h1") == SCRIPT
        for section in ("summary", "classes", "errors", "gallery", "labels", "data"):
            assert SCRIPT in page.inner_text(f"#{section}")
        page.locator("#labels .picture").first.click()
        assert page.inner_text("dialog .file") == FILE
        assert SCRIPT in page.inner_text("dialog")
        page.keyboard.press("Escape")
        assert not page.is_visible("dialog")


def test_the_filters_choose_images_and_outlines(opened, report):
    with opened(report) as page:

        def shown(class_name, error):
            page.select_option("#class-filter", label=class_name)
            page.select_option("#error-filter", label=error)
            return set(page.locator("#gallery .file:visible").all_inner_texts())

        assert len(shown("all", "all")) == 6
        page.click("#gallery .more")
        assert len(shown("all", "all")) == 11
        assert shown("all", "background") == {FILE, "alarm.jpg"}
        assert shown(SCRIPT, "all") == {FILE, "confused.jpg"}
        assert shown("cat" * 40, "class") == {"confused.jpg"}
        assert shown(SCRIPT, "missed") == set()
        assert page.inner_text("#shown") == "0 of 11 images"
        assert shown(SCRIPT, "background") == {FILE}
        assert page.locator("#gallery .plate:visible .shapes > g:not(.aside)").count() == 1
        assert page.locator("#gallery .plate .label:visible").count() == 2
        page.uncheck("#show-labels")
        assert page.locator("#gallery .plate .label:visible").count() == 0
        assert page.locator("#gallery .plate .prediction:visible").count() == 3


def test_on_a_phone_it_fits_and_its_table_sorts(opened, report):
    with opened(report, width=340) as page:
        names = page.locator("#classes tbody th")
        assert names.all_inner_texts() == ["cat" * 40, SCRIPT]
        page.click("#classes thead >> text=objects")
        assert names.all_inner_texts() == [SCRIPT, "cat" * 40]
