"""Components without standardizing, and the covariance that a PCA finds beside them."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.stats.pca import pca
from tests.consortium import consortium, embeddings, people, table
from tests.oracles import training


@pytest.mark.parametrize("width", [30, 2100], ids=["from the scatter", "by Lanczos"])
def test_unstandardized_components_and_the_draws_are_the_pooled_ones(tmp_path, rng, width):
    frame = people(rng)
    x = embeddings(rng, frame, width) * rng.uniform(1, 5, width)
    group = consortium(tmp_path, frame, x, analyses=["projections"], harmonizers={}, standardize=False, components=4)
    components = group.compute(lambda federation: pca(federation, federation.view("x"), TRAINING_ROWS))

    rows = x[training(frame)]
    pooled = PCA(svd_solver="full").fit(rows)
    found = components.table_rows("none")
    assert [row.variance for row in found] == pytest.approx(pooled.explained_variance_[:4], rel=1e-6)
    assert [row.variance_share for row in found] == pytest.approx(pooled.explained_variance_ratio_[:4], rel=1e-6)

    # The draws are the root of the covariance times the study's random signs.
    draws = components.covariance.draws
    columns = draws.shape[1] if width == 30 else 17
    signs = np.random.default_rng(group.study.seed).choice([-1.0, 1.0], (width, columns))[:, : draws.shape[1]]
    sds = np.sqrt(pooled.explained_variance_ / pooled.explained_variance_.sum() * width)
    expected = pooled.components_.T * sds @ (pooled.components_ @ signs)
    assert np.linalg.norm(draws - expected) < 0.02 * np.linalg.norm(expected)


def test_the_directions_of_wide_features_hold_as_much_of_a_draw_as_of_a_mean_of_real_people(tmp_path, rng):
    """Otherwise a whitening treats stand-ins and real sites' means differently, and the estimate exceeds chance."""
    frame = people(rng, (150,) * 4)
    x = rng.normal(size=(600, 6)) @ rng.normal(size=(6, 2100)) + rng.normal(size=(600, 2100))
    group = consortium(tmp_path, frame, x, analyses=["projections"], harmonizers={}, components=6)
    covariance = group.compute(lambda federation: pca(federation, federation.view("x"), TRAINING_ROWS)).covariance

    def share_held(people):
        along = np.square(covariance.directions.T @ people)
        return along[6:].sum() / (np.square(people).sum() - along[:6].sum())

    rows = scale(x[training(frame)])
    real = share_held(rows.T @ rng.normal(size=(len(rows), 50)))
    assert 0.03 < real < 0.5 and share_held(covariance.draws) == pytest.approx(real, abs=0.04)


def test_every_analysis_and_covbat_run_without_standardizing(tmp_path, rng):
    frame = people(rng)
    x = embeddings(rng, frame) * rng.uniform(1, 5, 30)
    results = consortium(tmp_path, frame, x, standardize=False, harmonizers={"covbat": {"method": "covbat"}}).run()
    shares = table(results, "components", harmonization="none").variance_share
    assert shares.to_numpy() == pytest.approx(PCA(20).fit(x[training(frame)]).explained_variance_ratio_)
    assert len(table(results, "identifiability")) == 2
    assert "not_listed" not in [note.reason for note in results.coded_notes]
