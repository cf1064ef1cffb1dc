"""The HTML report of a run or of an evaluation."""
