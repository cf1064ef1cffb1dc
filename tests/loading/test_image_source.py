import numpy as np
import pytest
import torch
from PIL import Image

from foveal import InputError, Instances, Preparation
from foveal.core.classes import ANY_OBJECT
from foveal.engine.ranks import Ranks
from foveal.labels.dataset import Split
from foveal.loading.augment.settings import Augment
from foveal.loading.image_source import Decoded, ImageSource
from foveal.loading.loader import BatchDataset
from foveal.training.recipe import Recipe, Stage
from foveal.training.recipes import built_in
from foveal.training.sampling import BatchSampler

SIZE = (64, 96)
BOX = (150, 90, 410, 300)


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    """Images of odd sizes, several times the input's, each with a white box on dark noise."""
    folder, random, sizes = tmp_path_factory.mktemp("stills"), np.random.default_rng(0), [(403, 611), (333, 450)] * 3
    files = [folder / f"{index}.jpg" for index in range(len(sizes))]
    for file, size in zip(files, sizes, strict=True):
        pixels = random.integers(40, size=(*size, 3), dtype=np.uint8)
        pixels[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 255
        Image.fromarray(pixels).save(file)
    return Split.from_instances(ANY_OBJECT, files, sizes, [Instances([BOX], [0])] * len(files))


def batches(stills, augment, steps=4, views=None):
    dataset = BatchDataset({"train": stills}, Preparation(size=SIZE))
    stage = Stage(name="all", augment=augment, views=views)
    sampler = BatchSampler(Recipe(name="any", batch=3, stages=(stage,)), 0, {"train": 6}, SIZE, Ranks())
    return [dataset[request] for request in sampler.shards(stage, range(steps))]


@pytest.mark.parametrize("recipe", ["yolox", "dfine"])
def test_samples_do_not_depend_on_what_is_kept(split, recipe):
    augment, little = built_in(recipe, "s").stages[0].augment, Decoded(room=100_000)
    runs = [batches(ImageSource(split, kept=kept), augment) for kept in (Decoded(room=0), little, Decoded())]
    for first, *others in zip(*runs, strict=True):
        for other in others:
            assert torch.equal(first.pixels, other.pixels)
            assert [own.boxes.tolist() for own in first.objects] == [own.boxes.tolist() for own in other.objects]
    assert 0 < sum(frame.nbytes for frame in little.frames.values()) <= 100_000


def test_an_image_is_decoded_once_and_kept_small(split, monkeypatch):
    read, image, stills = [], Split.image, ImageSource(split)
    monkeypatch.setattr(Split, "image", lambda self, index: read.append(index) or image(self, index))
    batches(stills, Augment())
    assert sorted(read) == list(range(6))
    assert all(len(frame) < 2 * SIZE[0] for frame in stills.kept.frames.values())


def test_fixed_views_keep_nothing(split):
    batches(stills := ImageSource(split), Augment(), views=2)
    assert stills.kept.used == 0


def test_boxes_stay_on_objects_of_halved_images(split):
    for loaded in batches(ImageSource(split), Augment(flip=0.5)):
        for pixels, objects in zip(loaded.pixels.numpy(), loaded.objects, strict=True):
            rows, columns = np.nonzero(pixels[..., 0] > 137)
            lit = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            assert objects.boxes[0] == pytest.approx(lit, abs=0.75)


@pytest.mark.parametrize(("orientation", "halvings"), [(1, 2), (6, 3), (3, 4)])
def test_a_large_jpeg_is_never_decoded_whole(orientation, halvings, tmp_path, monkeypatch):
    blotches = np.random.default_rng(0).integers(256, size=(3, 4, 3), dtype=np.uint8)
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(blotches).resize((640, 480)).save(file := tmp_path / "photo.jpg", exif=exif, quality=95)
    size = (640, 480) if orientation == 6 else (480, 640)
    split, relabelled = (Split.from_instances(ANY_OBJECT, [file], [own], [Instances.empty()]) for own in (size, (8, 8)))
    with pytest.raises(InputError, match="its labels are for 8 x 8"):
        ImageSource(relabelled).frames(0, halvings)
    expected = np.asarray(Image.fromarray(split.image(0)).reduce(1 << halvings), int)
    monkeypatch.delattr(Split, "image")
    assert np.abs(ImageSource(split).frames(0, halvings)[0][..., :3] - expected).mean() < 2
