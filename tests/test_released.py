"""What the release stored opens, predicts the same and resumes. The release's own source writes it here."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file

import foveal
from tests import released
from tests.engine.runs import After, Killed, die, lines
from tests.learnable import write_swapping_squares

RELEASE = "a0c722a"
ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    if not (ROOT / ".git").exists():
        pytest.skip(f"this copy has no git history, and so no commit {RELEASE}")
    if subprocess.run(["git", "cat-file", "-e", f"{RELEASE}^{{commit}}"], cwd=ROOT, check=False).returncode:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"commit {RELEASE} is not in this clone; `git fetch --unshallow` brings it")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["git", "archive", "--output", folder / "source.zip", RELEASE, "src"], cwd=ROOT, check=True)
    shutil.unpack_archive(folder / "source.zip", folder)
    write_swapping_squares(folder / "clips", ("train/a", "train/b", "val/val-001"))
    environment = os.environ | {"PYTHONPATH": str(folder / "src"), "XDG_CACHE_HOME": str(folder / "cache")}
    subprocess.run([sys.executable, "-P", released.__file__, folder], env=environment, check=True)
    return folder


def config_of(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def leaves(tree, path=()):
    if not isinstance(tree, dict | list):
        return {path: tree}
    children = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {place: leaf for key, child in children for place, leaf in leaves(child, (*path, key)).items()}


@pytest.mark.parametrize("model", released.MODELS)
def test_a_model_predicts_what_it_did(stored, model):
    expected, found = np.load(stored / f"{model}.npz"), released.predictions(stored, model)
    assert found.keys() == set(expected)
    # The release reported fewer low-confidence detections, so only the head of the list is compared.
    assert found["scores"][:50] == pytest.approx(expected["scores"][:50], rel=1e-3)
    # Rounding may reorder scores that are almost equal, so the best detections are looked up by class and box.
    best = slice(10)
    assert len(np.unique(expected["scores"][best])) > 5
    distances = np.abs(expected["boxes"][best, None] - found["boxes"]).max(axis=2)
    distances += np.abs(expected["scores"][best, None] - found["scores"])
    distances += expected["classes"][best, None] != found["classes"]
    assert distances.min(axis=1).max() < 0.01
    if "masks" in expected:
        masks = expected["masks"][best]
        assert (found["masks"][distances.argmin(axis=1)] != masks).sum() < 0.01 * masks.sum()


@pytest.mark.parametrize("name", released.TRACKERS)
def test_a_tracker_gives_the_tracks_that_it_did(stored, name, tmp_path):
    expected = np.load(stored / f"{name}.npy")
    assert 1 < len(np.unique(expected[:, 1])) < len(expected)
    assert released.tracks(stored, name, tmp_path / "tracks") == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("name", released.RUNS)
def test_an_interrupted_run_ends_as_it_would_have(stored, name, tmp_path):
    folder, finished = shutil.copytree(stored / "interrupted" / name, tmp_path / "run"), stored / "finished" / name
    before, expected = lines(folder, "update"), lines(finished, "update")
    assert 0 < len(before) < len(expected)
    run = foveal.train(resume=folder, workers=0, device="cpu")
    updates = lines(folder, "update")
    assert run.steps == expected[-1]["step"]
    assert updates[: len(before)] == before
    assert [line["loss"] for line in updates] == pytest.approx([line["loss"] for line in expected], rel=1e-3)
    assert config_of(folder) == config_of(finished)
    weights = load_file(folder / "last.safetensors")
    torch.testing.assert_close(weights, load_file(finished / "last.safetensors"), atol=1e-4, rtol=1e-3)


def test_a_model_is_scored_on_the_images_that_its_run_held_out(stored):
    run = stored / "finished" / "held-out"
    expected = lines(run, "evaluation")[-1]["bbox"]
    scores = foveal.evaluate(run / "last.safetensors", stored / "unsplit")["bbox"]
    assert expected["AR100"] > 0
    assert [scores["AP"], scores["AR100"]] == pytest.approx([expected["AP"], expected["AR100"]], rel=1e-3)


@pytest.mark.parametrize("name", released.RUNS)
def test_a_runs_config_is_a_recipe_that_repeats_it(stored, name, tmp_path):
    earlier, data = stored / "finished" / name, stored / released.RUNS[name]["data"]
    with pytest.raises(Killed):
        foveal.train(data, out=tmp_path / "run", recipe=earlier / "config.yaml", device="cpu", hooks=[After(1, die)])
    was, now = config_of(earlier), config_of(tmp_path / "run")
    for part in ("seed", "architecture", "preparation", "recipe"):
        assert leaves(was[part]).items() <= leaves(now[part]).items()


@pytest.mark.parametrize("name", released.RUNS)
def test_a_finished_run_gets_its_report_again(stored, name, tmp_path):
    folder = shutil.copytree(stored / "finished" / name, tmp_path / "run")
    (folder / "report.html").unlink()
    assert config_of(folder)["architecture"]["name"] in Path(foveal.report(folder)).read_text()
