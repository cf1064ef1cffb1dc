"""TrackEval's scores for MOT files, through its own reader and distractor rules."""

import shutil

import numpy as np
import pytest

RATES, COUNTS = ("HOTA", "DetA", "AssA", "MOTA", "IDF1"), {"IDSW": "IDSW", "FP": "CLR_FP", "FN": "CLR_FN"}


def trackeval_scores(scratch, sequences, benchmark):
    """`sequences` gives each name's true file, result file and length. The result also has `all`."""
    trackeval = pytest.importorskip("trackeval")
    for name, (truth, results, _) in sequences.items():
        for source, copy in (
            (truth, scratch / "gt" / name / "gt" / "gt.txt"),
            (results, scratch / "t" / f"{name}.txt"),
        ):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)
    places = {"GT_FOLDER": str(scratch / "gt"), "TRACKERS_FOLDER": str(scratch), "TRACKERS_TO_EVAL": ["t"]}
    layout = {"SKIP_SPLIT_FOL": True, "TRACKER_SUB_FOLDER": "", "BENCHMARK": benchmark, "PRINT_CONFIG": False}
    lengths = {name: length for name, (_, _, length) in sequences.items()}
    reader = trackeval.datasets.MotChallenge2DBox(places | layout | {"SEQ_INFO": lengths})
    data = {
        name: reader.get_preprocessed_seq_data(reader.get_raw_seq_data("t", name), "pedestrian") for name in lengths
    }
    scores = {name: {} for name in (*sequences, "all")}
    for kind in (trackeval.metrics.HOTA, trackeval.metrics.CLEAR, trackeval.metrics.Identity):
        metric = kind({"PRINT_CONFIG": False})
        each = {name: metric.eval_sequence(data[name]) for name in sequences}
        for name, values in (each | {"all": metric.combine_sequences(each)}).items():
            scores[name] |= values
    keys = dict(zip(RATES, RATES, strict=True)) | COUNTS
    return {name: {ours: float(np.mean(row[theirs])) for ours, theirs in keys.items()} for name, row in scores.items()}
