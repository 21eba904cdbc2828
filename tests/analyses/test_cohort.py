import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.consortium import consortium, embeddings, one, people, table


def cohort_of(out, frame, **settings):
    x = np.random.default_rng(0).normal(size=(len(frame), 2))
    return consortium(out, frame, x, analyses=["cohort"], harmonizers={}, **settings).run()


def with_moments(published, rng):
    """People who have exactly the published means, standard deviations and counts."""
    sites = []
    for site in published.itertuples():
        sites.append(
            pd.DataFrame(
                {
                    "site": site.site,
                    "age": site.age_mean + site.age_sd * stats.zscore(rng.normal(size=site.n), ddof=1),
                    "sex": rng.permutation(["M"] * site.male + ["F"] * site.female),
                    "diagnosis": ["control"] * site.control + ["patient"] * site.patient,
                }
            )
        )
    frame = pd.concat(sites, ignore_index=True)
    return frame.assign(participant_id=frame.index.astype(str))


@pytest.mark.parametrize("dataset", ["FBIRN", "ADHD-200"])
def test_the_papers_p_values(shared, tmp_path, rng, dataset):
    published, pairs = (
        pd.read_csv(shared / f"data/paper/{name}.tsv", sep="\t", dtype=dict.fromkeys(texts, str)).query(
            "dataset == @dataset", local_dict={"dataset": dataset}
        )
        for name, texts in (("cohorts", ["site"]), ("pairwise", ["site_a", "site_b", "p_bonferroni"]))
    )
    results = cohort_of(tmp_path, with_moments(published, rng))
    ours = {
        (r.variable, frozenset([r.site_a, r.site_b])): r.p_bonferroni
        for r in table(results, "cohort_pairs").itertuples()
    }
    assert len(pairs) == {"FBIRN": 42, "ADHD-200": 108}[dataset]
    for pair in pairs.itertuples():
        p = ours[pair.variable, frozenset([pair.site_a, pair.site_b])]
        if pair.p_bonferroni == "<0.0001":
            assert p < 1e-4
        else:  # the published ages are rounded, which moves Welch's test by up to 6 %
            assert p == pytest.approx(float(pair.p_bonferroni), abs=1e-4, rel=0.06 if pair.variable == "age" else 0)
    if dataset == "FBIRN":
        omnibus = table(results, "cohort_tests", across="site").set_index("variable").p_value
        assert omnibus.to_dict() == pytest.approx({"age": 0.0032, "sex": 0.0185, "diagnosis": 0.9894}, abs=1e-4)


def test_every_test_equals_scipy(tmp_path, rng):
    frame = people(rng)
    frame["sex"] = rng.choice(["F", "M"], len(frame))
    frame["diagnosis"] = rng.choice(["a", "b", "c"], len(frame))
    results = cohort_of(tmp_path, frame)
    for across, variable in (("site", "sex"), ("site", "diagnosis"), ("diagnosis", "sex")):
        counts, row = (
            pd.crosstab(frame[across], frame[variable]),
            one(results, "cohort_tests", variable=variable, across=across),
        )
        assert (row.statistic, row.p_value) == pytest.approx(tuple(stats.chi2_contingency(counts))[:2])
        assert row.effect_size == pytest.approx(stats.contingency.association(counts))
        assert list(table(results, "cohort", by=across, variable=variable).n) == list(counts.to_numpy().ravel())
    for across in ("site", "diagnosis"):
        ages, row = frame.groupby(across).age, one(results, "cohort_tests", variable="age", across=across)
        assert (row.statistic, row.p_value) == pytest.approx(tuple(stats.f_oneway(*(own for _, own in ages))))
        np.testing.assert_allclose(
            table(results, "cohort", by=across, variable="age")[["mean", "sd"]], ages.agg(["mean", "std"])
        )
    for pair in table(results, "cohort_pairs", variable="age").itertuples():
        welch = stats.ttest_ind(
            frame.age[frame.site == pair.site_a], frame.age[frame.site == pair.site_b], equal_var=False
        )
        assert pair.p_bonferroni == pytest.approx(min(1, 6 * welch.pvalue))


def test_a_withheld_count_is_in_no_table_test_or_total(tmp_path, rng):
    frame = people(rng)
    outcomes = []
    for women in (1, 2):
        frame.loc[frame.site == "S0", "sex"] = ["F", "M"] * women + ["M"] * (40 - 2 * women)
        frame.loc[2, "sex"], frame.loc[4, "sex"] = "M", "F" if women == 2 else "M"
        group = consortium(
            tmp_path / str(women),
            frame,
            np.ones((len(frame), 1)),
            analyses=["cohort"],
            harmonizers={},
            policies={"S0": {"min_count": 5}},
        )
        outcomes.append((group.run().tables, group.nodes["S0"].gate.plan.counts))
    (tables, counts), (other_tables, other_counts) = outcomes
    assert counts == other_counts and tables.keys() == other_tables.keys()
    for name, rows in tables.items():
        # Other data are mixed by another rotation, so the last digits differ.
        pd.testing.assert_frame_equal(pd.DataFrame(other_tables[name]), pd.DataFrame(rows), rtol=1e-12, atol=0)
    assert [row["n"] for row in tables["cohort"] if (row["group"], row["variable"]) == ("S0", "sex")] == [None] * 2


def test_small_counts_of_the_target_do_not_come_back_through_predictions(tmp_path, rng):
    frame = people(rng, (40, 47, 53, 61, 50))
    frame.loc[(frame.site == "S0") & (frame.index > 5), "diagnosis"] = "control"
    group = consortium(tmp_path, frame, embeddings(rng, frame), policies={"S0": {"min_count": 5}})
    results = group.run()
    assert table(results, "cohort", by="diagnosis", variable="age").n.isna().all()
    assert "S0" not in set(table(results, "leave_one_site_out").site)
    counts = [d for entry in group.nodes["S0"].ledger.entries() for d in entry.disclosures if d.release == "counts"]
    by_level = [
        d
        for d in counts
        if d.statistic not in ("site_predictions", "site_hits", "wide_hits", "demographic_predictions")
    ]
    assert by_level and all(disclosure.masked_with >= 2 for disclosure in by_level)


def test_sites_of_one_sex_or_one_diagnosis_are_pointed_out(tmp_path, rng):
    frame = people(rng)
    frame.loc[frame.site == "S0", "diagnosis"] = "control"
    frame.loc[frame.site == "S1", "sex"] = "M"
    notes = [note for note in cohort_of(tmp_path, frame).coded_notes if note.code == "one_level_at_site"]
    assert [note.sites for note in notes] == [("S0",), ("S1",)]
    assert "diagnosis" in notes[0].text and "sex" in notes[1].text
