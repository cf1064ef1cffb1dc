import numpy as np
import pytest

from foveal.core.preprocessing import Preparation
from foveal.core.seeds import Stream
from foveal.labels.reading import read_dataset
from foveal.loading.augment.settings import Augment
from foveal.loading.augment.spatial import Affine
from foveal.loading.clips import Clip, Timeline
from foveal.loading.image_source import ImageSource
from foveal.loading.loader import BatchDataset
from foveal.loading.sampling import BatchRequest, SampleKey
from tests.clips import SIDE, scene
from tests.scenes import write_clips


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    write_clips(folder := tmp_path_factory.mktemp("clips"), {"train": 3}, size=32, frames=20)
    return Timeline(read_dataset(folder).splits["train"])


@pytest.mark.parametrize(("length", "strides"), [(5, {1, 2, 3, 4}), (10, {1, 2}), (30, {1})])
def test_a_clip_stays_in_its_video_and_its_stride_shrinks_to_fit(videos, length, strides):
    random, found = np.random.default_rng(0), set()
    for image in range(60):
        first, times = videos.draw(image, Clip(length=length), random)
        assert len(times) == min(length, 20)
        assert {(first + time) // 20 for time in times} == {image // 20}
        found |= set(np.diff(times))
    assert found == strides


def test_a_pool_keeps_clips_to_a_few_frames(videos):
    random = np.random.default_rng(0)
    clips = [videos.draw(image, Clip(length=3, stride=1, pool=12), random) for image in range(60)]
    assert {first + time for first, times in clips for time in times} == {*range(7, 13), *range(27, 33)}


@pytest.mark.parametrize("seed", range(5))
def test_boxes_and_identities_follow_a_stills_objects_as_the_camera_closes_in(seed, tmp_path):
    from PIL import Image

    import foveal
    from foveal.core.classes import ClassMap
    from foveal.labels.dataset import Split

    Image.fromarray(scene(20)).save(tmp_path / "a.png")
    objects = foveal.Instances([[40, 10, 40 + SIDE, 10 + SIDE], [64, 60, 64 + SIDE, 60 + SIDE]], [0, 1])
    split = Split.from_instances(ClassMap.numbered("ab"), [tmp_path / "a.png"], [(96, 128)], [objects])
    key = SampleKey(0, Stream.SAMPLE, (0, 0), Augment(affine=Affine(scale=(0.8, 1.0)), fill=0), times=(0, 4, 8))
    request = BatchRequest(seed, (key,), (96, 128), Clip())
    frames, found = BatchDataset({"train": ImageSource(split)}, Preparation(size=(96, 128))).sample(request, key)
    assert np.abs(found[0].boxes - found[2].boxes).max() > 1
    for frame, own in zip(frames, found, strict=True):
        assert own.track_ids.tolist() == found[0].track_ids.tolist() != own.track_ids.tolist()[::-1]
        for channel, box in enumerate(own.boxes):
            places = np.argwhere(frame[..., channel] > 128)[:, ::-1]
            np.testing.assert_allclose(box, [*places.min(axis=0), *places.max(axis=0) + 1], atol=1.1)
