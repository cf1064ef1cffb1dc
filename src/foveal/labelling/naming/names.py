"""The classes of `--classes`, and the words that the detector is given for them."""

from collections.abc import Sequence

from foveal.core.errors import InputError
from foveal.core.messages import printable
from foveal.labels.intake.draft import clean_name
from foveal.models.owlvit.published import as_words

_EXAMPLE = "Give each as a word of its own, such as: --classes car 'license plate' RBC='red blood cell'"


def parse_classes(given: Sequence[str] | str) -> dict[str, str]:
    """The phrase for each name, from `NAME` or `NAME=PHRASE`. Commas part them as well as blanks do."""
    items = [given] if isinstance(given, str) else given
    if not isinstance(items, Sequence) or not all(isinstance(item, str) for item in items):
        raise InputError(f"classes cannot be {given!r}", "Give a list of names, such as ['car', 'license plate'].")
    phrases: dict[str, str] = {}
    for item in filter(str.strip, ",".join(items).split(",")):
        name, _, described = (clean_name(part) for part in item.partition("="))
        phrase = as_words(described or name)
        if not name or printable(item) != item:
            raise InputError(f"{item!r} is not a class's name", _EXAMPLE)
        if phrase == "object" != (described or name).lower():
            raise InputError(f"{item!r} does not say what to look for", f"Describe it, as in {name}='red car'.")
        if twin := next((other for other, words in phrases.items() if name == other or phrase == words), None):
            raise InputError(f"the classes {twin!r} and {item.strip()!r} are the same", "Give each class once.")
        phrases[name] = phrase
    if not phrases:
        raise InputError("--classes names no class", _EXAMPLE)
    return phrases
