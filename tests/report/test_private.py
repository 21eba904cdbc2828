"""The report of a run in dp mode."""

import pandas as pd
import pytest

from fedaudit.report.manuscript import methods
from fedaudit.report.summary import summary
from fedaudit.results.words import between
from fedaudit.verdicts.findings import findings_in
from fedaudit.verdicts.verdict import verdicts
from tests.consortium import one
from tests.report.conftest import changed

NOISED = "ε = 4, δ = 1e-05: all figures are noised"


def test_everything_says_that_it_is_noised_and_claims_nothing_of_exact_mode(private):
    pages = [path.read_text() for path in private.out.rglob("report.html")]
    drawn = [path.read_text() for path in private.out.rglob("*.svg")]
    assert (len(pages), len(drawn)) == (7, 4) and all(NOISED in t for t in [*pages, *drawn, summary(private.results)])
    untrue = ("None", "n/a", "No noise was added", "masked", "Membership", "ComBat", "Wilson", "minimum cell")
    assert not [words for words in untrue for page in pages if words in page]
    text, sources = methods(private.results)
    assert "in about" in text and "DP-SGD" in text and any("Opacus" in source for source in sources)


def test_the_verdict_shows_its_interval(private):
    site, (verdict,) = one(private.results, "permanova", term="site"), verdicts(private.results)
    interval = between(site.adjusted_r2_low, site.adjusted_r2_high)
    assert verdict.outcome == "site_outweighs" and interval in verdict.details[0]
    assert (private.out / "report.html").read_text().count(interval) >= 3
    assert pd.read_csv(private.out / "tables/harmonizers.tsv", sep="\t").harmonization.tolist() == ["none", "location"]


@pytest.mark.parametrize(
    ("low", "high", "outcome"),
    [(0.28, 0.5, "site_outweighs"), (0.25, 0.9, "too_close"), (0, 0.25, "too_close"), (0, 0.22, "target_outweighs")],
)
def test_a_term_outweighs_only_if_the_interval_of_the_difference_excludes_zero(private, low, high, outcome):
    ends = {"site": (low, high), "diagnosis": (0.2, 0.3)}
    rows = [
        row
        | dict(zip(("adjusted_r2_low", "adjusted_r2_high"), ends[row["term"]], strict=True))
        | {"adjusted_r2": sum(ends[row["term"]]) / 2}
        for row in private.results.tables["permanova"]
    ]
    (verdict,) = verdicts(private.results.model_copy(update={"tables": {"permanova": rows}}))
    assert verdict.outcome == outcome


def test_finding_nothing_under_noise_is_no_all_clear(private):
    results = changed(private.results, "permanova", p_value=0.3, adjusted_r2_high=0.123)
    (verdict,) = verdicts(changed(results, "identifiability", balanced_accuracy_low=0))
    assert verdict.tone == "unknown" and "could hide a site effect of 12.3" in verdict.advice


def test_the_location_harmonizer_is_judged_like_any_other(private):
    found = findings_in(changed(private.results, "identifiability", balanced_accuracy_low=0.5))
    (left,) = (concern for concern in found if concern.rule == "still_identifiable")
    assert left.harmonization == "location"


def test_only_a_site_sees_its_true_size_and_what_it_has_spent(private):
    own, shared = ((private.group.out / "node-0" / at).read_text() for at in ("report.html", "consortium/report.html"))
    assert "In truth 300 took part" in own and "of 9 is spent" in own
    assert "In truth" not in shared and "is spent" not in shared and "<td>ε = 9, δ = 1e-05" in shared
