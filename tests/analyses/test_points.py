"""People as points, against scikit-learn on the pooled rows."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import StandardScaler

import fedaudit
from fedaudit.analyses.projections.point_figures import MOST_POINTS, charts
from fedaudit.plots.charts import style, to_svg
from tests.consortium import embeddings, people
from tests.oracles import pooled_combat

COMPONENTS = 6
RNG = np.random.default_rng(0)
FRAME = people(RNG, (40, 47, 53, 9))
X = embeddings(RNG, FRAME, width=12)
IS_TRAINING = (FRAME.split == "train").to_numpy()


def audited(frame=FRAME, x=X, policy=None, **study):
    return fedaudit.audit(
        frame, {"x": x}, analyses=["projections"], study={"components": COMPONENTS, **study}, policy=policy
    )


@pytest.fixture(scope="module")
def audit():
    return audited()


def points_in(figure):
    """For each panel that has points, by its title."""
    titles = [text.get_text() for text in figure.texts[1:]]
    panels = zip(titles, figure.axes, strict=False)
    return {title: axes.collections[0] for title, axes in panels if axes.collections}


def pooled_scores(preparation):
    x = pooled_combat(X, FRAME, IS_TRAINING) if preparation == "after combat" else X
    scaled = StandardScaler().fit(x[IS_TRAINING]).transform(x)
    scores = PCA(COMPONENTS).fit(scaled[IS_TRAINING]).transform(scaled)
    if preparation == "without age+sex":
        covariates = np.column_stack([FRAME.age, FRAME.sex == "M"])
        scores -= LinearRegression().fit(covariates[IS_TRAINING], scores[IS_TRAINING]).predict(covariates)
    return scores


@pytest.mark.parametrize("by", ["site", "diagnosis"])
def test_every_point_is_where_scikit_learn_puts_that_person(audit, by):
    figure = audit.figure(f"projections_x_by_{by}")
    panels = points_in(figure)
    assert len(panels) == 6
    legend = figure.legends[0]
    colour_of = {
        text.get_text().split(": ")[-1]: handle.get_color()
        for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True)
    }
    for title, points in panels.items():
        method, preparation = title.split(", ")
        scores = pooled_scores(preparation)
        model = PCA(2) if method == "PCA" else LinearDiscriminantAnalysis(solver="eigen")
        expected = model.fit(scores[IS_TRAINING], FRAME[by][IS_TRAINING]).transform(scores)[:, :2]
        drawn = np.asarray(points.get_offsets())[:, : expected.shape[1]]
        # The points are drawn in random order, and an axis may point either way.
        order, expected_order = np.argsort(np.abs(drawn[:, 0])), np.argsort(np.abs(expected[:, 0]))
        signs = np.sign(drawn[order[-1]] * expected[expected_order[-1]])
        np.testing.assert_allclose(drawn[order] * signs, expected[expected_order], atol=1e-5, err_msg=title)
        colours = [to_hex(colour) for colour in points.get_edgecolors()[order]]
        assert colours == [colour_of[group] for group in FRAME[by].iloc[expected_order]]
        assert (points.get_facecolors()[order, 3] > 0).tolist() == IS_TRAINING[expected_order].tolist()


def test_only_the_holders_report_has_points(audit, tmp_path):
    page = audit.save(tmp_path).read_text()
    assert "Each point is a person" in page and page.count("<image") == 12
    assert not re.search(r"sub-P\d", page)
    at_a_site = (tmp_path / "sites/S0/consortium/report.html").read_text()
    assert "Each ellipse" in at_a_site and "<image" not in at_a_site
    for without_rows in (fedaudit.load(tmp_path), audited(policy={"allow_full_width": True})):
        figure = without_rows.figure("projections_x_by_site")
        assert not points_in(figure) and figure.axes[0].patches


def test_a_continuous_target_colours_the_principal_components_by_its_quarters():
    figure = audited(FRAME.drop(columns="diagnosis"), target="age").figure("projections_x_by_age")
    panels = points_in(figure)
    assert list(panels) == ["PCA, raw", "PCA, without sex", "PCA, after combat"]
    _, sizes = np.unique(panels["PCA, raw"].get_edgecolors(), axis=0, return_counts=True)
    assert sorted(sizes) == sorted(pd.qcut(FRAME.age, 4).value_counts())


def test_an_extreme_person_is_counted_and_does_not_squeeze_the_others():
    x = X.copy()
    x[~IS_TRAINING & (np.arange(len(x)) < 3)] *= 1000
    axes = audited(x=x).figure("projections_x_by_site").axes[0]
    assert "1 far outside" in axes.get_xlabel() and np.ptp(axes.get_xlim()) < 30


def test_a_figure_of_100_000_people_is_small_and_shows_the_smallest_site(audit):
    few = audit._scores
    copied = np.r_[np.flatnonzero(few.sites == "S3"), RNG.choice(np.flatnonzero(few.sites != "S3"), 100_000 - 9)]
    in_view = {key: rows[copied] + RNG.normal(size=(len(copied), COMPONENTS)) for key, rows in few.in_view.items()}
    many = replace(
        few, sites=few.sites[copied], targets=few.targets[copied], is_training=few.is_training[copied], in_view=in_view
    )
    with style():
        figure = next(charts(audit._results, many)).figure
        svg = to_svg(figure, "")
    _, sizes = np.unique(figure.axes[0].collections[0].get_edgecolors(), axis=0, return_counts=True)
    assert min(sizes) == 9 and sum(sizes) == pytest.approx(MOST_POINTS, abs=20)
    assert "of 100,000 people" in svg and len(svg) < 400_000
