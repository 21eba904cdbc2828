"""What docs/threats.md and docs/privacy.md say can still be learnt. If a rule stops one of these, rewrite the page."""

import numpy as np
import pytest

from fedaudit.analyses.leakage.wide_statistics import OfRemainders, remainder_lengths
from fedaudit.analyses.permanova.shares.sums import RADIUS, AmongSites, Consortium, clipped_sites
from fedaudit.disclosure.refusals import Rule
from fedaudit.protocol.selection import ALL_ROWS, PROBE_HALF, TRAINING_ROWS
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import Recipe
from fedaudit.report.quality import extremes
from fedaudit.stats.moments import Linear, sums
from tests.consortium import consortium, people
from tests.disclosure.queries import Filler, is_allowed, listed, of_site, pooled, refused_by, scaled


@pytest.mark.parametrize(("max_components", "leaves"), [(20, True), (3, False)])
def test_fewer_components_narrow_a_sites_mean_only_with_a_lower_max_components(tmp_path, rng, max_components, leaves):
    policy = {"max_components": max_components}
    x = rng.normal(size=(180, 11))
    group = consortium(tmp_path, people(rng, (60,) * 3), x, policy=policy, analyses=["leakage"], components=3)
    in_all_columns = of_site(sums, scaled(Recipe.of("x", 11)), TRAINING_ROWS, "S0")
    assert is_allowed(group.connect().plan, in_all_columns) is leaves


def test_lengths_show_whether_more_than_a_tenth_of_the_probe_half_are_known_people(tmp_path, rng):
    group = consortium(tmp_path, people(rng, (60,) * 3), rng.normal(size=(180, 60)))
    data = SiteData(group.cohorts[0], group.study)
    features = Recipe.of("x", 60)
    members = data.evaluate(features)[data.mask(PROBE_HALF)]
    assert len(members) == 18

    def sd_of_lengths(known):
        columns = scaled(features)
        view = columns.then(Linear(most=20, weights=np.linalg.qr(known.T)[0]))
        return remainder_lengths.at(data, OfRemainders(view=view, columns=columns, rows=PROBE_HALF)).sd

    with_a_stranger = np.vstack([members[:2], rng.normal(size=60)])
    assert sd_of_lengths(with_a_stranger) < 0.2 < 3 < sd_of_lengths(members[:3])


def test_in_one_chosen_column_a_person_is_clipped_whom_the_report_does_not_list(tmp_path, rng):
    x = rng.uniform(-1, 1, size=(180, 60))
    x[0, 0] = 3
    group = consortium(tmp_path, people(rng, (60,) * 3), x)
    assert not extremes(group.cohorts)

    view = scaled(Recipe.of("x", 60), ALL_ROWS, each_column=False, factor=np.eye(60)[0])
    query = AmongSites(view=view, rows=ALL_ROWS, consortium=Consortium(n=180))
    answer = clipped_sites.at(SiteData(group.cohorts[0], group.study), query)
    distances = np.abs(x[:60, 0] - np.median(x[:60, 0]))
    assert answer.moved == pytest.approx(distances[0] - RADIUS * np.median(distances), rel=1e-5)


@pytest.mark.parametrize("statistic", ["clipped_sites", "clipped_levels"])
def test_one_strict_site_is_enough_to_withhold_the_clipped_form(tmp_path, rng, statistic):
    frame = people(rng)
    x = rng.normal(size=(len(frame), 4))
    plan = consortium(tmp_path / "lenient", frame, x, analyses=["permanova"]).connect().plan
    assert is_allowed(plan, Filler(plan).request(listed(plan, statistic)))

    group = consortium(
        tmp_path / "strict", frame, x, policies={"S0": {"allow_dominant": False}}, analyses=["permanova"]
    )
    rounds = group.connect()
    request = Filler(rounds.plan).request(listed(rounds.plan, statistic))
    assert refused_by(group, rounds, request) is Rule.CLIPPED_PEOPLE


def test_the_noise_in_a_totals_last_digits_shows_how_large_its_shares_are(tmp_path, rng):
    """Two consortia have the same total. In copies of one column, it differs only by that noise."""
    frame = people(rng, (60,) * 3)
    score = rng.normal(size=len(frame))
    site_effect = frame.site.map({"S0": 1, "S1": -1, "S2": 0})

    def noise(size):
        copies = np.outer(score + size * site_effect, np.ones(200))
        rounds = consortium(tmp_path / str(size), frame, copies, analyses=["permanova"]).connect()
        (answer,) = rounds.ask([pooled(rounds.plan, sums, Recipe.of("x", 200), ALL_ROWS)])
        assert answer.total == pytest.approx(score.sum())
        return answer.total.std()

    assert noise(1000) / noise(100) == pytest.approx(10, rel=0.3)
