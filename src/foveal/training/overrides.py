"""What a recipe file, `--set` and the other options change in a recipe."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from foveal.core.card import BOXES_ONLY
from foveal.core.errors import InputError
from foveal.models.opening import is_hub_model, tile_of
from foveal.training.config import RunConfig, read_config, read_settings
from foveal.training.editing import edit, flatten
from foveal.training.options import NONE, Request
from foveal.training.recipe import Recipe
from foveal.training.recipes import RECIPES, built_in

_MODEL_KEY, _TRACKER_KEY = "model.", "tracker."


class Overrides(NamedTuple):
    """What the recipe file and the options say, in the order that they are applied."""

    base: str | None
    edits: list[tuple[dict[str, Any], str]]
    model_options: dict[str, Any]
    tracker_options: dict[str, Any]

    def applied_to(self, recipe: Recipe) -> Recipe:
        for changes, source in self.edits:
            recipe = edit(recipe, changes, source)
        return recipe

    @property
    def adds_augmentation(self) -> bool:
        """Whether any change is one that plain views, of which a short run has no others, would hide."""
        pattern = re.compile(r"(^|\.)augment\.(?!(flip|min_box|fill)$)")
        switched_on = (key for changes, _ in self.edits for key, value in changes.items() if value or value == {})
        return any(map(pattern.search, switched_on))

    def names_stage(self, name: str) -> bool:
        return any(key.startswith(f"stages.{name}.") for changes, _ in self.edits for key in changes)

    def sets(self, *keys: str) -> bool:
        return any(key in changes for changes, _ in self.edits for key in keys)


def read_overrides(request: Request) -> tuple[Request, Overrides]:
    """A recipe file changes the fields that it names. A run's `config.yaml` also supplies its model, tile and seed."""
    base, inherited = request.recipe, {}
    edits: list[tuple[dict[str, Any], str]] = []
    if request.recipe is not None and request.recipe not in RECIPES:
        path = Path(request.recipe)
        if not path.is_file():
            built_in(request.recipe, "")
        tree = read_settings(path)
        if "recipe" in tree:
            earlier = read_config(path)
            tree = earlier.plain()["recipe"]
            request = replace(request, seed=earlier.seed if request.seed is None else request.seed)
            request = replace(request, tile=earlier.request.tile if request.tile is None else request.tile)
            if not request.model and request.weights in (None, NONE):
                request = _with_model_of(earlier, request)
                inherited = earlier.request.set or {}
            if earlier.architecture.tracker:
                inherited = inherited | {f"{_TRACKER_KEY}size": earlier.architecture.tracker.size}
                request = replace(request, task=request.task or "track")
        base = tree.get("name") if tree.get("name") in tuple(RECIPES) else None
        edits.append((dict(flatten(tree)), str(path)))
    if base == BOXES_ONLY and not (request.model or request.weights):
        request = replace(request, model=BOXES_ONLY)
    if request.tile is None and request.task != "track" and request.weights and (tile := tile_of(request.weights)):
        request = replace(request, tile=tile)
    flags: dict[str, Any] = {name: value for name in ("size", "batch") if (value := getattr(request, name))}
    if request.epochs or request.time:
        flags |= {"epochs": request.epochs, "seconds": request.time}
    changes = request.set or {}
    if "name" in changes:
        raise InputError("--set name would only relabel the recipe", "Choose one with --recipe.")
    own = {key: value for key, value in changes.items() if not key.startswith((_MODEL_KEY, _TRACKER_KEY))}
    options = (_under(prefix, inherited | changes) for prefix in (_MODEL_KEY, _TRACKER_KEY))
    return request, Overrides(base, [*edits, (flags | own, "--set")], *options)


def _with_model_of(earlier: RunConfig, request: Request) -> Request:
    asked, built = earlier.request, earlier.architecture
    request = replace(request, task=request.task or asked.task)
    weights = request.weights or asked.weights
    if weights not in (None, NONE) or is_hub_model(asked.model):
        return replace(request, model=asked.model, weights=weights)
    return replace(request, model=built.name, backbone=request.backbone or built.backbone, weights=weights)


def _under(prefix: str, changes: dict[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(prefix): value for key, value in changes.items() if key.startswith(prefix)}
