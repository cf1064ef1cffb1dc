"""The API, through real sockets."""

import io
import json
import socket
import struct
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import msgspec
import numpy as np
import pytest
import tifffile
from prometheus_client.parser import text_string_to_metric_families

import foveal
from foveal.cli.main import main
from foveal.core.card import ModelCard
from foveal.serving import uploads
from tests.serving.blobs import GREEN, RED, SCENE, blob_model, encoded, on_its_side, scene


def line_of(model, content, **options):
    return json.loads(model.predict(content, **options).to_json()) | {"file": "image"}


def classes_in(response):
    return [found["class"] for found in response.raise_for_status().json()["objects"]]


def refusal(response):
    return response.status_code, response.json()["detail"]


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def raw(client, request):
    """The status that answers these bytes, while the connection stays open."""
    with socket.create_connection((client.base_url.host, client.base_url.port), timeout=60) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\n" + request)
        return int(connection.recv(4096).split()[1])


def test_an_answer_is_a_line_of_predict(served):
    client = served(model := blob_model())
    answer = client.post("/predict", content=SCENE).json()
    assert [(found["class_id"], found["box"]) for found in answer["objects"]] == [(7, RED), (8, GREEN)]
    assert answer == line_of(model, SCENE)
    assert client.post("/predict", files={"image": ("é a.png", SCENE)}).json() == answer | {"file": "é a.png"}
    assert client.post("/predict", content=iter([SCENE[:50], SCENE[50:]])).json() == answer
    as_curl_sends_it = {"Content-Type": "application/x-www-form-urlencoded"}
    assert client.post("/predict", content=SCENE, headers=as_curl_sends_it).json() == answer
    assert client.post("/predict", content=on_its_side(scene())).json() == answer
    assert client.post("/predict", content=encoded(scene(), "TIFF")).json() == answer


def test_score_and_classes(served):
    client = served(blob_model(("red", "green, pale", "blue")))
    for query, expected in {
        "score=0": ["red", "green, pale", "blue"],
        "score=0.85": ["red"],
        "score=0.1&classes=blue&classes=red": ["red", "blue"],
        "score=0.1&classes=blue, red": ["red", "blue"],
        "classes=green, pale": ["green, pale"],
        "score=&classes=": ["red", "green, pale"],
    }.items():
        assert classes_in(client.post(f"/predict?{query}", content=SCENE)) == expected
    assert classes_in(client.post("/predict", files={"image": SCENE}, data={"score": 0, "classes": "blue"})) == ["blue"]
    for query, cause in {
        "score=high": "not a number",
        "score=50": "between 0 and 1",
        "score=nan": "between 0 and 1",
        "classes=rde": "Did you mean 'red'?",
        "class=red": "Did you mean 'classes'?",
    }.items():
        status, detail = refusal(client.post(f"/predict?{query}", content=SCENE))
        assert (status, cause in detail) == (400, True), detail


def test_the_card_is_that_which_is_served(served):
    client = served(model := blob_model(), score=0.85, tile=512)
    card = msgspec.json.decode(client.get("/model").content, type=ModelCard)
    assert (card.classes, card.threshold, card.class_thresholds, card.tile) == (model.card.classes, 0.85, (), 512)
    assert classes_in(client.post("/predict", content=SCENE)) == ["red"]
    assert model.card.threshold == 0.5


def test_what_is_no_image_gets_400_with_the_cause(served, tmp_path):
    client = served()
    (path := tmp_path / "private.png").write_bytes(SCENE)
    for request, cause in [
        ({}, "holds no image"),
        ({"content": SCENE[:-60]}, "truncated"),
        ({"content": str(path)}, "not JPEG, PNG"),
        ({"files": {"image": (None, str(path))}}, "-F image=@photo.jpg"),
        ({"files": {"file": SCENE}}, "a field named `image`"),
        ({"files": {"image": (str(path), b"")}}, "holds no image"),
        ({"files": [("image", SCENE), ("image", SCENE)]}, "Too many files"),
        ({"content": SCENE, "headers": {"Content-Type": "multipart/form-data"}}, "Missing boundary"),
        ({"content": SCENE, "headers": {"Content-Type": "multipart/form-data; boundary=x"}}, "cannot be read"),
        ({"json": {"image": str(path)}}, "JSON is for Label Studio alone"),
        ({"content": b"[" * 100_000, "headers": {"Content-Type": "application/json"}}, "Label Studio"),
    ]:
        status, detail = refusal(client.post("/predict", **request))
        assert (status, cause in detail) == (400, True), detail


