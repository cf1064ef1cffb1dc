"""What a recipe file, `--set` and the other options change in a recipe. They are read once, and always win."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from foveal.core.errors import InputError
from foveal.core.settings import flatten
from foveal.training.config import RunConfig, read_config, read_settings
from foveal.training.editing import edit
from foveal.training.options import NONE, Request
from foveal.training.recipe import Recipe
from foveal.training.recipes import RECIPES, built_in

_MODEL, _TRACKER = "model.", "tracker."


@dataclass(frozen=True)
class Overrides:
    base: str | None
    """The built-in recipe that they name."""
    edits: Mapping[str, Mapping[str, Any]]
    """Dotted keys and their values, by where they were given and in the order in which they apply."""
    model: Mapping[str, Any]
    """The family's own settings."""
    tracker: Mapping[str, Any]
    earlier: RunConfig | None = None
    """The run whose `config.yaml` was given as the recipe."""

    @classmethod
    def read(cls, request: Request) -> "Overrides":
        base, earlier, edits, changes = request.recipe, None, {}, request.set or {}
        if "name" in changes:
            raise InputError("--set name would only relabel the recipe", "Choose one with --recipe.")
        if base is not None and Path(base).is_file() and base not in RECIPES:
            if "recipe" in (tree := read_settings(Path(base))):
                earlier = read_config(Path(base))
                tree = earlier.plain()["recipe"]
                if not _keeps_pools(request, earlier.request):
                    tree["stages"] = [stage | {"pool": None} for stage in tree["stages"]]
            edits[base] = dict(flatten(tree))
            base = tree["name"] if tree.get("name") in tuple(RECIPES) else None
        elif base is not None:
            built_in(base, "")
        flags: dict[str, Any] = {name: value for name in ("size", "batch") if (value := getattr(request, name))}
        if request.epochs or request.time:
            flags |= {"epochs": request.epochs, "seconds": request.time}
        edits["--set"] = flags | {
            key: value for key, value in changes.items() if not key.startswith((_MODEL, _TRACKER))
        }
        if earlier and earlier.architecture.tracker:
            changes = {f"{_TRACKER}size": earlier.architecture.tracker.size} | changes
        if earlier and not names_model(request):
            changes = (earlier.request.set or {}) | changes
        return cls(base, edits, _under(_MODEL, changes), _under(_TRACKER, changes), earlier)

    @property
    def values(self) -> dict[str, Any]:
        return {key: value for changes in self.edits.values() for key, value in changes.items()}

    def applied_to(self, recipe: Recipe) -> Recipe:
        for source, changes in self.edits.items():
            recipe = edit(recipe, changes, source)
        return recipe

    def gives(self, recipe: Recipe, key: str) -> bool:
        """Whether the user has set this field of the recipe, under any spelling. Stages go by their index."""
        spellings = [path := key.split(".")]
        if path[0] == "stages":
            spellings += [["stages", recipe.stages[int(path[1])].name, *path[2:]], path[2:]]
        return any(part in self.values for spelling in spellings for part in accumulate(spelling, "{}.{}".format))

    def filled(self, recipe: Recipe, choices: Mapping[str, Any]) -> Recipe:
        """The recipe with those of the planner's choices that the user has left to it."""
        return edit(
            recipe, {key: value for key, value in choices.items() if not self.gives(recipe, key)}, "the planner"
        )


def _keeps_pools(request: Request, earlier: Request) -> bool:
    """They were fitted to that run's data and time, and would leave images out of any other."""
    is_as_long = not request.epochs and request.time in (None, earlier.time)
    return is_as_long and request.data == earlier.data and not any(key.endswith("views") for key in request.set or ())


def names_model(request: Request) -> bool:
    return bool(request.model) or request.weights not in (None, NONE)


def _under(prefix: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(prefix): value for key, value in changes.items() if key.startswith(prefix)}
