"""A real Label Studio connects, shows the pre-labels in Chromium, and exports what then trains.

`make test` leaves it out. `make label-studio` installs Label Studio, and runs this where there is no network.
"""

import io
import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image

import foveal
from foveal.geometry import BOXES, MASKS, ROTATED_BOXES
from foveal.geometry.masks import Polygons
from foveal.geometry.rotated import corners_of
from foveal.labels.reading import read_dataset
from foveal.labels.scenes import write_scenes
from tests.learnable import colour_coded_scene
from tests.serving.blobs import on_its_side, posed_model, scene

URL, USER, PASSWORD = "http://localhost:8080", "someone@example.com", "a long password"
SMALL = {"backbone": "test_resnet", "weights": "none", "size": 96, "device": "cpu", "set": {"precision": "fp32"}}


@pytest.fixture(scope="module")
def page(browser, tmp_path_factory):
    """Signed in to a new Label Studio."""
    assert not any(Path("/proc/net/route").read_text().splitlines()[1:]), "Label Studio calls home: use `unshare -n`"
    folder = tmp_path_factory.mktemp("label-studio")
    switches = ("ML_BLOCK_LOCAL_IP", "SSRF_PROTECTION_ENABLED", "LATEST_VERSION_CHECK", "COLLECT_ANALYTICS")
    settings = dict.fromkeys(switches, "false")
    settings |= {"SENTRY_DSN": "", "FRONTEND_SENTRY_DSN": "", "HOME": str(folder), "PATH": os.environ["PATH"]}
    command = [os.environ["LABEL_STUDIO"], "start", "--no-browser", "--username", USER, "--password", PASSWORD]
    with (folder / "log").open("w") as log, subprocess.Popen(command, env=settings, stdout=log, stderr=log) as process:
        try:
            while not _listens():
                assert process.poll() is None, (folder / "log").read_text()
                time.sleep(0.5)
            page = browser.new_page(base_url=URL, viewport={"width": 1400, "height": 900})
            page.set_default_timeout(180_000)
            page.goto("/user/login/")
            page.fill("#email", USER)
            page.fill("#password", PASSWORD)
            with page.expect_navigation(wait_until="commit"):
                page.keyboard.press("Enter")
            yield page
        finally:
            process.terminate()


def _listens():
    with suppress(OSError), socket.create_connection(("localhost", 8080)):
        return True
    return False


@pytest.fixture(scope="module")
def api(page):
    cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
    hooks = {"response": [lambda response: response.is_success or pytest.fail(response.read().decode())]}
    with httpx.Client(
        base_url=f"{URL}/api", cookies=cookies, timeout=180, trust_env=False, event_hooks=hooks
    ) as client:
        client.personal_token = client.post("/token/").json()["token"]
        yield client


@pytest.fixture
def connected(api, served, monkeypatch):
    """A project with these tools and files, whose pre-labels were fetched from a server that has a token."""

    def connect(model, tools, files):
        monkeypatch.setenv("LABEL_STUDIO_API_KEY", api.personal_token)
        monkeypatch.setenv("FOVEAL_TOKEN", "s3cret")
        url = served(model, label_studio=URL).server.url
        config = f'<View><Image name="image" value="$image" width="600px"/>{tools}</View>'
        project = api.post("/projects/", json={"title": "Pre-labels", "label_config": config}).json()["id"]
        api.post(f"/projects/{project}/import", files={file.name: (file.name, file.read_bytes()) for file in files})
        access = {"auth_method": "BASIC_AUTH", "basic_auth_user": "foveal", "basic_auth_pass": "s3cret"}
        backend = api.post("/ml/", json={"project": project, "title": "Foveal", "url": url, **access}).json()
        assert backend["readable_state"] == "Connected"
        action = {"id": "retrieve_tasks_predictions", "project": project}
        api.post("/dm/actions", params=action, json={"selectedItems": {"all": True, "excluded": []}})
        return project

    return connect


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    write_scenes(
        folder := tmp_path_factory.mktemp("scenes"),
        {"train": 64, "val": 8, "test": 20},
        96,
        generate=colour_coded_scene,
    )
    return folder


@pytest.fixture(scope="module")
def segmenter(scenes, tmp_path_factory):
    return foveal.load(foveal.train(scenes, out=tmp_path_factory.mktemp("run"), task="segment", epochs=20, **SMALL))


