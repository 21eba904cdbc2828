"""``blend`` against a pooled computation from the rows, and what its weights are for."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import sqrtm
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_predict

from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.errors import InputError
from fedaudit.harmonizers.blending import Running, Target, normalized, shrunken_slopes, weights
from fedaudit.harmonizers.registry import check_harmonizers
from fedaudit.harmonizers.study import harmonized
from fedaudit.protocol.moments import Moments
from fedaudit.protocol.registry import Rows
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS
from fedaudit.stats.classifiers.predictions import Predicting
from fedaudit.stats.moments import OfView
from tests.consortium import consortium, embeddings, one, people
from tests.disclosure.runs import computed
from tests.harmonizers.test_registry import study_with

BLEND = {"blend": {"method": "blend"}}
SIZES = (40, 47, 53, 61, 74)


def site_data(group):
    return [data for node in group.nodes.values() for data in node.sites.values()]


def reserved_people(group):
    return np.concatenate([data.reserved for data in site_data(group)])


def written(group, name="x_blend"):
    files = sorted(group.out.glob(f"*/*/{name}.tsv"))
    return pd.concat(pd.read_csv(path, sep="\t", index_col=0) for path in files)


def pooled_blend(x, frame, is_fitted, is_reserved, k):
    """Everyone's finished row, from weights on single rows and a regression with a dummy for each site."""
    z = np.column_stack([frame.age, frame.sex == "M"])
    dummies = pd.get_dummies(frame.site).to_numpy(float)
    design = np.column_stack([z, dummies])[is_fitted]
    coefficients = np.linalg.lstsq(design, x[is_fitted], rcond=None)[0]
    sd = (x[is_fitted] - design @ coefficients).std(axis=0)

    # Efron and Morris's estimator, I − (p − q − 1) · noise · (BBᵀ)⁻¹, with negative eigenvalues set to 0.
    slopes = coefficients[:2] / sd
    noise = np.linalg.inv(design.T @ design)[:2, :2]
    values, vectors = np.linalg.eig(np.eye(2) - (x.shape[1] - 3) * noise @ np.linalg.inv(slopes @ slopes.T))
    slopes = vectors * np.maximum(values, 0) @ np.linalg.inv(vectors) @ slopes
    share = (z - z[is_fitted].mean(axis=0)) @ slopes

    r = x / sd - share
    sites = []
    for here in dummies.T.astype(bool):
        b = is_reserved[here].sum()
        w = np.sqrt(b / here.sum())
        u = np.where(is_reserved[here], w / b, (1 - w) / (here.sum() - b))
        n = 1 / (u @ u)
        r[here] -= u @ r[here]
        logs = np.log(n / (n - 1) * u @ r[here] ** 2 + 0.001)
        v = np.exp(max(0, 1 - 2 / (n - 1) / logs.var()) * logs)
        r[here] /= np.sqrt(v * np.mean(np.exp(logs) / v))
        r[here] /= np.sqrt(n / (n - 1) * u @ np.mean(r[here] ** 2, axis=1))
        sites.append((here, u, n))

    def finished(rows):
        return rows / np.sqrt(np.mean(rows**2, axis=1, keepdims=True)) + share

    if not k:
        return finished(r)
    spread = r[is_fitted].std(axis=0)
    axes = PCA(k, svd_solver="full").fit(r[is_fitted] / spread).components_.T / spread[:, None]
    basis = np.linalg.svd(axes, full_matrices=False)[0]
    target = np.cov(r[is_fitted] @ basis, rowvar=False, ddof=0)
    root = sqrtm(target)
    for here, u, n in sites:
        t = r[here] @ basis
        c = n / (n - 1) * (t.T * u) @ t
        a = (n * c + target * np.trace(np.linalg.solve(target, c))) / (n + k)
        rest = r[here] - t @ basis.T
        rest *= np.sqrt((x.shape[1] - np.trace(target)) / (n / (n - 1) * u @ np.sum(rest**2, axis=1)))
        r[here] = t @ root @ np.linalg.inv(sqrtm(root @ a @ root)) @ root @ basis.T + rest
    return finished(r)


