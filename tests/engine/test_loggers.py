"""The real libraries, in their offline and file modes. Each test has a process of its own, for a clean environment."""

import json
import os
import select
import socket
import sys

import pytest

import foveal
from foveal.engine.loggers import relay
from tests.engine.processes import started
from tests.engine.runs import After, Killed, die, differing, lines, state
from tests.tiny import resume_tiny, train_tiny

_TELEMETRY_SWITCHES = ("MLFLOW_DISABLE_TELEMETRY", "WANDB_ERROR_REPORTING")


@pytest.fixture
def offline(tmp_path):
    """Calls a function in a process whose every web request would go to a socket of ours, which must get none."""
    home = tmp_path / "home"
    home.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as trap:
        address = f"http://127.0.0.1:{trap.getsockname()[1]}"
        proxies = {
            name: address for scheme in ("http", "https") for name in (f"{scheme}_proxy", f"{scheme}_proxy".upper())
        }
        safe = {
            "WANDB_MODE": "offline",
            "WANDB_BASE_URL": address,
            "WANDB_ERROR_REPORTING": "false",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "DO_NOT_TRACK": "true",
            "NO_PROXY": "",
            "no_proxy": "",
            **dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"), str(home)),
        }

        def call(function, *arguments, **environment):
            with started(_with_only, proxies | safe | environment, tmp_path, function, arguments) as (process,):
                ended = process.wait()
            assert not isinstance(ended.result, Exception), (ended.result, ended.errors)
            assert ended.status == 0, ended.errors
            assert not select.select([trap], [], [], 0)[0], "something tried to reach the network"
            return ended

        yield call


def _with_only(environment, folder, function, arguments):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        del os.environ[name]
    os.environ.update(environment)
    os.chdir(folder)
    try:
        return function(*arguments)
    finally:
        if "wandb" in sys.modules:
            sys.modules["wandb"].teardown()


def kill_and_resume(data, run, name):
    with pytest.raises(Killed):
        train_tiny(data, run, log=[name], hooks=[After(10, die)])
    resume_tiny(run)


def expected_numbers(run):
    """By name and step: every loss term, every group's rate, and the scores."""
    numbers = {}
    for line in lines(run):
        parts = {"loss": line["losses"], "rate": line["rates"]} if line["event"] == "update" else {"bbox": line["bbox"]}
        for part, figures in parts.items():
            numbers |= {(f"{part}/{name}", line["step"]): figures[name] for name in figures.keys() - {"per_class"}}
    assert {"loss/class", "loss/box", "rate/weight", "rate/bias", "rate/norm", "bbox/AP"} <= {n for n, _ in numbers}
    return {key: value for key, value in numbers.items() if value is not None}


def assert_logged(run, ended):
    numbers, pictures = ended.result
    expected = expected_numbers(run)
    assert {key: numbers.get(key) for key in expected} == pytest.approx(expected)
    assert set(pictures) == {file.stem for file in (run / "samples").iterdir()} >= {"whole-1", "val-predictions"}
    assert "warning: Logging" not in ended.errors


