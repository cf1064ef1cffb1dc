import pytest

import foveal
from foveal.core.classes import ClassMap
from foveal.inference.evaluation import warn_if_crowded
from foveal.labels.dataset import Split


@pytest.mark.parametrize(("objects", "limit", "warnings"), [(300, 300, 0), (301, 300, 1), (301, None, 0)])
def test_warns_of_more_objects_than_can_be_reported(capsys, objects, limit, warnings):
    labelled = foveal.Instances([[0, 0, 100, 100]] * objects, [0] * objects)
    warn_if_crowded(Split.from_instances(ClassMap.numbered("a"), ["a.jpg"], [(480, 640)], [labelled]), limit)
    assert capsys.readouterr().err.count("too few for 1 image") == warnings
