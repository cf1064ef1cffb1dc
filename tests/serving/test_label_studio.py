"""The back end, against a stand-in for Label Studio. `real_label_studio.py` has the real one."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from foveal.core.decoding import Decoding
from foveal.geometry.masks import Rle
from foveal.labels.formats.label_studio_brush import pack_brush, unpack_brush
from tests.label_sets import bitmaps, objects, read
from tests.serving.blobs import GREEN, RED, SCENE, blob_model, encoded, on_its_side, posed_model, scene

LABELS = '<Label value="red"/><Label value="green"/>'
UPLOAD = "/data/upload/1/0f6142fb-a.png"
FOUND = [("red", *RED), ("green", *GREEN)]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, given := self.headers["Authorization"]))
        if self.server.accepts and given != self.server.accepts:
            return self.answer(401)
        file = self.server.files.get(self.path)
        return self.answer(302, Location=file) if isinstance(file, str) else self.answer(200 if file else 404, file)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_right = (self.path, body) == ("/api/token/refresh/", {"refresh": "a.b.c"})
        self.answer(200 if is_right else 401, json.dumps({"access": self.server.accepts[7:]}).encode() * is_right)

    def answer(self, status, body=None, **headers):
        self.send_response_only(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body or b"")


def _stand_in():
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.asked, server.accepts = {UPLOAD: SCENE}, [], None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


studio, elsewhere = pytest.fixture(_stand_in, name="studio"), pytest.fixture(_stand_in, name="elsewhere")


def tool(tag, labels=LABELS, name="tool"):
    return f'<{tag} name="{name}" toName="picture">{labels}</{tag}>'


def config(*tools):
    return f'<View><Image name="picture" value="$photo"/>{"".join(tools or [tool("RectangleLabels")])}</View>'


def ask(client, label_config=None, images=(UPLOAD,)):
    tasks = [{"id": number, "data": {"photo": image}} for number, image in enumerate(images, 1)]
    return client.post("/predict", json={"tasks": tasks, "label_config": label_config or config(), "project": "1.1"})


def regions(response):
    return response.raise_for_status().json()["results"][0]["result"]


def read_back(tmp_path, results):
    """As the export of a task whose pre-labels were accepted."""
    tmp_path.joinpath("a.png").write_bytes(SCENE)
    return read(tmp_path, {"project.json": [{"data": {"photo": UPLOAD}, "annotations": [{"result": results}]}]})


def test_boxes_are_percentages_in_the_projects_terms(served, studio):
    client = served(label_studio=f"{studio.url}/projects/1/data?tab=2")
    assert client.get("/health").json() == {"status": "UP"}
    version = client.post("/setup", json={"project": "1.1", "schema": config()}).json()["model_version"]
    (prediction,) = ask(client).json()["results"]
    red, green = prediction.pop("result")
    assert prediction == {"score": 0.85, "model_version": version}
    assert red.pop("id") != green["id"]
    assert red == {
        "from_name": "tool",
        "to_name": "picture",
        "type": "rectanglelabels",
        "score": 0.9,
        "original_width": 160,
        "original_height": 100,
        "image_rotation": 0,
        "value": {"x": 12.5, "y": 10, "width": 25, "height": 30, "rotation": 0, "rectanglelabels": ["red"]},
    }
    assert served(label_studio=studio.url, score=0.3).get("/versions").json()["versions"] != [version]


@pytest.mark.parametrize("shape", ["Brush", "Polygon"])
@pytest.mark.parametrize("apart", [False, True])
def test_masks_are_read_back_to_the_pixel_and_once(served, studio, tmp_path, shape, apart):
    tools = [tool(shape, ""), tool("Labels", name="names")] if apart else [tool(f"{shape}Labels")]
    results = regions(ask(served(label_studio=studio.url), config(tool("RectangleLabels", name="boxes"), *tools)))
    assert {result["from_name"] for result in results} == ({"tool", "names"} if apart else {"tool"})
    dataset = read_back(tmp_path, results)
    assert objects(dataset) == FOUND
    np.testing.assert_array_equal(bitmaps(dataset.splits["all"], 0), scene().transpose(2, 0, 1)[:2] > 0)


def test_rotated_boxes_and_their_keypoints_are_read_back(served, studio, tmp_path):
    points = tool("KeyPointLabels", '<Label value="head"/><Label value="middle"/><Label value="tail"/>', "points")
    client = served(model := posed_model(), label_studio=studio.url)
    results = regions(ask(client, config(tool("RectangleLabels"), points)))
    assert [result.get("parentID") for result in results[:3]] == [None, results[0]["id"], results[0]["id"]]
    assert (len(results), results[0]["value"]["rotation"]) == (6, 330)
    dataset, found = read_back(tmp_path, results), model.predict(SCENE)
    labelled = dataset.splits["all"].objects(0)
    assert dataset.class_map.skeleton.names == ("head", "middle")
    np.testing.assert_allclose(labelled.rotated_boxes, found.rotated_boxes, atol=1e-3)
    np.testing.assert_allclose(labelled.keypoints[..., :2], found.keypoints[:, :2, :2], atol=1e-3)
    assert [result["type"] for result in regions(ask(client, config(points)))] == ["keypointlabels"] * 4


def test_any_brush_mask_survives_packing():
    random = np.random.default_rng(0)
    bitmaps = [random.random(random.integers(1, 40, 2)) < share for share in (0.1, 0.5, 0.9, 1) * 5]
    for bitmap in [*bitmaps, np.pad(np.ones((200, 130), bool), ((300, 0), (0, 0))), np.ones((128, 128), bool)]:
        bitmap[-1, -1] = True
        assert unpack_brush(pack_brush(mask := Rle.from_bitmap(bitmap)), *bitmap.shape) == mask


def test_labels_are_matched_by_value_alias_or_predicted_values(served, studio, capsys):
    client = served(label_studio=studio.url, score=0.1)
    for labels, expected in {
        '<Label value="RED"/><Label value="Leaf" alias="green"/><Label value="sky"/>': ["RED", "green"],
        '<Label value="red" alias="R"/><Label value="Cool" predicted_values="green, blue"/>': ["R", "Cool", "Cool"],
        '<Label value="red"/><Label value="Red"/>': ["red"],
    }.items():
        results = regions(ask(client, config(tool("RectangleLabels", labels))))
        assert [result["value"]["rectanglelabels"][0] for result in results] == expected
    assert "has no label for green, blue" in capsys.readouterr().err


def test_a_project_that_cannot_be_served_is_told_so_when_it_connects(served, studio, capsys):
    client = served(blob_model(masks=False), label_studio=studio.url)
    for own, schema, cause in [
        (client, config(tool("BrushLabels")), "has no <RectangleLabels>"),
        (client, config(tool("RectangleLabels", '<Label value="cat"/>')), "(red, green, blue)"),
        (client, "<View>", "is not XML"),
        (client, '<!DOCTYPE v [<!ENTITY a "b">]><View>&a;</View>', "is not XML"),
        (served(), config(), "--label-studio URL"),
    ]:
        answer = own.post("/setup", json={"schema": schema, "hostname": studio.url})
        assert answer.status_code == 400
        assert cause in answer.json()["detail"]
        assert cause in capsys.readouterr().err
    assert not studio.asked


@pytest.mark.parametrize("apply_exif", [True, False])
def test_regions_lie_on_the_photo_as_a_browser_turns_it(served, studio, tmp_path, apply_exif):
    studio.files[UPLOAD] = on_its_side(scene())
    client = served(blob_model(decoding=Decoding(apply_exif=apply_exif)), label_studio=studio.url)
    assert objects(read_back(tmp_path, regions(ask(client)))) == FOUND


def test_a_task_that_fails_gets_nothing_and_one_with_no_objects_an_empty_prediction(served, studio, capsys):
    studio.files |= {"/data/dark": encoded(0 * scene()), "/data/text": b"text", "/data/long": SCENE + bytes(10_000)}
    studio.files |= {"/data/wide": encoded(np.zeros((400, 400), np.uint8))}
    client = served(label_studio=studio.url, max_mb=0.01, max_megapixels=0.1)
    images = ["/data/gone", "/data/text", "/data/long", "/data/wide", None, "/data/dark", UPLOAD]
    *failed, dark, found = ask(client, images=images).json()["results"]
    assert (failed, dark["result"], len(found["result"])) == ([[]] * 5, [], 2)
    assert capsys.readouterr().err.count("gets no pre-labels") == 5
    assert [ask(client, images=[image]).status_code for image in images[:5]] == [424, 400, 413, 413, 400]
    assert len(ask(client, images=[UPLOAD] * 17).json()["results"]) == 1  # Label Studio then asks for each in turn.


@pytest.mark.parametrize("root", ["", "/studio"])
def test_every_form_of_address_that_label_studio_gives(served, studio, root):
    client = served(label_studio=f"{studio.url}{root}/")
    for address, target in {
        UPLOAD: UPLOAD,
        root + UPLOAD: UPLOAD,
        studio.url + root + UPLOAD: UPLOAD,
        "upload/1/a.png": "/data/upload/1/a.png",
        "/data/upload/1/é b%20c..png": "/data/upload/1/%C3%A9%20b%20c..png",
        "/data/local-files/?d=my set/a%2Bb.png": "/data/local-files/?d=my%20set/a%2Bb.png",
        "s3://bucket/a.png": "/tasks/1/presign/?fileuri=czM6Ly9idWNrZXQvYS5wbmc%3D",
    }.items():
        studio.files = {root + target: SCENE}
        assert len(regions(ask(client, images=[address]))) == 2


def test_images_come_only_from_label_studios_files(served, studio, elsewhere, monkeypatch, tmp_path):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "legacy")
    monkeypatch.setenv("HTTP_PROXY", elsewhere.url)
    (path := tmp_path / "a.png").write_bytes(SCENE)
    client, other = served(label_studio=studio.url), elsewhere.url.removeprefix("http://")
    client.post("/setup", json={"schema": config(), "hostname": elsewhere.url}).raise_for_status()
    for address in [
        *(start + UPLOAD for start in (elsewhere.url, f"//{other}", f"@{other}", f"{studio.url}@{other}")),
        *(start + UPLOAD for start in (f"/\\{other}", f"http:/{other}", f"{studio.url}\\@{other}", "http://[")),
        *(str(path), path.as_uri(), studio.url.replace("http", "https") + UPLOAD, f"{studio.url}0{UPLOAD}"),
        *("/api/projects", "/data/../api/projects", "/data/%2e%2E/api", "/data/..%2fapi", "/data/.\t./api"),
        *("/data/..\\api", "/data/..;/api", "/data/local-files/?d=../a.png"),
    ]:
        assert ask(client, images=[address]).status_code == 400, address
    assert studio.asked == []
    studio.files[UPLOAD] = elsewhere.url + UPLOAD
    assert "follows no redirect" in ask(client).json()["detail"]
    assert (studio.asked, elsewhere.asked) == ([(UPLOAD, "Token legacy")], [])


def test_a_personal_token_is_exchanged_and_again_when_that_expires(served, studio, monkeypatch, capfd):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "a.b.c")
    client = served(label_studio=studio.url)
    for studio.accepts in ("Bearer first", "Bearer second"):
        assert len(regions(ask(client))) == len(regions(ask(client))) == 2
    assert len(studio.asked) == 6
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "revoked.b.c")
    refused = ask(served(label_studio=studio.url))
    assert (refused.status_code, "LABEL_STUDIO_API_KEY" in refused.text) == (424, True)
    assert ".b.c" not in "".join([refused.text, *capfd.readouterr()])


def test_the_token_that_label_studio_offers_serves_where_none_is_set(served, studio):
    client, studio.accepts = served(label_studio=studio.url), "Token offered"
    assert ask(client).status_code == 424
    client.post("/setup", json={"schema": config(), "access_token": "offered"}).raise_for_status()
    assert len(regions(ask(client))) == 2
