"""A project's labelling config: which of its tools and labels stand for the model's classes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

import defusedxml.ElementTree

from foveal.core.card import ModelCard
from foveal.core.errors import InputError, first_few, first_line


class Tool(NamedTuple):
    """A control tag that draws regions, such as `<RectangleLabels>`, or `<Rectangle>` beside `<Labels>`."""

    shape: str
    name: str
    labels_name: str
    """The name of the tag that holds its labels, which may be its own."""
    labels: dict[str, str]
    """For each of the model's names that has a label, that label."""


class Config(NamedTuple):
    image_name: str
    data_key: str
    """Where a task's data has the image's address."""
    tools: dict[str, Tool]
    """By class. An object gets one region, as two would be read back as two objects."""
    keypoint_tools: dict[str, Tool]
    """By the point's name."""
    missing: list[str]
    """The model's classes and points that have no label."""


def read_config(text: str, card: ModelCard) -> Config:
    """For the first image with a label that the model knows. Where the model gives masks, their tools come first."""
    try:
        tags = list(defusedxml.ElementTree.fromstring(text).iter())
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"the labelling config is not XML ({first_line(error)})", "Correct it.") from error
    ranks = [["brush", "polygon"], ["rectangle"]] if card.architecture.masks else [["rectangle"]]
    points = card.classes.skeleton.names if card.classes.skeleton and card.architecture.keypoints else ()
    for image in _of_kind(tags, "image"):
        name, key = image.get("name", ""), image.get("value", "")
        controls = [tag for tag in tags if name in tag.get("toName", tag.get("toname", "")).split(",")]
        tools, keypoint_tools = _chosen(controls, ranks, card.classes.names), _chosen(controls, [["keypoint"]], points)
        if (tools or keypoint_tools) and key.startswith("$"):
            missing = [own for own in (*card.classes.names, *points) if own not in tools | keypoint_tools]
            return Config(name, key[1:], tools, keypoint_tools, missing)
    wanted = " or ".join(f"<{shape.title()}Labels>" for shapes in ranks for shape in shapes)
    cause = f"the labelling config has no {wanted} with any of the model's classes ({first_few(card.classes.names)})"
    raise InputError(cause, 'Add them as labels, or map them: <Label value="Vehicle" predicted_values="car,bus"/>.')


def _of_kind(tags: Iterable[Element], kind: str) -> list[Element]:
    return [tag for tag in tags if tag.tag.lower() == kind]


def _chosen(controls: list[Element], ranks: list[list[str]], names: Sequence[str]) -> dict[str, Tool]:
    """For each name, the first tool that has a label for it, among the shapes of the highest rank that has one."""
    tools = [tool for shapes in ranks for tool in _tools(controls, shapes, names)]
    return {name: tool for tool in reversed(tools) for name in tool.labels}


def _tools(controls: list[Element], shapes: Sequence[str], names: Sequence[str]) -> list[Tool]:
    tools = []
    for control in controls:
        shape = control.tag.lower().removesuffix("labels")
        for holder in _of_kind(controls, "labels") if control.tag.lower() == shape else [control]:
            if shape in shapes:
                tools.append(Tool(shape, control.get("name", ""), holder.get("name", ""), _labels(holder, names)))
    return tools


def _labels(holder: Element, names: Sequence[str]) -> dict[str, str]:
    """A label stands for its `predicted_values`, and for its value or alias: exactly or, failing that, in any case."""
    stored: dict[str, str] = {}
    labels = [(label, label.get("alias") or label.get("value", "")) for label in _of_kind(holder.iter(), "label")]
    for label, value in labels:
        stored |= {label.get("value", ""): value, value: value}
    for label, value in labels:
        stored |= {name.strip(): value for name in label.get("predicted_values", "").split(",")}
    folded = {name.casefold(): value for name, value in stored.items()}
    return {name: own for name in names if (own := stored.get(name) or folded.get(name.casefold()))}
