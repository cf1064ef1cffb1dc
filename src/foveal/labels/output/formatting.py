"""Numbers and names as label files spell them."""

from typing import Any
from xml.etree import ElementTree

import numpy as np

from foveal.geometry.arrays import Floats


def rounded(values: Floats, digits: int = 3) -> Any:
    """As nested lists of Python floats that print briefly."""
    return np.asarray(values, np.float64).round(digits).tolist()


def decimal(value: float, digits: int = 3) -> str:
    """'12' or '12.5', never an exponent."""
    return f"{value:.{digits}f}".rstrip("0").rstrip(".")


def one_line(name: str) -> str:
    return " ".join(name.splitlines())


def text_elements(parent: ElementTree.Element, /, **texts: object) -> None:
    for tag, text in texts.items():
        ElementTree.SubElement(parent, tag).text = str(text)