def tool(tag, names):
    labels = "".join(f'<Label value="{name}" background="#ff00ff"/>' for name in names)
    return f'<{tag} name="{tag}" toName="image" opacity="1" strokeWidth="1">{labels}</{tag}>'


def accept(api, page, project, expected):
    """Submits the first task once its regions cover the `expected` pixels of its file, and the rest through the API."""
    first, *others = api.get("/predictions/", params={"project": project}).json()
    pixels, covered = expected(api.get(f"/tasks/{first['task']}/").json()["data"]["image"].split("-", 1)[1])
    page.goto(f"/projects/{project}/data?task={first['task']}")
    canvas, deadline = page.locator(".konvajs-content"), time.monotonic() + 120
    while (iou := _agreement(Image.open(io.BytesIO(canvas.screenshot())), pixels, covered)) < 0.9:
        assert time.monotonic() < deadline, f"what shows has an IoU of {iou:.2f} with the prediction"
    print(f"What shows has an IoU of {iou:.3f} with the prediction.")
    with page.expect_response(lambda response: "/annotations" in response.url and response.request.method == "POST"):
        page.get_by_role("button", name="Submit").click()
    for prediction in others:
        api.post(f"/tasks/{prediction['task']}/annotations/", json={"result": prediction["result"]})


def _agreement(shown, pixels, covered):
    """Of the pixels that the screenshot tints, at their centres, with those that should be."""
    centres = np.asarray(shown.convert("RGB").resize(covered.shape[::-1], Image.Resampling.NEAREST), int)
    tinted = np.abs(centres - pixels).max(axis=2) > 40
    return (tinted & covered).sum() / (tinted | covered).sum()


def covering(model, folder, geometry):
    def expected(name):
        found = model.predict(folder / name)
        size, column = (found.frame.height, found.frame.width), found.column(geometry)
        if geometry != MASKS:
            rings = corners_of(ROTATED_BOXES.or_boxes(found.column(ROTATED_BOXES), found.boxes))
            column = [Polygons((ring,)) for ring in rings]
        return found.frame.pixels(), np.any([mask.to_rle(*size).to_bitmap() for mask in column], axis=0)

    return expected


def exported(api, project, folder, images):
    (file := folder / "export.json").write_bytes(api.get(f"/projects/{project}/export?exportType=JSON").content)
    return file, read_dataset(file, images=images).splits["all"]


@pytest.mark.parametrize("tag", ["RectangleLabels", "BrushLabels", "PolygonLabels"])
def test_pre_labels_show_and_their_export_trains(api, page, connected, segmenter, scenes, tmp_path, tag):
    images = sorted((scenes / "images" / "test").iterdir())
    project = connected(segmenter, tool(tag, segmenter.card.classes.names), images)
    geometry = BOXES if tag == "RectangleLabels" else MASKS
    accept(api, page, project, covering(segmenter, images[0].parent, geometry))
    file, split = exported(api, project, tmp_path, images[0].parent)
    assert len(split) == len(images)
    for index in range(len(split)):
        labelled, found = split.objects(index), segmenter.predict(split.path(index))
        assert [split.class_map.names[own] for own in labelled.classes] == found.names.tolist()
        alike = geometry.similarity(labelled.column(geometry), found.column(geometry), (96, 96), found.is_crowd)
        assert alike.diagonal().min() > (0.75 if tag == "PolygonLabels" else 0.999)  # Objects are some 20 px across.
    run = foveal.train(file, images=images[0].parent, out=tmp_path / "run", epochs=60, **SMALL)
    print(score := foveal.evaluate(run, scenes)[geometry.metric_key]["AP50"])
    assert score > 0.5  # Against the true labels of other scenes.


def test_rotated_boxes_and_keypoints_on_a_turned_photo(api, page, connected, tmp_path):
    (file := tmp_path / "images" / "a.jpg").parent.mkdir()
    file.write_bytes(on_its_side(scene()))
    tools = tool("RectangleLabels", ["red", "green"]) + tool("KeyPointLabels", ["head", "middle"])
    project = connected(model := posed_model(), tools, [file])
    accept(api, page, project, covering(model, file.parent, ROTATED_BOXES))
    labelled, found = exported(api, project, tmp_path, file.parent)[1].objects(0), model.predict(file)
    np.testing.assert_allclose(labelled.rotated_boxes, found.rotated_boxes, atol=1e-2)
    np.testing.assert_allclose(labelled.keypoints[..., :2], found.keypoints[:, :2, :2], atol=1e-2)
