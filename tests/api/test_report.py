import json
import shutil

import pytest

import foveal
from foveal.cli.main import main
from tests.engine.runs import After, Killed, die
from tests.reports import sections_of, text_of
from tests.tiny import Tiny, resume_tiny, train_tiny

WHOLE = ["summary", "training", "classes", "errors", "gallery", "labels", "data", "settings"]
UNPICTURED = ["summary", "training", "classes", "errors", "data", "settings"]


def pictured_part(run):
    page = (run / "report.html").read_text("utf-8")
    return page[page.index('<section id="classes">') :]


def test_a_run_ends_with_the_report_that_the_command_makes_again(trained, tmp_path, capsys):
    text = text_of(trained.path / "report.html")
    assert sections_of(trained.path / "report.html") == WHOLE
    assert f"Mask AP {trained.metrics['segm']['AP']:.3f}" in text
    assert f"the mask AP50 of {trained.metrics['segm']['AP50']:.3f} would gain" in text
    assert "Starting weights Random." in text
    run = shutil.copytree(trained.path, tmp_path / "run", ignore=shutil.ignore_patterns("report.html", "state"))
    assert main(["report", str(run), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"report": str(run / "report.html")}
    assert pictured_part(run) == pictured_part(trained.path)


def test_eval_replaces_a_report_and_nothing_else(trained, scenes, tmp_path, capsys):
    page = tmp_path / "new" / "r.html"
    assert main(["eval", str(trained.path), str(scenes), "--report", str(page), "--class-agnostic"]) == 0
    assert "all taken as one" in text_of(page)
    metrics = foveal.evaluate(foveal.load(trained), scenes, report=page)
    assert f"Mask AP {metrics['segm']['AP']:.3f}" in text_of(page)
    assert sections_of(page) == [name for name in WHOLE if name != "training"]

    (own := tmp_path / "own.html").write_text("<!doctype html>mine")
    capsys.readouterr()
    for file in (own, trained.model, scenes / "annotations" / "val.json", tmp_path, own / "below.html"):
        before = file.is_file() and file.read_bytes()
        assert main(["eval", str(trained.path), str(scenes), "--report", str(file)]) == 2
        assert capsys.readouterr().err.startswith(f"error: {file}: ")
        assert (file.is_file() and file.read_bytes()) == before


def test_it_shows_what_there_is_before_a_model_and_after_the_data_has_moved(tiny_scenes, tmp_path, capsys):
    data, run = shutil.copytree(tiny_scenes, tmp_path / "data"), tmp_path / "run"
    page, early = run / "report.html", []
    mid_run = After(2, lambda: early.append((text_of(foveal.report(run)), sections_of(page))))
    train_tiny(data, run, epochs=2, hooks=[mid_run])
    assert f"The report is {page}." in capsys.readouterr().err.splitlines()[-1]
    assert "There is no model yet" in early[0][0]
    assert early[0][1] == ["summary", "training", "data", "settings"]
    assert sections_of(page) == WHOLE

    assert "of your own class" in text_of(foveal.report(run))
    assert sections_of(page) == UNPICTURED
    moved = data.rename(tmp_path / "moved")
    assert "The data cannot be read" in text_of(foveal.report(run, network=Tiny()))
    assert sections_of(page) == UNPICTURED
    assert sections_of(foveal.report(run, data=moved, network=Tiny())) == WHOLE
    assert "have changed" not in text_of(page)

    labels = json.loads((moved / "annotations" / "val.json").read_text())
    del labels["annotations"][0]
    (moved / "annotations" / "val.json").write_text(json.dumps(labels))
    assert "The validation labels have changed" in text_of(foveal.report(run, data=moved, network=Tiny()))


def test_a_run_killed_during_its_report_makes_it_on_resuming(tiny_scenes, tmp_path, monkeypatch):
    unbroken = train_tiny(tiny_scenes, tmp_path / "unbroken", epochs=2)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("foveal.reporting.run.write_report", lambda *_: die())
        train_tiny(tiny_scenes, tmp_path / "run", epochs=2)
    assert pictured_part(resume_tiny(tmp_path / "run").path) == pictured_part(unbroken.path)


def test_a_failed_report_does_not_fail_the_run(tiny_scenes, tmp_path, capsys):
    run = tmp_path / "run"
    in_the_way = After(1, lambda: (run / "report.html").write_text("my notes"))
    assert train_tiny(tiny_scenes, run, epochs=1, val="none", hooks=[in_the_way]).model.exists()
    assert "warning: The run is whole, but has no new report." in capsys.readouterr().err
    assert (run / "report.html").read_text() == "my notes"
    (run / "report.html").unlink()
    assert "Then Score the model" in text_of(foveal.report(run))


def test_bccd_makes_a_small_page(sample_data, trained, tmp_path):
    """A model of other things errs everywhere, and so fills the page."""
    foveal.evaluate(trained, sample_data / "bccd", class_agnostic=True, report=tmp_path / "r.html")
    assert (tmp_path / "r.html").read_text("utf-8").count("<image ") >= 18
    assert (tmp_path / "r.html").stat().st_size < 5e6
    assert "Boxes with no area, dropped (2)" in text_of(tmp_path / "r.html")


def test_a_folder_that_is_no_run_is_refused(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "holds no run" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