def test_a_body_over_the_limit_is_refused_before_it_ends(served):
    client = served(max_mb=0.01)
    assert raw(client, b"Content-Length: 10001\r\n\r\n") == 413
    chunk = b"--x\r\nContent-Disposition: form-data; name=image; filename=a\r\n\r\n" + bytes(10_000)
    for kind in (b"image/png", b"application/json", b"multipart/form-data; boundary=x"):
        head = b"Content-Type: %b\r\nTransfer-Encoding: chunked\r\n\r\n" % kind
        assert raw(client, head + b"%x\r\n%b\r\n" % (len(chunk), chunk)) == 413
    assert "--max-mb" in refusal(client.post("/predict", content=bytes(5_000_000)))[1]
    assert client.post("/predict", content=SCENE.ljust(10_000, b"\0")).status_code == 200


def png_that_claims(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + SCENE[24:29]
    return SCENE[:12] + header + struct.pack(">I", zlib.crc32(header)) + SCENE[33:]


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, photometric="minisblack", compression="zlib", **options)
    return file.getvalue()


def test_a_small_file_that_unpacks_to_too_much_is_refused_by_its_header(served):
    client = served(max_megapixels=0.1)
    for content, cause in [
        (png_that_claims(400, 300), "400 x 300 pixels"),
        (png_that_claims(400, 300)[:-30], "400 x 300 pixels"),
        (png_that_claims(100_000, 100_000), "megapixels"),
        (png_that_claims(70_000, 1), "a side of over"),
        (tiff(np.zeros((100, 100, 200), np.uint8), planarconfig="contig"), "unpacks to 2 MB"),
        (tiff(np.zeros((16, 16), np.uint8), tile=(1024, 1024)), "unpacks to 1 MB"),
    ]:
        for route in ("/predict", "/preview"):
            status, detail = refusal(client.post(route, content=content))
            assert (status, cause in detail) == (413, True), detail


def test_an_upload_that_stalls_gives_up_its_place(served, monkeypatch):
    client = served(queue=1)
    with monkeypatch.context() as patch:
        patch.setattr(uploads, "_STALL_SECONDS", 0.05)
        assert raw(client, b"Content-Length: 100\r\n\r\nabc") == 408
    assert client.post("/predict", content=SCENE).status_code == 200


