"""What to do next. Each rule speaks only where the figures support it, and the most pressing come first."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foveal.core.errors import first_few
from foveal.core.messages import counted
from foveal.geometry import BOXES
from foveal.labels.checks.sizes import advised_tile
from foveal.labels.findings import Code
from foveal.metrics.detection import deciding_geometry, score_name
from foveal.reporting.data import ReportData
from foveal.reporting.summary import FEW_OBJECTS
from foveal.reporting.tables import training_counts
from foveal.reporting.wording import ERRORS

_MOST_STEPS = 3
_BARELY_LEARNT, _GOOD = 0.1, 0.7
"""In AP50."""
_SUSPECT_SHARE, _FEWEST_SUSPECTS = 0.02, 3
_CLEAR_CHANGE = 0.02
"""In AP or HOTA; less may be noise."""
_FEW_EXAMPLES, _ENOUGH_EXAMPLES, _FEWEST_TO_SCORE = 200, 500, 10
_LONGER, _MORE_LABELS = "Train for longer", "Label more images"


class Step(NamedTuple):
    title: str
    reason: str
    command: str = ""
    section: str = ""
    """The part of the page that shows more."""


def next_steps(report: ReportData) -> list[Step]:
    rules = (
        *(_undertrained, _unfinished, _unscored, _leak, _tiles, _barely_learnt, _small_objects, _label_mistakes),
        *(_training_length, _learned_tracker, _tracks, _rare_classes, _little_data, _few_to_score, _costliest_error),
    )
    steps: dict[str, Step] = {}
    for step in (step for rule in rules for step in rule(report)):
        steps.setdefault(step.title, step)
    chosen = list(steps.values())[:_MOST_STEPS] or [_try_it(report)]
    is_users_class = "class" in report.card.architecture.options  # No command can build it.
    return [step._replace(command="") for step in chosen] if is_users_class else chosen


def _command(*words: str) -> str:
    return shlex.join(["foveal", *words])


def _on_data(report: ReportData, command: str, *words: str) -> str:
    given = report.data_options.items()
    options = {name: value for name, value in given if name not in ("val", "unlabelled") or command == "train"}
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
        if value and value != "auto"
    ]
    if command == "check":  # It takes one set at a time.
        return " && ".join(_command(command, data, *flags, *words) for data in report.data)
    return _command(command, *report.data, *flags, *words)


def _longer(report: ReportData) -> str:
    if report.training is None:
        weights = "ITS_SOURCE" if report.is_export else report.model
        tile = ("--tile", str(report.card.tile)) if report.card.tile else ()
        return _on_data(report, "train", "--out", "NEW_RUN", "--weights", weights, *tile)
    length = report.training.needed_length or f"--epochs {max(2, round(3 * report.training.history.epochs))}"
    return _on_data(report, "train", "--out", "NEW_RUN", "--recipe", f"{report.model}/config.yaml", *length.split())


def _draft_labels(report: ReportData) -> str:
    return _command("predict", report.model, "IMAGES", "--out", "new", "--to", "coco")


def _undertrained(report: ReportData) -> Iterator[Step]:
    if report.training and report.training.undertrained:
        yield Step(_LONGER, f"{report.training.undertrained} {_other_causes(report)}", _longer(report))


def _other_causes(report: ReportData) -> str:
    """Of a model that has learnt little."""
    labels = "First see that the labels fit their images: foveal check DATA --preview DIR."
    if report.training and report.card.origin.source == "random":
        return f"It started from random weights; pretrained ones learn from far fewer labels and steps. {labels}"
    return labels


def _unfinished(report: ReportData) -> Iterator[Step]:
    if report.training and not report.training.ending:
        reason = "Scores mostly rise until the end. If it is not running now, it goes on from where it stopped."
        yield Step("Let the training finish", reason, _command("train", "--resume", report.model))


def _unscored(report: ReportData) -> Iterator[Step]:
    if report.training and not report.training.validates and report.card.architecture.detects:
        reason = "A falling loss does not show that a model works. Label some images that it has not seen."
        yield Step("Score the model", reason, _command("eval", report.model, "DATA", "--report", "scores.html"))


def _leak(report: ReportData) -> Iterator[Step]:
    if report.metrics and (count := sum(found.code == Code.SPLIT_LEAK.slug for found in report.findings or ())):
        reason = f"Splits share {counted(count, 'image')}, so the scores may flatter the model."
        yield Step("Keep each image in one split", reason, _on_data(report, "check"), "data")


def _tiles(report: ReportData) -> Iterator[Step]:
    card, side = report.card, max(report.card.preparation.size)
    if (analysis := report.analysis) is None or card.tile or card.architecture.tracker or analysis.errors.ap50 >= _GOOD:
        return
    if tile := advised_tile([analysis.split], side):
        reason = f"Many objects are too small to see once their images are shrunk to the input's {side} px."
        yield Step("Train in tiles", reason, _on_data(report, "train", "--out", "NEW_RUN", "--tile", str(tile)))


def _barely_learnt(report: ReportData) -> Iterator[Step]:
    score = report.metrics.get(BOXES.metric_key, {}).get("AP50")
    if score is not None and score < _BARELY_LEARNT:
        reason = f"At an AP50 of {score:.3f}, the model has learnt little of this data. {_other_causes(report)}"
        yield Step(_LONGER if report.training else "Train on this data", reason, _longer(report))


def _label_mistakes(report: ReportData) -> Iterator[Step]:
    if (analysis := report.analysis) is None:
        return
    count, labels = analysis.strong_suspects, len(analysis.matching.true)
    if count >= max(_FEWEST_SUSPECTS, _SUSPECT_SHARE * labels):
        reason = (
            f"The {labels:,} labels lack or contradict {count:,} of the model's confident predictions. If it is right, "
            "it is better than these scores say, and the training labels probably need the same corrections."
        )
        yield Step("Review the likely label mistakes", reason, section="labels")


def _training_length(report: ReportData) -> Iterator[Step]:
    training = report.training
    if training is None or not training.ending or not training.history.scores or "tracking" in report.metrics:
        return
    name = score_name(report.metrics, deciding_geometry(report.metrics), "AP")
    if name not in training.history.scores:
        return
    steps, scores = training.history.scores[name]
    if (fall := scores.max() - scores[-1]) >= _CLEAR_CHANGE:
        reason = f"Validation {name} fell by {fall:.3f} after its best, so longer training will not help."
        yield Step(_MORE_LABELS, reason, _draft_labels(report), "training")
    late = np.flatnonzero((steps >= 0.6 * steps[-1]) & (steps <= 0.85 * steps[-1]))
    if len(late) and (gain := scores[-1] - scores[: late[-1] + 1].max()) >= _CLEAR_CHANGE:
        share = 1 - steps[late[-1]] / steps[-1]
        reason = f"Validation {name} still rose by {gain:.3f} in the last {share:.0%} of the run."
        yield Step(_LONGER, reason, _longer(report), "training")


def _learned_tracker(report: ReportData) -> Iterator[Step]:
    if not (trackers := report.metrics.get("trackers")) or not (report.training and report.training.ending):
        return
    learned, bytetrack = (trackers.get(name, {}).get("HOTA") or 0 for name in ("learned", "bytetrack"))
    if bytetrack - learned >= _CLEAR_CHANGE:
        reason = f"The learned tracker is {bytetrack - learned:.3f} of HOTA behind ByteTrack, so ByteTrack is used."
        yield Step(_LONGER, reason, _longer(report), "tracking")


def _tracks(report: ReportData) -> Iterator[Step]:
    scores = report.metrics.get("tracking")
    if not scores or scores["HOTA"] is None or abs(scores["DetA"] - scores["AssA"]) < 2 * _CLEAR_CHANGE:
        return
    parts = f"Finding objects (DetA) scores {scores['DetA']:.3f}, and following them (AssA) {scores['AssA']:.3f}."
    if scores["AssA"] < scores["DetA"]:
        remedy = "for longer, or on more sequences" if report.card.architecture.tracker else "with --task track"
        yield Step("Improve the tracker", f"{parts} Train one {remedy}.", section="tracking")
    elif report.scores:
        yield Step("Improve the detector before the tracker", parts, section="tracking")


def _small_objects(report: ReportData) -> Iterator[Step]:
    if (small := report.small_classes) and report.scores["AP50"]:
        title = f"Enlarge the small objects of {first_few((one.name for one in small), 3)}"
        tile = ("--tile", str(report.card.tile)) if report.card.tile and "--tile" not in small[0].options else ()
        recipe = ("--recipe", f"{report.model}/config.yaml") if report.training else ()
        command = _on_data(report, "train", "--out", "NEW_RUN", *recipe, *small[0].options, *tile)
        yield Step(title, f"Of {small[0].name}, {small[0].evidence} {small[0].remedy}", command, "classes")


def _rare_classes(report: ReportData) -> Iterator[Step]:
    if not report.scores or not (trained := training_counts(report)):
        return
    scores = report.scores
    scored = {name: row["AP"] for name, row in scores["per_class"].items() if row["objects"] >= _FEWEST_TO_SCORE}
    few = min(_FEW_EXAMPLES, max(trained.values()) / 3)
    weak = [name for name in sorted(scored, key=scored.__getitem__) if scored[name] < 0.7 * scores["AP"]]
    if rare := [name for name in weak if trained.get(name, 0) < few]:
        reason = (
            f"{rare[0]} has an AP of {scored[rare[0]]:.3f}, against {scores['AP']:.3f} overall, and "
            f"{counted(trained.get(rare[0], 0), 'object')} to learn from."
        )
        yield Step(f"Label more of {first_few(rare, 3)}", reason, section="classes")


def _little_data(report: ReportData) -> Iterator[Step]:
    if not report.scores or not (trained := [n for n in training_counts(report).values() if n]):
        return
    score, usual = report.scores["AP50"] or 0, int(np.median(trained))
    if _BARELY_LEARNT <= score < _GOOD and usual < _ENOUGH_EXAMPLES:
        objects = counted(usual, "object") + (" of a usual class" if len(trained) > 1 else "")
        reason = (
            f"AP50 is {score:.3f}, from only {objects} to learn from. The model can draft labels for you to correct."
        )
        yield Step(_MORE_LABELS, reason, _draft_labels(report))


def _few_to_score(report: ReportData) -> Iterator[Step]:
    if report.analysis and (count := int((~report.analysis.split.crowd).sum())) < FEW_OBJECTS:
        reason = f"The scores rest on {counted(count, 'object')}, too few to tell a real gain from chance."
        yield Step("Label more images to score on", reason, section="data")


def _costliest_error(report: ReportData) -> Iterator[Step]:
    if (analysis := report.analysis) is None or analysis.errors.ap50 < _BARELY_LEARNT:
        return
    kind, lost = max(analysis.lost_ap.items(), key=lambda item: item[1])
    if lost >= _CLEAR_CHANGE:
        words = ERRORS[kind]
        reason = f"The costliest error is {words.meaning}: it takes {lost:.3f} from AP50. {words.remedy}"
        yield Step(words.step, reason, section="errors")


def _try_it(report: ReportData) -> Step:
    reason = "Nothing in these figures stands out. The real test is new data from where the model will work."
    if not report.card.architecture.detects:
        command = _command("track", report.model, "VIDEO", "--out", "tracks", "--detections", "FILE")
        return Step("Try it on a detector's boxes", "So far it has seen only boxes made from labels.", command)
    if report.card.architecture.tracker:
        return Step("Try it on new video", reason, _command("track", report.model, "VIDEO", "--out", "tracks"))
    return Step("Try it on new images", reason, _command("predict", report.model, "IMAGES", "--out", "pictures"))