@pytest.mark.parametrize("components", [0, 12])
def test_the_files_equal_a_pooled_computation_and_lack_the_reserve(tmp_path, rng, components):
    frame = people(rng, SIZES)
    x = embeddings(rng, frame)
    harmonizers = {"blend": {"method": "blend", "components": components}}
    group = consortium(tmp_path, frame, x, harmonizers=harmonizers, final_fit=True, analyses=["cohort"])
    group.run()
    is_reserved = reserved_people(group)
    assert pd.Series(is_reserved).groupby(frame.site).sum().tolist() == [5, 5, 5, 6, 7]
    for name, is_fitted in (("x_blend", frame.split == "train"), ("x_blend_final", frame.split.notna())):
        rows = written(group, name)
        assert rows.index.tolist() == frame.participant_id[~is_reserved].tolist()
        expected = pooled_blend(x, frame, is_fitted.to_numpy(), is_reserved, components)
        np.testing.assert_allclose(rows, expected[~is_reserved], atol=1e-7)


@given(n=st.integers(10, 2000), share=st.floats(0.01, 0.5))
def test_the_weights_leave_shared_rows_uncorrelated(n, share):
    reserved = max(1, int(share * n))
    of_shared, of_reserved = weights(n, reserved)
    u = np.repeat([of_shared, of_reserved], [n - reserved, reserved])
    first, second = np.eye(2, n) - u
    assert u.sum() == pytest.approx(1)
    assert first @ second == pytest.approx(0, abs=1e-15)


@settings(max_examples=20)
@given(n=st.integers(10, 30), later=st.integers(2, 8))
def test_newcomers_are_uncorrelated_with_all_rows_before_them(n, later):
    """Person i is the i-th unit vector, so a row shows the weight that it gives each person."""
    everyone = np.eye(n + later)
    target = Target(np.ones(n + later), np.zeros((n + later, 0)), np.zeros((0, 0)))
    u = np.repeat([*weights(n, 5), 0], [n - 5, 5, later])
    rows = list(everyone[: n - 5] - u)
    running = Running.of(Moments.of(everyone[:n]), target)
    for newcomer in everyone[n:]:
        even = Running(running.n, running.mean, np.ones(n + later), running.scatter)  # one scale for all columns
        row, running = even.welcome(newcomer, target)
        np.testing.assert_allclose(np.array(rows) @ row, 0, atol=1e-12)
        rows.append(row)
    np.testing.assert_allclose(running.mean, 1 / (n + later))


def test_slopes_that_are_noise_shrink_away_and_real_ones_stay(rng):
    zz = np.diag([400.0, 100.0])
    real = np.array([rng.normal(size=2000), np.zeros(2000)])
    estimated = real + rng.normal(size=real.shape) / np.sqrt(np.diag(zz))[:, None]
    shrunk = shrunken_slopes(3 * estimated, np.full(2000, 3.0), zz) / 3
    assert np.linalg.norm(shrunk[0] - estimated[0]) < 0.01 * np.linalg.norm(estimated[0])
    assert np.linalg.norm(shrunk[1]) < 0.1 * np.linalg.norm(estimated[1])


def test_a_few_columns_keep_their_lengths(rng):
    rows = rng.normal(size=(4, 9))
    assert np.array_equal(normalized(rows, Target(np.ones(9), np.eye(9), np.eye(9))), rows)


def test_an_outsider_finds_the_site_after_combat_and_not_after_blend(tmp_path, rng):
    """After ComBat the least likely site is the right one, because a site's rows were centred together."""
    frame = people(rng, (60,) * 5)
    x = embeddings(rng, frame, 600)
    harmonizers = {"combat": {}, "blend": {"method": "blend", "components": 0}}
    group = consortium(tmp_path, frame, x, harmonizers=harmonizers, final_fit=True, analyses=["cohort"])
    group.run()
    found = {}
    for name in harmonizers:
        rows = written(group, f"x_{name}_final")
        site = pd.factorize(frame.set_index("participant_id").site[rows.index])[0]
        classifier = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.9)
        scores = cross_val_predict(classifier, rows.to_numpy(), site, cv=3, method="decision_function")
        found[name] = max(np.mean(scores.argmax(axis=1) == site), np.mean(scores.argmin(axis=1) == site))
    assert found["combat"] > 0.6
    assert found["blend"] < 0.2 + 3 * np.sqrt(0.2 * 0.8 / 270)


