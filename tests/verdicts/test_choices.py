"""Which harmonizer the report recommends, for results whose numbers are set by the test and for a real run."""

import pandas as pd
import pytest

from fedaudit.config.harmonizers import Harmonizer
from fedaudit.report.summary import summary
from fedaudit.report.tables import concluded, write_tables
from fedaudit.verdicts.choices import choices, sharing_warning
from fedaudit.verdicts.verdict import verdicts
from tests.consortium import consortium, embeddings, people
from tests.report.conftest import changed

CHANCE = 0.25


def with_numbers(audit, site, age=None, shares=None, site_p=1e-5):
    """The results of alff alone. For each harmonization: the site's accuracy ± 0.05, age's R² ± 0.1, site's share."""
    results = audit.results
    harmonizers = {name: Harmonizer(method=name) for name in site if name != "none"}
    study = results.study.model_copy(update={"features": ("alff",), "harmonizers": harmonizers})
    tables = {"identifiability": [], "biology": [], "permanova": []}
    of_alff = {name: [row for row in results.tables[name] if row["features"] == "alff"] for name in tables}
    for name, accuracy in site.items():
        limits = {"balanced_accuracy_low": accuracy - 0.05, "balanced_accuracy_high": accuracy + 0.05}
        probe = {"harmonization": name, "balanced_accuracy": accuracy, "chance": CHANCE, **limits}
        tables["identifiability"].append(of_alff["identifiability"][0] | probe)
        r2 = (age or {}).get(name, 0.4)
        kept = {"variable": "age", "metric": "r2", "value": r2, "low": r2 - 0.1, "high": r2 + 0.1, "chance": 0}
        tables["biology"].append(of_alff["biology"][0] | kept | {"harmonization": name, "within_sites": True})
        share = (shares or {}).get(name, 0.2 if name == "none" else 0.02)
        test = {"harmonization": name, "rows": "test", "term": "site", "adjusted_r2": share}
        tables["permanova"].append(of_alff["permanova"][0] | test)
    tables["permanova"].append(of_alff["permanova"][0] | {"p_value": site_p})
    return results.model_copy(update={"study": study, "tables": tables})


def chosen(results):
    return tuple(choice.harmonization for choice in choices(results))


@pytest.mark.parametrize(
    ("numbers", "modelling", "sharing"),
    [
        ({"site": {"none": 0.8, "combat": 0.75}}, "combat", None),
        ({"site": {"none": 0.8, "combat": 0.26}}, "combat", None),
        ({"site": {"none": 0.8, "combat": 0.75, "blend": 0.35}}, "blend", "blend"),
        ({"site": {"none": 0.8, "combat": 0.38, "blend": 0.35}}, "combat", "blend"),
        ({"site": {"none": 0.8, "combat": 0.75, "blend": 0.6}}, "blend", None),
        ({"site": {"none": 0.8, "combat": 0.75, "blend": 0.3}, "age": {"blend": 0.2}}, "combat", "blend"),
        ({"site": {"none": 0.8, "combat": 0.5}, "age": {"combat": 0.2}}, "none", None),
        ({"site": {"none": 0.4, "combat": 0.7}}, "none", None),
        ({"site": {"none": 0.8, "combat": 0.78}, "shares": {"combat": 0.15}}, "none", None),
        ({"site": {"none": 0.26, "combat": 0.6}, "site_p": 0.5}, "none", "none"),
        ({"site": {"none": 0.26, "combat": 0.6}}, "none", None),
    ],
)
def test_the_choice_follows_site_found_and_biology_kept(audit, numbers, modelling, sharing):
    assert chosen(with_numbers(audit, **numbers)) == (modelling, sharing)


def test_a_loss_of_biology_is_named_where_a_harmonizer_is_chosen_all_the_same(audit):
    _, sharing = choices(with_numbers(audit, {"none": 0.8, "blend": 0.3}, age={"blend": 0.2}))
    assert sharing.harmonization == "blend" and "loses some of age" in sharing.reason


def test_the_classifiers_alone_choose_nothing(audit):
    tables = {name: rows for name, rows in audit.results.tables.items() if name in ("classifiers", "permanova")}
    assert set(chosen(audit.results.model_copy(update={"tables": tables}))) == {None}


def test_a_projection_clears_nothing_for_sharing(audit):
    results = with_numbers(audit, {"none": 0.8, "blend": 0.26})
    features = {name: one.model_copy(update={"projected_to": 3}) for name, one in results.provenance.features.items()}
    provenance = results.provenance.model_copy(update={"features": features})
    assert chosen(results.model_copy(update={"provenance": provenance})) == ("blend", None)


def test_every_page_warns_against_sharing_combats_output(audit):
    warning = sharing_warning(audit.results.study)
    assert "combat" in warning and warning in summary(audit.results)
    for page in (audit.out / "report.html", audit.group.out / "node-0/report.html"):
        assert warning in page.read_text()
    assert sharing_warning(with_numbers(audit, {"none": 0.8, "blend": 0.3}).study) is None


@pytest.mark.parametrize(
    ("outcome", "words"),
    [("remains", "A real site effect remains"), ("not_detected", "No site effect was"), ("cannot_tell", "cannot tell")],
)
def test_the_verdict_says_what_the_twin_test_found(audit, outcome, words):
    identified = changed(audit.results, "identifiability", balanced_accuracy_low=0.3)
    for verdict in verdicts(changed(identified, "twin_test", outcome=outcome, p_value=0.04)):
        assert [words in detail for detail in verdict.details if "twin test" in detail] == [True]


def test_a_run_with_blend_recommends_it_for_sharing(tmp_path, rng):
    frame = people(rng, (90, 90, 90, 90))
    harmonizers = {"combat": {}, "blend": {"method": "blend"}}
    options = {"analyses": ["leakage"], "components": 5, "policy": {"allow_full_width": True}}
    results = consortium(tmp_path, frame, embeddings(rng, frame, 40), harmonizers=harmonizers, **options).run()
    write_tables(concluded(results), tmp_path / "tables")
    written = pd.read_csv(tmp_path / "tables/choices.tsv", sep="\t").set_index("purpose").harmonization
    assert written["sharing"] == "blend" and written["modelling"] in harmonizers
