import numpy as np
import pytest

from fedaudit.protocol.affine import Affine


@pytest.mark.parametrize("shape", [(7, 5), (25, 100_000), (3, 1_100_000)], ids=["at once", "in pieces", "row by row"])
def test_a_map_is_the_same_at_any_width(rng, shape):
    people, width = shape
    x = rng.normal(size=shape)
    z = rng.normal(size=(people, 2))
    scale, offset = rng.normal(size=(2, width))
    slopes, u, v = rng.normal(size=(3, 2, width))
    scaled = x * scale
    expected = scaled + scaled @ u.T @ v + z @ slopes + offset
    given = x.copy()
    np.testing.assert_allclose(
        Affine(scale=scale, update=(u.T, v), slopes=slopes, offset=offset)(x, z), expected, atol=1e-8
    )
    assert np.array_equal(x, given)
