"""All of a report's pictures. Each image is read once, and only one is held at a time."""

from dataclasses import dataclass, field

from foveal.core.errors import InputError
from foveal.reporting.analysis import Analysis
from foveal.reporting.gallery import Plate, file_name, plate, worst_images
from foveal.reporting.mistakes import MOST_PICTURED, close_up
from foveal.reporting.pictures import Picture


@dataclass
class Illustrations:
    plates: list[Plate] = field(default_factory=list)
    close_ups: dict[int, Picture] = field(default_factory=dict)
    """By the suspect's place in the list."""
    unreadable: list[str] = field(default_factory=list)


def illustrate(analysis: Analysis) -> Illustrations:
    made, worst, suspects = Illustrations(), worst_images(analysis), analysis.suspects[:MOST_PICTURED]
    for index in dict.fromkeys([*worst, *(suspect.image for suspect in suspects)]):
        try:
            image = analysis.split.image(index)
        except InputError:
            made.unreadable.append(file_name(analysis, index))
            continue
        if index in worst:
            made.plates.append(plate(analysis, index, worst[index], image))
        for place, suspect in enumerate(suspects):
            if suspect.image == index:
                made.close_ups[place] = close_up(analysis, suspect, image)
    return made
