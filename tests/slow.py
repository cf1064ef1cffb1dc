"""`make test` leaves out some costly cases, to end within 20 minutes. `make test-slow` runs them."""

import pytest


def slow_except(cases, *quick):
    """Parameters for `parametrize`."""
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]
