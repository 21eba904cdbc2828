"""What each variable explains, against statsmodels on the pooled rows, and which variables are named as confounds."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from fedaudit.analyses.permanova.variance.compute import variance
from fedaudit.analyses.permanova.variance.findings import accounts_for_much, confounds_of, larger_than_site
from fedaudit.analyses.permanova.variance.gathering import in_order
from fedaudit.analyses.permanova.variance.tables import Confound
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.stats.covariates import plain_products
from fedaudit.stats.moments import OfView, centred
from fedaudit.verdicts.findings import findings_in
from fedaudit.verdicts.verdict import verdicts
from tests.consortium import consortium, embeddings, one, people, table

OPEN = {"allow_full_width": True, "allow_dominant": True}
ONLY = {"analyses": ["permanova"], "harmonizers": {}}
SIZES = (40, 47, 53, 61, 44, 50)
TERMS = ["site", "age", "sex", "diagnosis", "fd", "vendor", "tr"]


def with_motion(rng, sizes=SIZES):
    """Patients move more, and so do the people at some sites. Vendor and TR go with the site."""
    frame = people(rng, sizes)
    site = pd.factorize(frame.site)[0]
    frame["fd"] = 0.1 + 0.04 * site + 0.08 * (frame.diagnosis == "patient") + rng.gamma(4, 0.025, len(frame))
    frame["vendor"] = np.array(["GE", "Philips", "Siemens"])[site % 3]
    frame["tr"] = np.where(site == 1, 2.5, np.where(site == 4, 0.8, 2.0))
    return frame


def residuals(frame, x, terms):
    """The sum of squares that a model leaves, and its degrees of freedom."""
    design = pd.get_dummies(frame[terms], drop_first=True, dtype=float) if terms else frame[[]]
    design = design.assign(intercept=1.0).to_numpy()
    # An orthonormal basis of the design keeps aliased columns from deciding the rank by rounding.
    basis = np.linalg.svd(design, full_matrices=False)[0][:, : np.linalg.matrix_rank(design)]
    fits = [sm.OLS(column, basis).fit() for column in x.T]
    return sum(fit.ssr for fit in fits), fits[0].df_resid


def adjusted_r2(frame, x, term, given):
    total, _ = residuals(frame, x, [])
    without, df_without = residuals(frame, x, given)
    left, df = residuals(frame, x, [*given, term])
    return (1 - left / df / (without / df_without)) * without / total


def given_in(row):
    return [] if row.adjusted_for == "none" else row.adjusted_for.split("+")


def assert_pooled(rows, frame, x):
    for row in rows.itertuples():
        assert row.adjusted_r2 == pytest.approx(adjusted_r2(frame, x, row.term, given_in(row)), abs=1e-9), row


def confound_findings(results):
    return [finding for finding in findings_in(results) if finding.rule in ("target_confounded", "site_confounded")]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Motion moves the features, and diagnosis does not."""
    rng = np.random.default_rng(0)
    frame = with_motion(rng)
    x = embeddings(rng, frame, width=12, site=0.3, diagnosis=0) + 8 * np.outer(frame.fd, rng.normal(size=12))
    return frame, x, consortium(tmp_path_factory.mktemp("planted"), frame, x, policy=OPEN, **ONLY).run()


def test_each_term_has_a_row_alone_and_one_given_all_others(planted):
    frame, x, results = planted
    rows = table(results, "variance")
    assert list(rows.columns[:4]) == ["features", "term", "adjusted_for", "adjusted_r2"]
    expected = [(term, given) for term in TERMS for given in (set(), set(TERMS) - {term})]
    assert [(row.term, set(given_in(row))) for row in rows.itertuples()] == expected
    assert_pooled(rows, frame, x)


def test_one_column_has_the_adjusted_r2_of_statsmodels(tmp_path):
    rng = np.random.default_rng(1)
    frame = with_motion(rng, SIZES[:2])
    x = (5 * frame.fd + rng.normal(size=len(frame))).to_numpy()[:, None]
    results = consortium(tmp_path, frame, x, policy=OPEN, **ONLY).run()
    expected = sm.OLS(x[:, 0], sm.add_constant(frame.fd)).fit().rsquared_adj
    assert one(results, "variance", term="fd", adjusted_for="none").adjusted_r2 == pytest.approx(expected)
    # Of two sites, anything that is constant within them explains the site exactly, and that is no finding.
    assert one(results, "variance", term="tr", adjusted_for="none").site_given_term == 0
    assert "tr" not in [row.variable for row in confounds_of(results, "x", "site")]


def test_variables_of_the_site_are_aliased_given_it(planted):
    rows = table(planted[2], "variance")
    assert list(rows[rows.aliased].term) == ["vendor", "tr"]
    assert (rows[rows.aliased].adjusted_for != "none").all()
    assert (rows[rows.aliased].df == 0).all()


