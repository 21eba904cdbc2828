"""Products with any declared variable, and a harmonizer that models one, bring out no group under ``min_cell``.

Each way is first shown to work where the sites accept it, with ``allow_dominant = true``.
"""

import numpy as np
import pandas as pd
import pytest

from fedaudit.analyses.permanova.variance.gathering import in_order
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.harmonizers.combat import Combat
from fedaudit.harmonizers.nuisance import Nuisance
from fedaudit.protocol.selection import ALL_ROWS, FIT_HALF, PROBE_HALF, TRAINING_ROWS
from fedaudit.stats.covariates import CovariateModel, Regression, within_site_products
from fedaudit.stats.moments import OfView, sums
from tests.consortium import consortium, embeddings, one, people, table
from tests.disclosure.queries import Filler, is_allowed, listed, reduced, refused_by, scaled

UNSET = {"allow_wide": False}
STRICT = {"allow_wide": False, "allow_dominant": False, "max_columns_per_person": 0.05}
ACCEPTING = {"allow_wide": False, "allow_dominant": True}
ONLY = {"analyses": ["permanova"], "harmonizers": {}}
SIZES = (60,) * 5
WIDTH = 4

protected = pytest.mark.parametrize("policy", [UNSET, STRICT], ids=["unset", "strict"])


def cohort(seed):
    rng = np.random.default_rng(seed)
    frame = people(rng, SIZES)
    return rng, frame, embeddings(rng, frame, WIDTH)


def products(members, *selections):
    """Those of all variables with the raw features, within sites. The last variable has the last row."""

    async def ask(federation):
        answers = []
        for rows in selections:
            view = scaled(federation.view("x"), rows, each_column=False)
            query = Regression(view=view, rows=rows, covariates=in_order(federation.study))
            answers.append((await federation.sum(within_site_products, query)).zx)
        return answers

    return members.compute(ask)


def refusal_of(ask):
    with pytest.raises(Withheld) as caught:
        ask()
    return caught.value.code, caught.value.sites


def from_site_mean(frame, x, rows):
    return (x[rows] - x[frame.site == "S0"].mean(axis=0)).sum(axis=0)


def one_test_participant(spread_elsewhere=0):
    """At S0, where alone the scans differ in length. The study has no target."""
    rng, frame, x = cohort(0)
    here = frame.site == "S0"
    frame.loc[here & (frame.index != 2), "split"] = "train"
    frame["frames"] = 176 + np.where(here, 30, spread_elsewhere) * rng.uniform(-1, 1, len(frame))
    return frame.drop(columns="diagnosis"), x


def test_all_rows_less_the_training_rows_give_the_one_test_participant(tmp_path):
    frame, x = one_test_participant()
    of_all, of_training = products(consortium(tmp_path, frame, x, policy=ACCEPTING, **ONLY), ALL_ROWS, TRAINING_ROWS)
    assert np.abs(np.corrcoef((of_all - of_training)[-1], from_site_mean(frame, x, [2]))[0, 1]) > 1 - 1e-9


def test_sites_that_add_nothing_to_the_products_do_not_hide_a_small_part(tmp_path):
    members = consortium(tmp_path, *one_test_participant(), policy=UNSET, **ONLY)
    assert refusal_of(lambda: products(members, ALL_ROWS)) == (Rule.DECLINED, ("S1", "S2", "S3", "S4"))


@pytest.mark.parametrize("target", [{}, {"target": "frames"}], ids=["no target", "continuous target"])
def test_a_strict_site_does_not_rely_on_what_the_others_add(tmp_path, target):
    members = consortium(tmp_path, *one_test_participant(spread_elsewhere=0.1), policy=STRICT, **ONLY, **target)
    assert refusal_of(lambda: products(members, ALL_ROWS)) == (Rule.WEIGHS_SMALL_PART, ("S0",))


def frames_and_those_kept():
    """They differ for four test controls at S0. None of the four dominates, so a strict node starts."""
    rng, frame, x = cohort(1)
    frame["scanned"] = rng.integers(150, 300, len(frame)).astype(float)
    frame["kept"] = frame.scanned - 20 * frame.index.isin([2, 8, 14, 20])
    return frame, x


def sex_and_gender():
    """They differ for one person, who is also the only left-handed one at S0."""
    _, frame, x = cohort(2)
    frame.insert(4, "hand", np.where((frame.site != "S0") & (frame.index % 60 < 30), "left", "right"))
    frame["gender"] = frame.sex
    frame.loc[0, ["hand", "gender"]] = ["left", "F"]
    return frame, x


def test_two_variables_that_nearly_agree_give_the_people_for_whom_they_differ(tmp_path):
    frame, x = frames_and_those_kept()
    (zx,) = products(consortium(tmp_path / "frames", frame, x, policy=ACCEPTING, **ONLY), ALL_ROWS)
    assert (zx[-2] - zx[-1]) / 20 == pytest.approx(from_site_mean(frame, x, [2, 8, 14, 20]))
    frame, x = sex_and_gender()
    (zx,) = products(consortium(tmp_path / "gender", frame, x, policy=ACCEPTING, **ONLY), ALL_ROWS)
    assert zx[1] - zx[-1] == pytest.approx(from_site_mean(frame, x, [0]))


@protected
@pytest.mark.parametrize("data", [frames_and_those_kept, sex_and_gender])
def test_a_site_declines_products_with_two_such_variables(tmp_path, policy, data):
    members = consortium(tmp_path, *data(), policy=policy, **ONLY)
    assert refusal_of(lambda: products(members, ALL_ROWS)) == (Rule.DECLINED, ("S0",))


