import numpy as np

from foveal.models.motip.trajectories import Observations
from foveal.tracking.training.simulation import in_view


def test_an_object_hides_only_behind_a_nearer_one_of_its_own_frame():
    """The near box covers 0.8 of the far one, and the far one 0.8 of it."""
    far, near = [0, 0, 10, 10], [0, 2, 10, 12]
    seen = Observations(
        np.array([0, 0, 1]), np.array([7, 8, 7]), np.array([far, near, far], np.float32), np.zeros(3, int)
    )
    assert in_view(seen, 0.75).identities.tolist() == [8, 7]
    assert in_view(seen, 0.85).identities.tolist() == [7, 8, 7]