def test_site_and_target_can_be_read_given_each_variable(planted):
    frame, x, results = planted
    for name in ("fd", "vendor", "tr"):
        row = one(results, "variance", term=name, adjusted_for="none")
        assert row.site_given_term == pytest.approx(adjusted_r2(frame, x, "site", [name]))
        assert row.target_given_term == pytest.approx(adjusted_r2(frame, x, "diagnosis", [name]))


def test_a_planted_confound_is_named(planted):
    results = planted[2]
    assert [row.variable for row in confounds_of(results, "x", "diagnosis")] == ["fd"]
    assert [row.variable for row in confounds_of(results, "x", "site")] == ["fd"]
    assert {finding.rule for finding in confound_findings(results)} == {"target_confounded", "site_confounded"}
    (sentence,) = larger_than_site(results, "x")
    assert "fd" in sentence


def test_the_verdict_names_it_too(planted):
    (verdict,) = verdicts(planted[2])
    assert verdict.tone == "serious"
    assert "fd" in verdict.advice
    assert any("fd" in sentence for sentence in verdict.details)


@pytest.mark.parametrize(("term", "given"), [("site", []), ("diagnosis", []), ("diagnosis", ["site"])])
def test_what_a_variable_accounts_for_is_what_goes_with_its_effect(planted, term, given):
    frame, x, results = planted
    design = pd.get_dummies(frame[["site", "age", "sex", "diagnosis", "fd"]], drop_first=True, dtype=float)
    fits = [sm.OLS(column, sm.add_constant(design)).fit() for column in x.T]

    def explained(y):
        return residuals(frame, y, given)[0] - residuals(frame, y, [*given, term])[0]

    without_motion = x - np.outer(frame.fd, [fit.params["fd"] for fit in fits])
    from_error = sum(fit.bse["fd"] ** 2 for fit in fits) * explained(frame[["fd"]].to_numpy())
    lost = (explained(x) - explained(without_motion) + from_error) / residuals(frame, x, [])[0]
    row = one(results, "confounds", term=term, adjusted_for="+".join(given) or "none", variable="fd")
    assert row.accounted == pytest.approx(min(lost / adjusted_r2(frame, x, term, given), 1))
    assert row.share_given == pytest.approx(adjusted_r2(frame, x, term, [*given, "fd"]))
    link = sm.stats.anova_lm(smf.ols(f"fd ~ {' + '.join([*given, term])}", frame).fit())
    assert row.p_link == pytest.approx(link["PR(>F)"][term], rel=1e-6, abs=0)


def test_motion_that_does_nothing_to_the_features_is_not_named(tmp_path):
    rng = np.random.default_rng(2)
    frame = with_motion(rng, SIZES[:3]).drop(columns=["vendor", "tr"])
    frame["fd"] += 0.1 * pd.factorize(frame.site)[0]
    results = consortium(tmp_path, frame, embeddings(rng, frame, width=12), policy=OPEN, **ONLY).run()
    row = one(results, "confounds", term="site", variable="fd")
    assert row.share_given < 0.7 * row.share, "the shares alone would blame it"
    assert confound_findings(results) == []
    assert list(larger_than_site(results, "x")) == []


@pytest.mark.parametrize(
    ("accounted", "p_value", "p_link", "is_named"),
    [
        (0.3, 1e-3, 1e-3, True),
        (0.2, 1e-3, 1e-3, False),
        (0.9, 0.02, 1e-3, False),
        (0.5, 1e-3, 0.02, False),
        (0.9, 1e-3, 0.02, True),
    ],
)
def test_a_variable_needs_an_effect_and_either_a_link_or_most_of_the_share(
    planted, accounted, p_value, p_link, is_named
):
    row = planted[2].rows(Confound)[0].model_copy(update={"accounted": accounted, "p_value": p_value, "p_link": p_link})
    assert accounts_for_much(row) == is_named


def test_a_vendor_behind_the_sites_is_named(tmp_path):
    rng = np.random.default_rng(3)
    frame = with_motion(rng, (20,) * 9).drop(columns="fd")
    x = embeddings(rng, frame, width=8, site=0.1) + rng.normal(size=(3, 8))[pd.factorize(frame.vendor)[0]]
    results = consortium(tmp_path, frame, x, policy=OPEN, **ONLY).run()
    (row,) = confounds_of(results, "x", "site")
    assert (row.variable, row.evidence) == ("vendor", "between_sites")
    total = residuals(frame, x, [])[0]
    of_vendor, of_site = (total - residuals(frame, x, [term])[0] for term in ("vendor", "site"))
    assert row.accounted == pytest.approx(of_vendor / of_site)


def test_rows_that_permanova_has_too_are_equal(tmp_path):
    rng = np.random.default_rng(4)
    frame = people(rng)
    results = consortium(tmp_path, frame, embeddings(rng, frame, width=10), **ONLY).run()
    both = table(results, "variance").merge(table(results, "permanova"), on=["term", "adjusted_for", "rows"])
    assert len(both) == 3
    assert both.adjusted_r2_x.to_numpy() == pytest.approx(both.adjusted_r2_y.to_numpy())