def _tensorboard(data, run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    kill_and_resume(data, run, "tensorboard")
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == list(range(1, 17))
    numbers = {(tag, event.step): event.value for tag in events.Tags()["scalars"] for event in events.Scalars(tag)}
    return numbers, [tag.removeprefix("samples/") for tag in events.Tags()["images"] if events.Images(tag)]


def test_tensorboard(offline, tiny_scenes, run):
    assert_logged(run, offline(_tensorboard, tiny_scenes, run))


def _wandb_records(file):
    """W&B's offline file is a LevelDB log: after 7 bytes, blocks of 32 KiB that hold pieces of records."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place, pieces = file.read_bytes(), 7, b""
    while place + 7 <= len(content):
        if (left := -place % 32768) < 7:
            place += left
        length, kind = int.from_bytes(content[place + 4 : place + 6], "little"), content[place + 6]
        pieces, place = pieces + content[place + 7 : place + 7 + length], place + 7 + length
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def _wandb(data, run, folder):
    kill_and_resume(data, run, "wandb")
    records = [record for file in sorted(folder.glob("wandb/offline-*/*.wandb")) for record in _wandb_records(file)]
    identity = json.loads((run / "loggers.json").read_text())["identities"]["wandb"]
    assert {record.run.run_id for record in records if record.HasField("run")} == {identity}
    numbers = {}
    for record in records:
        row = {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
        numbers |= {(name, row["step"]): value for name, value in row.items()}
    return numbers, [
        file.name.partition("_")[0] for file in folder.glob("wandb/offline-*/files/media/images/samples/*")
    ]


def test_wandb(offline, tiny_scenes, run):
    assert_logged(run, offline(_wandb, tiny_scenes, run, run))


def _mlflow(data, run, store, experiment):
    kill_and_resume(data, run, "mlflow")
    from mlflow import MlflowClient

    client = MlflowClient(store.as_uri())
    (logged,) = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    assert (logged.info.status, logged.data.params["recipe.batch"]) == ("FINISHED", "4")
    history = (point for name in logged.data.metrics for point in client.get_metric_history(logged.info.run_id, name))
    return {(point.key, point.step): point.value for point in history}, [file.stem for file in store.rglob("*.jpg")]


def test_mlflow(offline, tiny_scenes, run):
    assert_logged(run, offline(_mlflow, tiny_scenes, run, run / "mlflow", "foveal"))
    assert {file.name for file in run.parent.iterdir()} == {"run", "home"}


def _both_elsewhere(data, run, place):
    _mlflow(data, run / "a", place / "store", "mine")
    return _wandb(data, run / "b", place)


def test_the_environment_may_name_other_places(offline, tiny_scenes, run, tmp_path):
    (place := tmp_path / "elsewhere").mkdir()
    chosen = {
        "MLFLOW_TRACKING_URI": (place / "store").as_uri(),
        "MLFLOW_EXPERIMENT_NAME": "mine",
        "WANDB_DIR": str(place),
    }
    assert_logged(run / "b", offline(_both_elsewhere, tiny_scenes, run, place, **chosen))
    assert not [*run.glob("*/mlflow"), *run.glob("*/wandb")]


def _switches_at_import(name, run):
    """The import is stopped, so nothing is sent even if Foveal fails to switch it off."""

    class Stop:
        def find_spec(self, module, *_):
            if module == name:
                raise ImportError(*map(os.environ.get, _TELEMETRY_SWITCHES))

    for switch in _TELEMETRY_SWITCHES:
        del os.environ[switch]
    sys.modules.pop(name, None)  # timm imports wandb, which reads its switch only when a run starts
    sys.meta_path.insert(0, Stop())
    with pytest.raises(ImportError) as caught:
        relay.LOGGERS[name](run, {}, 0, None)
    return caught.value.args


@pytest.mark.parametrize(("name", "switches"), [("mlflow", ("true", None)), ("wandb", (None, "false"))])
def test_telemetry_is_off_before_the_library_is_imported(name, switches, offline, run):
    assert offline(_switches_at_import, name, run).result == switches


def _train_with_blocked_folders(data, run):
    with pytest.raises(Killed):
        train_tiny(data, run, hooks=[After(1, die)])
    for name in ("tensorboard", "mlflow"):
        (run / name).touch()
    return resume_tiny(run, log=["tensorboard", "mlflow"]).steps


def test_real_loggers_that_cannot_start_do_not_end_the_run(offline, tiny_scenes, run):
    ended = offline(_train_with_blocked_folders, tiny_scenes, run)
    assert ended.result == 16
    assert [ended.errors.count(f"Logging to {name} has stopped") for name in ("tensorboard", "mlflow")] == [1, 1]


@pytest.mark.parametrize("method", ["__init__", "numbers", "picture", "close"])
def test_a_failure_costs_one_warning_and_spares_the_others(method, tiny_scenes, run, unbroken, monkeypatch, capsys):
    class Sound:
        identity = None

        def __init__(self, *_): ...

        def picture(self, *_): ...

        def numbers(self, values, step):
            steps.add((type(self), step))

        def close(self, finished): ...

    def fail(*_):
        raise ConnectionError("the server is down")

    steps = set()
    monkeypatch.setitem(relay.LOGGERS, "wandb", type("Broken", (Sound,), {method: fail}))
    monkeypatch.setitem(relay.LOGGERS, "mlflow", Sound)
    train_tiny(tiny_scenes, run, log=["wandb", "mlflow"])
    assert capsys.readouterr().err.count("Logging to wandb has stopped (the server is down)") == 1
    assert {step for kind, step in steps if kind is Sound} == set(range(1, 17))
    assert differing(state(run), state(unbroken)) == []


def test_a_wrong_name_or_a_missing_extra_writes_nothing(tiny_scenes, run, monkeypatch):
    with pytest.raises(foveal.InputError, match="Did you mean 'wandb'"):
        train_tiny(tiny_scenes, run, log=["wanb"])
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(foveal.InputError, match=r"pip install -e '\.\[mlflow\]'"):
        train_tiny(tiny_scenes, run, log="mlflow")
    assert not run.exists()