def test_only_this_machine_and_the_servers_own_page_may_ask(served):
    client = served()
    port = client.base_url.port
    for headers, status in [
        ({"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}, 200),
        ({"Host": f"[::1]:{port}"}, 200),
        ({"Host": f"rebound.test:{port}", "Origin": f"http://rebound.test:{port}"}, 403),
        ({"Host": "localhost.rebound.test"}, 403),
        ({"Host": "127.0.0.1@rebound.test"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": f"http://127.0.0.1:{port + 1}"}, 403),
        ({"Origin": "null"}, 403),
    ]:
        assert client.post("/predict", content=SCENE, headers=headers).status_code == status, headers
        assert client.get("/model", headers=headers).status_code == status, headers


def test_a_token_guards_all_but_the_page_and_health(served, monkeypatch, capfd):
    monkeypatch.setenv("FOVEAL_TOKEN", "s3:cret\n")
    client = served(blob_model(("zebra", "okapi", "tapir")))
    for path in ("/model", "/metrics", "/openapi.json", "/versions", "/health/../model", "/nowhere"):
        assert client.get(path).status_code == 401
    for wrong in ("Bearer s3:cre", "Bearer", "s3:cret", "Basic s3:cret", b"Basic \xe9", b"Bearer \xe9"):
        assert client.post("/predict", content=SCENE, headers={"Authorization": wrong}).status_code == 401
    assert client.get("/model", headers={"Authorization": "bearer s3:cret", "Host": "lab.test"}).status_code == 200
    assert client.post("/predict", content=SCENE, auth=("anyone", "s3:cret")).status_code == 200
    said = "".join([*(client.get(path).raise_for_status().text for path in ("/", "/health")), *capfd.readouterr()])
    assert "s3:cret" not in said
    assert "zebra" not in said


def test_wrong_options_are_refused_before_the_model_is_opened(served, capsys):
    taken = served().base_url.port
    for arguments, cause in [
        (["--host", "0.0.0.0"], "needs a token in FOVEAL_TOKEN"),
        (["--port", taken], "already in use"),
        (["--port", 70_000], "no port 70000"),
        (["--queue", 0], "--queue cannot be 0"),
        (["--max-mb", "nan"], "--max-mb cannot be nan"),
        (["--score", 2], "between 0 and 1"),
        (["--label-studio", "localhost:8080"], "such as http://localhost:8080"),
        (["--label-studio", "http://me:hunter2@localhost:8080"], "no user name"),
    ]:
        assert main(["serve", "no-such-run", *map(str, arguments)]) == 2
        said = capsys.readouterr().err
        assert cause in said
        assert "hunter2" not in said


def test_a_port_is_free_again_if_the_model_cannot_be_opened(served, tmp_path):
    (damaged := tmp_path / "a.onnx").write_text("words")
    (client := served()).server.stop()
    for _ in range(2):
        with pytest.raises(foveal.InputError, match="is damaged"):
            foveal.serve(damaged, port=client.base_url.port)


def in_turn(client, model, pool, requests):
    """Holds the model at the first request until the others have joined the queue."""
    model.runner.go.clear()
    model.runner.batches.clear()
    answers = []
    for query, content in requests:
        answers.append(pool.submit(client.post, f"/predict{query}", content=content))
        wait_until(lambda: model.runner.batches and len(client.server._worker._jobs) == len(answers) - 1)
    return answers


def test_waiting_requests_are_batched_and_each_gets_its_own_answer(served):
    client = served(model := blob_model())
    options = [("", {}), ("?score=0.1", {"score": 0.1}), ("?classes=green", {"classes": ["green"]})] * 3
    images = [encoded(scene(shift)) for shift in range(9)]
    with ThreadPoolExecutor(9) as pool:
        answers = in_turn(client, model, pool, [(own[0], image) for own, image in zip(options, images, strict=True)])
        model.runner.go.set()
    assert model.runner.batches == [1, 3, 5]
    for answer, (_, keywords), image in zip(answers, options, images, strict=True):
        assert answer.result().json() == line_of(model, image, **keywords)


def test_a_failure_stays_with_its_own_request(served):
    client = served(model := blob_model())
    images = [SCENE, SCENE, SCENE[:-60], encoded(np.full((8, 8, 3), 255, np.uint8)), SCENE]
    with ThreadPoolExecutor(5) as pool:
        answers = in_turn(client, model, pool, [("", image) for image in images])
        model.runner.go.set()
    assert [answer.result().status_code for answer in answers] == [200, 200, 400, 500, 200]


def test_a_full_queue_answers_503_and_a_stop_drains_it(served):
    client = served(model := blob_model(), queue=3)
    with ThreadPoolExecutor(4) as pool:
        answers = in_turn(client, model, pool, [("", SCENE)] * 3)
        refused = client.post("/predict", content=SCENE)
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert client.get("/health").status_code == 200
        assert samples(client)["foveal_queued_requests",] == 3
        stopped = pool.submit(client.server.stop)
        with pytest.raises(httpx.TransportError):
            wait_until(lambda: not client.get("/health"))
        assert not stopped.done()
        model.runner.go.set()
    assert [classes_in(answer.result()) for answer in answers] == [["red", "green"]] * 3


def test_metrics_keep_a_class_name_whole_and_take_no_label_from_a_request(served):
    name = 'a"} 1\nfake{x="\\'
    client = served(blob_model((name, "grün", "blue")))
    for content in (SCENE, SCENE, b"broken"):
        client.post("/predict", content=content)
    client.get("/made-up")
    counted = {
        key[1:]: value for key, value in samples(client).items() if key[0].startswith("foveal_") and "total" in key[0]
    }
    requests = {("/predict", "200"): 2, ("/predict", "400"): 1, ("none", "404"): 1}
    assert counted == {(name,): 2, ("grün",): 2} | requests


def test_openapi_describes_the_answers(served):
    client = served()
    document, answer = client.get("/openapi.json").json(), client.post("/predict", content=SCENE).json()
    schemas = document["components"]["schemas"]
    assert answer.keys() == schemas["ImagePrediction"]["properties"].keys()
    assert answer["objects"][0].keys() <= schemas["Detection"]["properties"].keys()
    assert {"200", "400", "413", "503"} <= document["paths"]["/predict"]["post"]["responses"].keys()
