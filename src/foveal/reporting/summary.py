"""The figures and plain sentences that open a report."""

from collections.abc import Iterator
from typing import NamedTuple

from foveal.core.messages import counted, duration
from foveal.geometry import BOXES
from foveal.metrics.detection import Metrics, deciding_geometry, deciding_scores, object_count, score_name
from foveal.metrics.matching import COCO_DETECTIONS
from foveal.metrics.operating_point import describe_thresholds, missed_targets
from foveal.reporting.data import ReportData

FEW_OBJECTS = 100


class Figure(NamedTuple):
    name: str
    value: str
    meaning: str


def headline_figures(metrics: Metrics) -> Iterator[Figure]:
    tracking, scores = metrics.get("tracking"), deciding_scores(metrics)
    if tracking and tracking["HOTA"] is not None:
        yield Figure("HOTA", f"{tracking['HOTA']:.3f}", "finding and following objects")
        yield Figure("IDF1", f"{tracking['IDF1']:.3f}", "boxes that keep the right identity")
        if not scores:
            yield Figure("DetA", f"{tracking['DetA']:.3f}", "finding alone")
            yield Figure("AssA", f"{tracking['AssA']:.3f}", "following alone")
    if scores.get("AP") is None:
        return
    geometry = deciding_geometry(metrics)
    meanings = {
        "AP": f"mean over {geometry.measure} thresholds of 0.5 to 0.95",
        "AP50": f"at an {geometry.measure} of 0.5",
    }
    for key, meaning in meanings.items():
        name = score_name(metrics, geometry, key)
        yield Figure(name[0].upper() + name[1:], f"{scores[key]:.3f}", meaning)
    if not tracking:
        point, by = metrics["operating_point"], "" if geometry == BOXES else ", by upright boxes"
        yield Figure("Precision", f"{point['precision']:.0%}", f"of predictions are right{by}")
        yield Figure("Recall", f"{point['recall']:.0%}", f"of objects are found{by}")


def summary(report: ReportData) -> str:
    return " ".join([*_detection(report), *_tracking(report.metrics), *_training(report)])


def _detection(report: ReportData) -> Iterator[str]:
    metrics = report.metrics
    if not report.scores:
        return
    point, classes = metrics["operating_point"], report.scores["per_class"]
    objects = object_count(metrics[BOXES.metric_key])
    images = f" in {counted(len(report.predicted.split), 'image')}" if report.predicted else ""
    if not objects:
        yield f"There are no labelled objects{images} to score against."
        return
    if not point["recall"]:
        yield f"The model finds none of the {counted(objects, 'labelled object')}{images}."
        return
    subject = "The model" if deciding_geometry(metrics) == BOXES else "Judged by its upright boxes alone, the model"
    yield (
        f"{subject} finds {point['recall']:.0%} of the {counted(objects, 'labelled object')}{images}, and "
        f"{point['precision']:.0%} of what it reports is right, at {describe_thresholds(point)}."
    )
    yield from missed_targets(point)
    ranked = sorted((row["AP"], name) for name, row in classes.items() if row["AP"] is not None)
    if len(ranked) > 1:
        (low, weakest), (high, strongest) = ranked[0], ranked[-1]
        yield f"It is best at {strongest} (AP {high:.2f}) and weakest at {weakest} ({low:.2f})."
    if (most := report.scores.get("max_detections", 0)) > COCO_DETECTIONS:
        yield f"AP counts {most:,} predictions of a class in an image, not COCO's {COCO_DETECTIONS}."
    if objects < FEW_OBJECTS:
        yield "With so few objects, the scores are rough."


def _tracking(metrics: Metrics) -> Iterator[str]:
    if not (scores := metrics.get("tracking")) or scores["HOTA"] is None:
        return
    switches, sequences = counted(scores["IDSW"], "time"), counted(len(scores["per_sequence"]), "sequence")
    yield f"Its tracks score a HOTA of {scores['HOTA']:.3f} over {sequences}, and switch identity {switches}."
    if "learned" in (both := metrics.get("trackers", {})):
        learned, bytetrack = both["learned"]["HOTA"], both["bytetrack"]["HOTA"]
        yield f"On the same detections, the learned tracker scores {learned:.3f} and ByteTrack {bytetrack:.3f}."
    if not deciding_scores(metrics):
        yield "The detections were simulated from the labels."


def _training(report: ReportData) -> Iterator[str]:
    if (training := report.training) is None:
        return
    history = training.history
    length = f"{history.epochs:,.1f}".removesuffix(".0")
    done = f"{length} epoch{'' if length == '1' else 's'}"
    done += f" in {duration(training.seconds)}" if training.seconds and training.ending else ""
    yield f"Training {training.ending}, after {done}." if training.ending else f"Training is unfinished, at {done}."
    if not training.has_model:
        yield "There is no model yet: the first comes with the first evaluation."
    elif not training.validates:
        yield "It has no validation images, so nothing is known of how good the model is."
