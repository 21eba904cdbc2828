"""PERMANOVA beyond one term."""

import numpy as np
import pytest
from patsy import dmatrix
from scipy import stats
from statsmodels.api import OLS

from tests.consortium import consortium, embeddings, one, people, table

MODELS = [("site", "age+sex+diagnosis"), ("diagnosis", "site")]


def audit(out, frame, x, **settings):
    return consortium(out, frame, x, analyses=["permanova"], harmonizers={}, **settings).run()


def confounded(rng):
    frame = people(rng, (40, 47, 53, 61, 33, 36))
    frame["age"] += 4 * frame.site.str[1].astype(int)
    frame.loc[frame.site == "S0", "diagnosis"] = "control"
    frame.loc[(frame.site == "S3") & (frame.index % 4 == 0), "diagnosis"] = "patient"
    return frame


def test_f_and_r2_equal_nested_least_squares(tmp_path, rng):
    frame = confounded(rng)
    x = embeddings(rng, frame)
    results = audit(tmp_path, frame, x)
    for term, others in MODELS:
        without, full = (
            [OLS(y, dmatrix(formula, frame)).fit() for y in x.T] for formula in (others, f"{others}+{term}")
        )
        added, left = sum(a.ssr - b.ssr for a, b in zip(without, full, strict=True)), sum(fit.ssr for fit in full)
        row = one(results, "permanova", term=term, adjusted_for=others)
        assert row.df == without[0].df_resid - full[0].df_resid
        assert row.pseudo_f == pytest.approx(added / row.df / (left / full[0].df_resid), rel=1e-9)
        assert row.r2 == pytest.approx(added / (len(x) * x.var(axis=0).sum()), rel=1e-9)


@pytest.mark.parametrize("width", [30, 2100])
def test_p_values_are_close_to_freedman_and_lanes(tmp_path, rng, width):
    frame = confounded(rng)
    x = embeddings(rng, frame, width, site=0.03, diagnosis=0.03, spread=0)
    results = audit(tmp_path, frame, x)
    for term, others in MODELS:
        small, large = (
            np.asarray(d) @ np.linalg.pinv(d) for d in (dmatrix(others, frame), dmatrix(f"{others}+{term}", frame))
        )
        residuals = x - small @ x
        gram, outside = residuals @ residuals.T, np.eye(len(x)) - large
        shuffled = (
            gram[np.ix_(order, order)] for order in [np.arange(len(x)), *(rng.permutation(len(x)) for _ in range(2999))]
        )
        f = np.array([np.vdot(large - small, own) / np.vdot(outside, own) for own in shuffled])
        assert (true := np.mean(f >= f[0])) > 0.005
        assert one(results, "permanova", term=term, adjusted_for=others).p_value == pytest.approx(true, abs=0.03)


def test_with_few_nodes_adjusting_could_give_site_means_and_needs_allow_full_width(tmp_path, rng):
    frame = people(rng)
    x = embeddings(rng, frame)
    assert set(table(audit(tmp_path / "a", frame, x), "permanova", term="site").adjusted_for) == {"none"}
    assert one(
        audit(tmp_path / "b", frame, x, policy={"allow_full_width": True}),
        "permanova",
        adjusted_for="age+sex+diagnosis",
    )


@pytest.mark.parametrize("factor", [1, 1.2])
def test_dispersion_is_an_anova_of_distances_from_site_means(tmp_path, rng, factor):
    frame = people(rng, (12, 47, 53, 120))
    x = rng.normal(size=(len(frame), 300)) * np.where(frame.site == "S1", factor, 1)[:, None]
    sites = [x[frame.site == site] for site in frame.site.unique()]
    distances = [np.linalg.norm(own - own.mean(axis=0), axis=1) * np.sqrt(len(own) / (len(own) - 1)) for own in sites]
    row = one(audit(tmp_path, frame, x), "dispersion", rows="all")
    assert (row.f, row.p_value) == pytest.approx(tuple(stats.f_oneway(*distances)), rel=1e-6)
    assert (row.p_value < 0.01) == (factor > 1)
