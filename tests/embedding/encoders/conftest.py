import pytest


@pytest.fixture
def coordinates(rng):
    return 40 * rng.standard_normal((12, 3))
