import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedaudit.embedding.resampling import resampled, resampled_length

TRS = st.sampled_from([0.46, 0.72, 0.735, 0.8, 1.5, 1.96, 2.0, 2.5, 3.0])


def waves(times):
    """Slow enough for every TR above, on a scanner's baseline."""
    return 10_000 + np.sin(2 * np.pi * np.outer(times, [0.01, 0.04, 0.08]) + 1)


@settings(max_examples=25)
@given(tr=TRS, new_tr=TRS, seconds=st.integers(200, 500))
def test_slow_waves_come_out_as_if_recorded_at_the_new_tr(tr, new_tr, seconds):
    times = np.arange(0, seconds, tr)
    found = resampled(waves(times), float(np.float32(tr)), new_tr)
    new_times = new_tr * np.arange(len(found))
    assert len(found) == resampled_length(len(times), tr, new_tr)
    assert new_times[-1] - 1e-9 <= times[-1] < new_times[-1] + new_tr - 1e-9
    # The filter reaches ten frames of the slower TR past either end.
    margin = 10 * max(tr, new_tr)
    inside = (new_times > margin) & (new_times < times[-1] - margin)
    np.testing.assert_allclose(found[inside], waves(new_times)[inside], atol=0.005, rtol=0)


def test_a_wave_that_the_new_tr_cannot_hold_is_removed_and_not_aliased():
    fast = np.sin(2 * np.pi * 0.45 * 0.5 * np.arange(800))[:, None]
    assert fast[::4].std() > 0.7
    assert resampled(fast, 0.5, 2)[10:-10].std() < 0.01


@pytest.mark.parametrize("new_tr", [0.735, 2.0, 3.0])
def test_a_flat_region_stays_exactly_flat(rng, new_tr):
    series = np.column_stack([rng.normal(size=50), np.full(50, 0.1)])
    assert len(set(resampled(series, 2, new_tr)[:, 1])) == 1
