"""The page, in Chromium."""

import base64
import io
import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from foveal.core.decoding import Decoding
from foveal.geometry.rotated import corners_of
from tests.serving.blobs import SCENE, blob_model, encoded, on_its_side, posed_model, scene

SCRIPT = "<img src=x onerror=alert(1)>'$(false)&"


@pytest.fixture
def opened(browser, served):
    """Fails on a script's error, a dialog, a breach of the page's policy, or a request to another server."""
    page, events = browser.new_page(permissions=["clipboard-read"]), []

    def open_page(model=None):
        url = served(model).server.url
        page.on("pageerror", events.append)
        page.on("console", lambda message: "Failed to load resource" in message.text or events.append(message.text))
        page.on("dialog", lambda dialog: (events.append(dialog), dialog.dismiss()))
        page.on("request", lambda request: request.url.removeprefix("blob:").startswith(url) or events.append(request))
        page.goto(url)
        return page

    yield open_page
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.close()
    assert events == []


def drop(page, name, content):
    page.wait_for_selector("#drop")
    script = """([name, content]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(atob(content), (one) => one.charCodeAt())], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(script, [name, base64.b64encode(content).decode()])
    page.wait_for_selector("figure:first-child :is(svg, .error)")


def captions(page):
    return page.locator("figure:first-child svg text").all_text_contents()[::-1]


def test_the_threshold_and_the_classes_choose_what_shows_and_the_curl_line_gives_it(opened, tmp_path):
    page, file = opened(blob_model((SCRIPT, "green", "blue"))), "it's; $(false), <b>.png"
    drop(page, file, SCENE)
    assert captions(page) == [f"{SCRIPT} 0.90", "green 0.80"]
    assert page.inner_text("figcaption b") == file
    page.fill("#score", "0.85")
    assert captions(page) == [f"{SCRIPT} 0.90"]
    page.click("#own")
    assert len(captions(page)) == 2
    page.fill("#score", "0.6")
    page.get_by_label("green").uncheck()
    assert page.inner_text("figcaption span") == f"1 {SCRIPT}, 1 blue"
    page.click("#copy")
    line = page.evaluate("navigator.clipboard.readText()")
    assert line == page.inner_text("#curl")
    if not shutil.which("curl"):
        pytest.skip("there is no curl to run the line")
    (tmp_path / file).write_bytes(SCENE)
    printed = subprocess.run(f"{line} --noproxy '*'", shell=True, cwd=tmp_path, capture_output=True, check=True).stdout
    assert [found["class"] for found in json.loads(printed)["objects"]] == [SCRIPT, "blue"]


def test_masks_lie_on_the_picture_as_the_model_saw_it(opened):
    page = opened(blob_model(decoding=Decoding(apply_exif=False)))
    filled = """(mask) => Array.from({ length: 160 }, (_, y) =>
        Array.from({ length: 160 }, (_, x) => mask.isPointInFill(new DOMPoint(x + 0.5, y + 0.5))))"""
    for content, pixels in [(encoded(scene(), "TIFF"), scene()), (on_its_side(scene()), np.rot90(scene()))]:
        with page.expect_response("**/preview") as preview:
            drop(page, "photo", content)
        height, width, _ = pixels.shape
        assert page.get_attribute("figure:first-child svg", "viewBox") == f"0 0 {width} {height}"
        shown = page.request.post(preview.value.url, data=content).body()
        assert np.abs(np.asarray(Image.open(io.BytesIO(shown)), int) - pixels).mean() < 3
        green = np.array(page.locator(".mask").first.evaluate(filled))
        np.testing.assert_array_equal(green[:height, :width], pixels[..., 1] > 0)


def test_rotated_boxes_and_the_points_that_the_model_is_sure_of_are_drawn(opened):
    page = opened(model := posed_model())
    drop(page, "a.png", SCENE)
    red = page.locator(".object").last
    corners = np.array(red.locator("polygon").get_attribute("points").split(), float).reshape(4, 2)
    np.testing.assert_allclose(corners, corners_of(model.predict(SCENE).rotated_boxes[0]), atol=1e-2)
    dots = [(dot.get_attribute("cx"), dot.get_attribute("cy")) for dot in red.locator("circle").all()]
    assert (dots, red.locator("line").count()) == ([("20", "10"), ("40", "25")], 1)


def test_it_asks_for_the_token_and_shows_why_a_file_failed(opened, monkeypatch):
    monkeypatch.setenv("FOVEAL_TOKEN", "s3cret")
    page = opened()
    page.fill("#token", "guess")
    page.keyboard.press("Enter")
    page.wait_for_selector("#failure:text('That is not the token')")
    page.fill("#token", "s3cret")
    page.keyboard.press("Enter")
    drop(page, "notes.txt", b"words")
    assert "cannot be read as an image" in page.inner_text("figcaption .error")
    page.set_input_files("#files", {"name": "a.png", "mimeType": "image/png", "buffer": SCENE})
    page.wait_for_selector("figure:first-child svg")
    assert captions(page) == ["red 0.90", "green 0.80"]
    assert "$FOVEAL_TOKEN" in page.inner_text("#curl")
    assert "s3cret" not in page.content() + page.url
