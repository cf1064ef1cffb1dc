"""What every shape of an object provides."""

from typing import Protocol


class Geometry(Protocol):
    """The operations on one column of `Instances`, which is a NumPy array with an entry for each object."""

    field: str
    """The column's name in `Instances`."""
    noun: str
    """What messages and the JSON of an object call one entry."""
    task: str
    """The `--task` that learns it."""
    metric_key: str
    """Where its scores are in the metrics."""
