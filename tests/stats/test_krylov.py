"""Lanczos with few digits on the wire, on spectra that make that hard."""

import numpy as np
import pytest

from fedaudit.protocol.selection import ALL_ROWS, TRAINING_ROWS
from fedaudit.protocol.views import Recipe
from fedaudit.protocol.wire import Malformed, decode, encode
from fedaudit.stats.moments import Linear, centred
from fedaudit.stats.pca import pca
from fedaudit.stats.permutation import spectrum
from tests.consortium import consortium, people
from tests.oracles import training

WIDTH = 2100


def factors(rng, n, sizes):
    return rng.normal(size=(n, len(sizes))) * sizes @ rng.normal(size=(len(sizes), WIDTH))


def eigenvalues(rows):
    """Those of the scatter matrix, after one scale has brought the columns' mean variance to 1."""
    values = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False) ** 2
    return values * rows.size / values.sum()


@pytest.mark.parametrize("kind", ["steep", "low rank", "large columns", "flat"])
def test_components_keep_seven_digits(tmp_path, rng, kind):
    frame = people(rng)
    n = len(frame)
    x = {
        "steep": factors(rng, n, 0.7 ** np.arange(60)),
        "low rank": factors(rng, n, np.ones(10)),
        "large columns": rng.normal(size=(n, WIDTH)) * np.where(np.arange(WIDTH) < 3, 1e4, 1),
        "flat": rng.normal(size=(n, WIDTH)),
    }[kind]
    group = consortium(tmp_path, frame, x, analyses=["projections"], harmonizers={}, standardize=False)
    components = group.compute(lambda federation: pca(federation, federation.view("x"), TRAINING_ROWS))
    expected = eigenvalues(x[training(frame)])[: 10 if kind == "low rank" else 20]
    np.testing.assert_allclose(components.scatter, expected, rtol=1e-7)


@pytest.mark.parametrize(("sizes", "width"), [((14, 14, 14), 30_000), ((50, 50, 50), WIDTH)])
def test_a_flat_spectrum_keeps_the_excess_that_p_values_rest_on(tmp_path, rng, sizes, width):
    frame = people(rng, sizes)
    x = rng.normal(size=(len(frame), width))
    group = consortium(tmp_path, frame, x, analyses=["permanova"], harmonizers={})

    async def measured(federation):
        return await spectrum(federation, await centred(federation, federation.view("x"), ALL_ROWS))

    values = eigenvalues(x)
    least = values.sum() ** 2 / (len(x) - 1)
    assert group.compute(measured).squares - least == pytest.approx(values @ values - least, rel=0.05)


@pytest.mark.parametrize("kind", [np.int8, np.int16, np.float32, np.float64])
def test_directions_travel_in_their_own_type_and_name_the_same_view(rng, kind):
    step = Linear(most=2, weights=(50 * rng.uniform(-1, 1, (1000, 2))).astype(kind))
    data = encode(step)
    arrived = decode(Linear, data)
    assert step.weights.nbytes == 2000 * np.dtype(kind).itemsize < len(data) < step.weights.nbytes + 100
    assert (arrived.weights == step.weights).all()
    assert Recipe.of("x", 1000).then(arrived) == Recipe.of("x", 1000).then(step)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e35])
def test_short_floats_are_held_to_the_same_range(value):
    data = encode(Linear.model_construct(most=1, weights=np.full((3, 1), value, np.float32)))
    with pytest.raises(Malformed):
        decode(Linear, data)
