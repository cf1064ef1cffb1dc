import numpy as np
import pytest

from foveal import Instances
from foveal.core.classes import ClassMap
from foveal.core.instances import Frame
from foveal.geometry.masks import Polygons, mask_array

SQUARE = Polygons((np.array([[20.0, 20], [40, 20], [40, 40], [20, 40]]),))


@pytest.fixture
def found():
    return Instances(
        [[0, 0, 10, 10], [20, 20, 40, 40], [5, 5, 9, 9]],
        [0, 1, 0],
        scores=[0.9, 0.5, 0.2],
        masks=mask_array([None, SQUARE, None]),
        embeddings=np.eye(3),
        class_map=ClassMap.numbered(["cat", "[bold]dog\n"]),
    )


@pytest.mark.parametrize("which", [1, slice(1, 2), [1], np.array([False, True, False]), np.int64(1)])
def test_all_fields_are_indexed_together(found, which):
    one = found[which]
    assert (one.boxes.tolist(), one.classes.tolist(), one.scores.tolist()) == ([[20, 20, 40, 40]], [1], [0.5])
    assert one.masks[0] is SQUARE
    assert one.embeddings.tolist() == [[0, 1, 0]]


def test_filters_by_name_and_iterates(found):
    assert found[found.names == "cat"].summary() == "2 cat"
    assert found[found.scores > 1].summary() == "no objects"
    assert [len(one) for one in found] == [1, 1, 1]


def test_a_field_of_another_length_is_named():
    with pytest.raises(ValueError, match=r"scores has shape \(1,\), but 2 objects need \(2,\)"):
        Instances(np.zeros((2, 4)), [0, 0], scores=[1])


def test_concatenates_past_empty_parts_but_not_past_missing_fields(found):
    assert Instances.concatenate([found, Instances.empty(), found[0]]).classes.tolist() == [0, 1, 0, 0]
    assert len(Instances.concatenate([])) == 0
    with pytest.raises(ValueError, match="only some of the parts have scores"):
        Instances.concatenate([found, found.replace(scores=None)])


def test_draws_on_a_copy_of_its_own_image(found):
    image = np.zeros((64, 64, 3), np.uint8)
    framed = found.replace(frame=Frame(64, 64, image))
    drawn = framed.draw()
    assert not image.any()
    assert drawn[39, 30].tolist() == [86, 180, 233]
    assert drawn[33, 30].tolist() == [34, 72, 93]
    assert not drawn[56:].any()
    assert framed._repr_jpeg_().startswith(b"\xff\xd8")
