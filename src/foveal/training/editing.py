"""Changing a recipe's fields by name, from a file or from `--set`."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import inspect

from foveal.core.errors import InputError, suggest
from foveal.core.settings import KIND
from foveal.engine.recipe import RECIPE_FORMAT
from foveal.training.recipe import Recipe, Stage


def edit(recipe: Recipe, changes: Mapping[str, Any], source: str) -> Recipe:
    """The recipe with those dotted keys set. `source` is what to blame for a wrong one.

    `stages.NAME.KEY` sets a field of one stage; a stage's field on its own, such as `augment.flip`, sets it in all.
    """
    tree = msgspec.json.decode(msgspec.json.encode(recipe))
    for key, value in changes.items():
        path = key.split(".")
        if path[0] in Stage.__struct_fields__ and path[0] not in Recipe.__struct_fields__:
            for stage in _stages_using(tree["stages"], path):
                _put(stage, path, value, key, source)
        else:
            _put(tree, path, value, key, source)
    if tree["format"] != RECIPE_FORMAT:
        raise InputError(f"recipe format {tree['format']} is not one that this Foveal reads", "Upgrade Foveal.", source)
    _check_keys(tree, inspect.type_info(Recipe), "", source)
    try:
        # Not strict, because YAML reads 1e-3 as text.
        return msgspec.convert(tree, Recipe, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at ")
        raise InputError(cause, "docs/recipes.md lists every field.", source, place.strip("`$.") or None) from error


def _stages_using(stages: Any, path: list[str]) -> list[Any]:
    """All of them, but for those that have an augmentation off which others have on, or no clip."""

    def is_off(stage: Any) -> bool:
        if path[0] == "clip":
            return isinstance(stage, dict) and not stage.get("clip")
        augment = stage.get("augment") if isinstance(stage, dict) else None
        return path[0] == "augment" and len(path) > 1 and isinstance(augment, dict) and not augment.get(path[1], True)

    listed = stages if isinstance(stages, list) else []
    return [stage for stage in listed if not is_off(stage)] or listed


def _put(node: Any, path: list[str], value: Any, key: str, source: str) -> None:
    name, *rest = path
    slot: str | int = name
    if isinstance(node, list):
        names = [item.get("name") if isinstance(item, dict) else None for item in node]
        if name not in names and not (re.fullmatch(r"[0-9]+", name) and int(name) < len(node)):
            choices = [str(other or index) for index, other in enumerate(names)]
            raise InputError(f"{key} names {name!r}, which is not there", suggest(name, choices), source)
        slot = names.index(name) if name in names else int(name)
    elif not isinstance(node, dict):
        raise InputError(f"{key} goes past a value, which has no field {name!r}", "Shorten the key.", source)
    elif name == KIND and node.get(KIND) != value and "saturation" in node:
        node.clear()  # Each kind of colour change has fields of its own.
    if not rest:
        node[slot] = value
        return
    if isinstance(node, dict) and node.get(slot) is None:
        node[slot] = {}
    _put(node[slot], rest, value, key, source)


def _check_keys(node: Any, expected: inspect.Type, prefix: str, source: str) -> None:
    options = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
    for option in options:
        if isinstance(option, inspect.VarTupleType) and isinstance(node, list):
            for index, item in enumerate(node):
                _check_keys(item, option.item_type, f"{prefix}{index}.", source)
        if isinstance(option, inspect.StructType) and isinstance(node, dict) and option.tag in (None, node.get(KIND)):
            fields = {field.encode_name: field.type for field in option.fields}
            for name, value in node.items():
                if name in fields:
                    _check_keys(value, fields[name], f"{prefix}{name}.", source)
                elif name != option.tag_field:
                    known = dict.fromkeys([*fields, *(() if prefix else Stage.__struct_fields__)])
                    raise InputError(f"a recipe has no field {prefix}{name}", suggest(str(name), known), source)