def test_classifiers_are_scored_on_the_written_rows_and_moments_are_not_of_those(tmp_path, rng):
    frame = people(rng, SIZES)
    group = consortium(tmp_path, frame, embeddings(rng, frame), harmonizers=BLEND, analyses=["cohort"])
    group.run()
    (view,) = group.nodes["S0"].finished.harmonized_views["blend"]
    data = group.nodes["S0"].sites["S0"]
    in_file = written(group).loc[np.array(data.cohort.ids)[data.mask(TEST_ROWS)]]
    scored = Rows(data, Predicting(view=view, rows=TEST_ROWS, purpose="any", models=())).features(view)
    np.testing.assert_allclose(scored, in_file, atol=1e-9)

    affine = Rows(data, OfView(view=view, rows=TEST_ROWS)).features(view)
    np.testing.assert_allclose(data.moments(view, TEST_ROWS).mean, affine.mean(axis=0), atol=1e-9)
    assert np.abs(affine - scored).max() > 0.1


@pytest.mark.parametrize("study", [{}, {"protocol": "transductive"}, {"protocol": "disjoint", "folds": 3}])
def test_it_is_audited_under_each_protocol(tmp_path, rng, study):
    frame = people(rng, SIZES)
    x = embeddings(rng, frame, 60)
    analyses = ["classifiers", "leakage"]
    results = computed(consortium(tmp_path, frame, x, harmonizers=BLEND, components=4, analyses=analyses, **study))
    raw, blended = (one(results, "identifiability", harmonization=name) for name in ("none", "blend"))
    chance = 1 / len(SIZES)
    assert blended.balanced_accuracy - chance < (raw.balanced_accuracy - chance) / 4
    assert any(row["harmonization"] == "blend" for row in results.tables["classifiers"])


def test_a_site_without_a_reserve_shares_nobody(tmp_path, rng):
    frame = people(rng, (9, *SIZES))
    group = consortium(tmp_path, frame, embeddings(rng, frame), harmonizers=BLEND, analyses=["cohort"])
    results = group.run()
    assert [note.sites for note in results.coded_notes if note.code == "blend_without_reserve"] == [("S0",)]
    assert set(frame.set_index("participant_id").site[written(group).index]) == {"S1", "S2", "S3", "S4", "S5"}


def test_a_column_that_one_site_lacks_is_0_everywhere_and_changes_no_other(tmp_path, rng):
    frame = people(rng, SIZES)
    x = embeddings(rng, frame, 33)
    x[frame.site == "S1", -1] = 0
    rows = {}
    for name, values in (("with", x), ("without", x[:, :-1])):
        group = consortium(tmp_path / name, frame, values, harmonizers=BLEND, analyses=["cohort"])
        group.run()
        rows[name] = written(group).to_numpy()
    assert not rows["with"][:, -1].any()
    np.testing.assert_allclose(rows["with"][:, :-1], rows["without"], atol=1e-7)


def test_a_site_that_approved_the_first_list_gets_a_note(tmp_path, rng):
    frame = people(rng, SIZES)
    group = consortium(tmp_path, frame, embeddings(rng, frame, 6), harmonizers=BLEND, analyses=["cohort"])

    async def fit(federation):
        federation._plan.approved = {**federation._plan.approved, "S0": 1}
        return await harmonized(federation, "x", "blend", ALL_ROWS)

    with pytest.raises(Withheld) as refusal:
        group.compute(fit)
    assert refusal.value.code is Rule.NOT_APPROVED


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(InputError, match="sets fit_on"):
        check_harmonizers(study_with(mine={"method": "blend", "fit_on": "control"}))
    with pytest.raises(InputError, match="components of 1 or more"):
        check_harmonizers(study_with(mine={"method": "align", "components": 0}))
    with_target = study_with(**BLEND).model_copy(update={"protocol": "transductive", "covariates": ("diagnosis",)})
    with pytest.raises(InputError, match="cannot keep the target"):
        check_harmonizers(with_target)
