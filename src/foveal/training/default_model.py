"""Which `quick` model a run starts from when none is named: the strongest that the data and the limits allow."""

from collections.abc import Callable
from dataclasses import dataclass

from foveal.core.messages import counted, note, warn
from foveal.labels.dataset import Split
from foveal.loading.subsets import balanced_order
from foveal.models.catalogue import family_of
from foveal.models.download import DownloadError
from foveal.models.owlvit.encoders import CANVAS
from foveal.training.cache_planner import CACHING_SHARE, affordable_views
from foveal.training.options import NONE, Request
from foveal.training.overrides import Overrides
from foveal.training.recipe import Recipe
from foveal.training.starting_point import StartingPoint, TooSlow
from foveal.training.statistics import DataStatistics

LIGHT, _DINOV2, _OWLVIT = "quick-resnet18", "quick-dinov2-small", "quick-owlvit"
_COSTS = {_DINOV2: 3.3, _OWLVIT: 3.0}
"""Their arithmetic for a pixel, in ResNet-18's. It spares the download of a model that cannot be afforded."""
_DINOV2_OBJECT_PIXELS = 24
"""A patch and a half."""
_LEAST_SIZE, _FEWEST_VIEWS, _FEWEST_EPOCHS = 224, 32, 10
"""With less of any, OWL-ViT has too little to go on."""
_FEWEST_SECONDS = 45
"""Of a shorter run, trying it and writing its files would take too much."""
_TRIAL_IMAGES, _TRIAL_SHARE = (4, 8), 0.03
_LEAST_RECALL = 0.3
"""Tuning seldom lifts its AP above the recall that its boxes start with. Below this, a light model gets further."""
_CROWDED_OBJECTS, _LEAST_CROWDED_RECALL = 10, 0.65
"""With so many objects to an image, a light model has more to learn from, and OWL-ViT's patches less room."""
_TOO_SLOW = "OWL-ViT cannot keep to --latency"


@dataclass(frozen=True)
class DefaultModel:
    request: Request
    overrides: Overrides
    train: Split
    data: DataStatistics
    build: Callable[[str], StartingPoint]

    def choose(self) -> StartingPoint:
        if self.overrides.base == family_of(_OWLVIT).rules.recipe:
            return self.build(_OWLVIT)
        light = self.build(LIGHT)
        if self.request.weights == NONE:
            return light
        try:
            return self._strongest(light, light.plan(self.overrides, self.request.latency))
        except DownloadError as error:
            warn(f"{LIGHT} is trained instead of a stronger model, as {error.cause}.")
            return light

    def _strongest(self, light: StartingPoint, recipe: Recipe) -> StartingPoint:
        if not (verdict := self._against_owlvit(light, recipe)):
            try:
                is_fit, verdict = self._trial(strong := self.build(_OWLVIT))
                if is_fit:
                    note(f"Start: {_OWLVIT}, as {verdict}.")
                    return strong
            except TooSlow:
                verdict = _TOO_SLOW
        if self._affords_dinov2(light, recipe):
            model = self.build(_DINOV2)
            note(f"Start: {_DINOV2}, as {verdict}, and there is time for a stronger backbone than ResNet-18.")
            return model
        note(f"Start: {LIGHT}, as {verdict}.")
        if verdict == _TOO_SLOW and not self.request.unlabelled:
            note("A strong model can teach this one from images that have no labels: pass --unlabelled IMAGES.")
        return light

    def _against_owlvit(self, light: StartingPoint, recipe: Recipe) -> str | None:
        """What rules it out before it is fetched."""
        given, size = self.overrides.values, self.overrides.values.get("size")
        if self.overrides.base or self.overrides.model or "stages" in given or any(s.sizes for s in recipe.stages):
            return "the recipe or the settings given are for a light model"
        if light.facts.is_fine:
            return "the objects are too small for OWL-ViT's patches"
        if (size or self.data.usual_long_side) < _LEAST_SIZE or (size or 0) > CANVAS:
            return f"OWL-ViT is for inputs of {_LEAST_SIZE} to {CANVAS} px"
        if light.facts.tracks and not recipe.seconds:
            return "OWL-ViT is slow on video, and is taken only where a --time pays for every frame"
        if recipe.epochs and recipe.epochs < _FEWEST_EPOCHS:
            return f"OWL-ViT would gain little from {counted(recipe.epochs, 'epoch')}"
        if self.request.latency and _COSTS[_OWLVIT] * light.latency(_LEAST_SIZE) > self.request.latency:
            return _TOO_SLOW
        if recipe.seconds and (speed := light.speed(self.overrides)):
            speed, fewest = speed.at(size or 320), _FEWEST_VIEWS
            if light.facts.tracks:  # A tracker learns from every frame, and its detector runs whole and in fp32.
                speed = speed._replace(backbone=speed.detector, int8_gain=None)
                fewest = max(fewest, 2 * self.data.images)
            views = affordable_views(CACHING_SHARE * recipe.seconds, _COSTS[_OWLVIT] * speed.backbone, speed.int8_gain)
            if recipe.seconds < _FEWEST_SECONDS or views < fewest:
                return "the time is too short for OWL-ViT"
        return None

    def _trial(self, model: StartingPoint) -> tuple[bool, str]:
        """Whether its own boxes fit the objects of a few training images, and that finding in words."""
        recipe, (fewest, most) = model.plan(self.overrides, self.request.latency), _TRIAL_IMAGES
        assert recipe.size is not None
        count = _TRIAL_SHARE * recipe.seconds / model.probe.latency(recipe.size) if recipe.seconds else most
        images = balanced_order(self.train)[: int(min(most, max(fewest, count)))].tolist()
        recall = model.probe.box_recall(self.train, images, recipe.size)
        trial = f"a trial on {counted(len(images), 'training image')} gave OWL-ViT's own boxes an average recall"
        is_crowded = len(self.data.classes) >= _CROWDED_OBJECTS * self.data.images
        least, scenes = (_LEAST_CROWDED_RECALL, " in crowded images") if is_crowded else (_LEAST_RECALL, "")
        return recall >= least, f"{trial} of {recall:.2f} (it needs {least:.2f}{scenes})"

    def _affords_dinov2(self, light: StartingPoint, recipe: Recipe) -> bool:
        """It knows more than ResNet-18 but is slower and coarser: it suits large objects in stills, with two views."""
        speed = light.speed(self.overrides)
        if not speed or self.request.latency or light.facts.tracks:
            return False
        if self.data.finest_class * speed.long_side < _DINOV2_OBJECT_PIXELS:
            return False
        views = affordable_views(CACHING_SHARE * (recipe.seconds or 0), _COSTS[_DINOV2] * speed.backbone)
        return views >= 2 * self.data.images