def test_the_table_then_lacks_the_second_of_them_alone(tmp_path):
    results = consortium(tmp_path, *frames_and_those_kept(), policy=STRICT, **ONLY).run()
    assert set(table(results, "variance").term) == {"site", "age", "sex", "diagnosis", "scanned"}
    assert one(results, "variance", term="scanned", adjusted_for="none").n == sum(SIZES)


@pytest.fixture(scope="module")
def short_scans(tmp_path_factory):
    """Four controls in the fit half at S0 have fewer frames. None of them dominates, so a strict node starts."""
    _, frame, x = cohort(3)
    site = consortium(tmp_path_factory.mktemp("halves"), frame, x).cohorts[0]
    is_fit = (site.parts == "train") & ~site.probes
    candidates = np.array(site.ids)[is_fit & (site.variables["diagnosis"] == "control")]
    frame["frames"] = 176.0 - 50 * frame.participant_id.isin(candidates[:4])
    return frame, x


def mean_after_a_made_up_fit(members, slope):
    """S0's own mean of its probe half, after a ComBat whose only slope is that of the nuisance."""

    async def ask(federation):
        zeros = np.zeros(WIDTH)
        beta = np.array([zeros, zeros, zeros + slope])
        model = CovariateModel(covariates=("age", "sex", "frames"), alpha=-176 * beta[-1], beta=beta)
        options = {"empirical_bayes": "none", "mean_only": False, "reference": None}
        combat = Combat(rows=FIT_HALF, model=model, sd=zeros + 1, **options)
        nothing = CovariateModel(covariates=("frames",), alpha=zeros, beta=zeros[None])
        view = federation.view("x").then(combat).then(Nuisance(rows=FIT_HALF, model=nothing))
        query = OfView(view=reduced(view, WIDTH), rows=PROBE_HALF)
        return (await federation.at("S0", sums, query)).mean

    return members.compute(ask)


WITH_NUISANCE = {"nuisance": ["frames"], "harmonizers": {"combat": {"empirical_bayes": "none"}}}


def test_a_harmonized_mean_holds_the_products_with_the_nuisance(tmp_path, short_scans):
    """It is divided by the SD of x − zβ. That and the raw variance give the sum over the four short scans."""
    frame, x = short_scans
    slope = 0.01
    members = consortium(tmp_path, frame, x, policy=ACCEPTING, **WITH_NUISANCE)
    mean = mean_after_a_made_up_fit(members, slope)
    site = members.cohorts[0]
    rows = site.features["x"].values
    is_fit = (site.parts == "train") & ~site.probes
    x_fit = rows[is_fit]
    z = site.variables["frames"][is_fit] - 176
    sd = (rows[site.probes].mean(axis=0) - x_fit.mean(axis=0) + slope * z.mean()) / mean
    covariance = (x_fit.var(axis=0, ddof=1) + slope**2 * z.var(ddof=1) - sd**2) / (2 * slope)
    of_four = x_fit.mean(axis=0) - covariance * (len(z) - 1) / 50 / 4
    assert of_four == pytest.approx(x[frame.frames < 176].mean(axis=0))


@protected
def test_a_site_declines_any_sum_after_such_a_fit(tmp_path, policy, short_scans):
    members = consortium(tmp_path, *short_scans, policy=policy, **WITH_NUISANCE)
    assert refusal_of(lambda: mean_after_a_made_up_fit(members, 0.01)) == (Rule.DECLINED, ("S0",))


def with_scores(count):
    """Three sites of 24, with 24 test participants in all. Age, sex and diagnosis are three more columns."""
    rng = np.random.default_rng(4)
    frame = people(rng, (24,) * 3)
    scores = pd.DataFrame(rng.uniform(size=(len(frame), count))).add_prefix("score")
    return frame.join(scores), embeddings(rng, frame, 1)


@protected
def test_products_leave_for_one_column_of_variables_to_three_people(tmp_path, policy):
    """With a column for each test participant, someone who knows the variables could solve for their features."""
    (zx,) = products(consortium(tmp_path / "few", *with_scores(5), policy=policy, **ONLY), ALL_ROWS)
    assert len(zx) == 8
    members = consortium(tmp_path / "many", *with_scores(6), policy=policy, **ONLY)
    assert refusal_of(lambda: products(members, ALL_ROWS))[0] == Rule.MANY_VARIABLES


@protected
def test_variables_count_just_the_same_if_the_study_calls_them_covariates(tmp_path, policy):
    """The plain products of all rows, less those of the training rows, would be 24 equations for 24 people."""
    frame, x = with_scores(21)
    members = consortium(
        tmp_path, frame, x, policy=policy, covariates=["age", "sex", *frame.filter(like="score")], **ONLY
    )
    rounds = members.connect()
    entry = listed(rounds.plan, "plain_products", rows=ALL_ROWS)
    assert len(entry.query.covariates) == 24
    assert refused_by(members, rounds, Filler(rounds.plan).request(entry)) == Rule.MANY_VARIABLES


def test_the_terms_of_a_spline_count_as_columns(tmp_path):
    """The 48 training participants allow 16 columns. Age, sex and a spline with 16 knots are that many."""
    for knots, passes in ((16, True), (17, False)):
        harmonizers = {"gam": {"method": "combat", "knots": {"age": np.linspace(22, 58, knots).tolist()}}}
        members = consortium(tmp_path / str(knots), *with_scores(0), policy=UNSET, harmonizers=harmonizers)
        plan = members.connect().plan
        entry = listed(plan, "within_site_products", "x", rows=TRAINING_ROWS, covariates=("age", "sex"))
        assert is_allowed(plan, Filler(plan).request(entry)) == passes