def test_a_continuous_target_is_a_term_like_the_others(tmp_path):
    rng = np.random.default_rng(5)
    frame = with_motion(rng, SIZES[:3]).drop(columns=["vendor", "tr", "diagnosis"])
    frame["fd"] -= 0.005 * frame.age
    x = rng.normal(size=(len(frame), 6)) + 8 * np.outer(frame.fd, rng.normal(size=6))
    results = consortium(tmp_path, frame, x, policy=OPEN, target="age", **ONLY).run()
    assert_pooled(table(results, "variance"), frame, x)
    assert [row.variable for row in confounds_of(results, "x", "age")] == ["fd"]


def shares_and_notes(members):
    async def job(federation):
        return await variance(federation), federation.notes

    rows, notes = members.compute(job)
    return pd.DataFrame([row.model_dump() for row in rows if row.table == "variance"]), notes


def test_where_too_few_sites_hide_each_other_rows_are_noted_and_the_rest_are_right(tmp_path):
    rng = np.random.default_rng(6)
    frame = with_motion(rng, SIZES[:4]).drop(columns=["vendor", "tr"])
    x = embeddings(rng, frame, width=24)
    rows, notes = shares_and_notes(consortium(tmp_path, frame, x, **ONLY))
    assert list(rows[rows.adjusted_for == "none"].term) == ["site", "diagnosis"]
    assert list(rows[rows.adjusted_for != "none"].term) == ["age", "sex", "diagnosis", "fd"]
    assert_pooled(rows, frame, x)
    assert any(note.code == "not_computed" and "fd" in note.text for note in notes)


def test_a_variable_with_a_small_group_is_dropped_and_the_others_stay(tmp_path):
    rng = np.random.default_rng(7)
    frame = with_motion(rng).drop(columns=["vendor", "tr"])
    frame["hand"] = np.where(frame.index < 2, "left", "right")
    x = embeddings(rng, frame, width=8)
    rows, notes = shares_and_notes(consortium(tmp_path, frame, x, **ONLY))
    assert list(rows.term) == [term for term in TERMS[:5] for _ in range(2)]
    assert_pooled(rows, frame, x)
    assert [note.reason for note in notes] == [Rule.SMALL_CONTRAST]


def test_a_site_that_approved_the_first_list_releases_no_further_variable(tmp_path):
    rng = np.random.default_rng(10)
    frame = with_motion(rng, SIZES[:3]).drop(columns=["vendor", "tr"])
    x = embeddings(rng, frame, width=8)
    members = consortium(tmp_path, frame, x, policy=OPEN, **ONLY)
    members.openers["S0"] = partial(members.openers["S0"], approved_releases=1)
    members.restart("S0")
    rows, notes = shares_and_notes(members)
    assert list(rows.term) == [term for term in TERMS[:4] for _ in range(2)]
    assert_pooled(rows, frame, x)
    assert [note.reason for note in notes] == [Rule.NOT_APPROVED]


@pytest.mark.parametrize(("width", "leaves"), [(24, False), (20, True)])
def test_products_with_the_tr_leave_only_where_a_site_releases_its_mean(tmp_path, width, leaves):
    """One site has another TR, so Σ TR · x less 2 Σx is its own sum."""
    rng = np.random.default_rng(8)
    frame = people(rng, (36,) * 8)
    frame["tr"] = np.where(frame.site == "S0", 2.5, 2.0)
    x = embeddings(rng, frame, width=width)
    rows, notes = shares_and_notes(consortium(tmp_path, frame, x, **ONLY))
    assert ("tr" in set(rows[rows.adjusted_for == "none"].term)) == leaves
    assert [note.reason for note in notes] == ([] if leaves else [Rule.DECLINED])
    assert rows[rows.term == "tr"].aliased.any()
    assert_pooled(rows, frame, x)


@pytest.mark.parametrize(("shorter", "leaves"), [(3, False), (15, True)])
def test_a_site_declines_products_that_set_a_few_people_apart(tmp_path, shorter, leaves):
    rng = np.random.default_rng(9)
    frame = people(rng)
    frame["frames"] = np.where(frame.index < shorter, 120.0, 176.0)
    members = consortium(tmp_path, frame, embeddings(rng, frame, width=8), **ONLY)

    async def ask(federation):
        data = await centred(federation, federation.view("x"), ALL_ROWS)
        query = OfView(view=data.view, rows=ALL_ROWS, covariates=in_order(federation.study))
        return await federation.sum(plain_products, query)

    if leaves:
        assert members.compute(ask).n == len(frame)
    else:
        with pytest.raises(Withheld) as refusal:
            members.compute(ask)
        assert (refusal.value.code, refusal.value.sites) == (Rule.DECLINED, ("S0",))
