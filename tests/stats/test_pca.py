import numpy as np
import pytest

from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.stats.pca import pca
from tests.consortium import consortium, embeddings, people
from tests.oracles import pooled_scores, training


@pytest.mark.parametrize(
    ("sizes", "width"),
    [((40, 47, 53), 60), ((150, 160, 170), 2100), ((12, 12, 12), 2100)],
    ids=["narrow", "wide", "few"],
)
def test_scores_equal_scikit_learn(tmp_path, rng, sizes, width):
    frame = people(rng, sizes)
    x = embeddings(rng, frame, width)
    x += (rng.normal(size=(len(x), 50)) / np.arange(2, 52) ** 0.5) @ rng.normal(size=(50, width))
    group = consortium(tmp_path, frame, x)
    components = group.compute(lambda federation: pca(federation, federation.view("x"), TRAINING_ROWS))
    scores = np.vstack([SiteData(cohort, group.study).evaluate(components.scores) for cohort in group.cohorts])
    expected = pooled_scores(x, training(frame))
    np.testing.assert_allclose(components.scatter, np.square(expected[training(frame)]).sum(axis=0), rtol=1e-7)
    np.testing.assert_allclose(scores * np.sign((scores * expected).sum(axis=0)), expected, atol=1e-3 * expected.std())
