"""Cuts MOT sequences in two: a first half to train on, and a second to score."""

import configparser
import shutil

import numpy as np


def write_half(sequence, folder, second):
    """As a sequence of the same name in `folder`, whose frames count from 1. Returns the frames before it."""
    files, out = sorted((sequence / "img1").iterdir()), folder / sequence.name
    middle = len(files) // 2
    before, files = (middle, files[middle:]) if second else (0, files[:middle])
    for part in ("img1", "gt"):
        (out / part).mkdir(parents=True)
    for number, file in enumerate(files, 1):
        shutil.copyfile(file, out / "img1" / f"{number:06}{file.suffix}")
    rows = np.loadtxt(sequence / "gt" / "gt.txt", delimiter=",")
    rows[:, 0] -= before
    np.savetxt(out / "gt" / "gt.txt", rows[(rows[:, 0] >= 1) & (rows[:, 0] <= len(files))], "%g", ",")
    facts = configparser.ConfigParser()
    facts.optionxform = str
    facts.read(sequence / "seqinfo.ini")
    facts["Sequence"]["seqLength"] = str(len(files))
    with (out / "seqinfo.ini").open("w") as file:
        facts.write(file, space_around_delimiters=False)
    return before
