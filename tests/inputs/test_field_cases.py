"""Inputs that break other tools in this field, from a node's files to its cohorts."""

import numpy as np
import pandas as pd
import pytest

from fedaudit.config.site import Data
from fedaudit.config.study import Study
from fedaudit.errors import InputError
from fedaudit.site.loading import load_cohorts

VARIABLES = {"age": {"range": [5, 90]}, "sex": {"levels": ["F", "M"]}}
PEOPLE = "participant_id,site,age,sex\nsub-01,A,10,F\nsub-02,A,20,M\nsub-03,B,30,F\nsub-04,B,40,M\n"
FEATURES = "participant_id,a,b\nsub-01,1,10\nsub-02,2,20\nsub-03,3,30\nsub-04,4,40\n"
CLEAN = {"A": [(10, "F", 1, 10), (20, "M", 2, 20)], "B": [(30, "F", 3, 30), (40, "M", 4, 40)]}
SERIES = np.random.default_rng(0).normal(size=(2, 40, 3)).round(5)


def study_of(features, sites=("A", "B"), **settings):
    nodes = {"here": {"sites": sites, "key": "1"}, "there": {"sites": ["elsewhere"], "key": "2"}}
    return Study.model_validate({"features": [features], "variables": VARIABLES, "nodes": nodes, **settings})


def load(folder, people=PEOPLE, features=FEATURES, **data):
    """Each site's rows as (age, sex, a, b), and the notes for the operator."""
    (folder / "x.csv").write_text(features)
    if people:
        (folder / "p.csv").write_text(people)
        data["participants"] = folder / "p.csv"
    cohorts, notes = load_cohorts(study_of("x"), Data(features={"x": folder / "x.csv"}, **data), ["A", "B"])
    rows = {
        c.site: list(zip(*c.variables.values(), *c.features["x"].values.T[c.features["x"].order], strict=True))
        for c in cohorts
    }
    return rows, notes


def fnc_of(folder, files):
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    (folder / "p.csv").write_text(PEOPLE)
    data = Data(participants=folder / "p.csv", timeseries="{id}_*.1D", folder=folder)
    (cohort, _), notes = load_cohorts(study_of("fnc"), data, ["A", "B"])
    return cohort.features["fnc"], notes


def text_of(values, header="", lead="", end="\n"):
    lines = [lead + "\t".join(map(str, row)) for row in values]
    return end.join([header, *lines] if header else lines)


def pearson(values):
    return np.corrcoef(values.T)[np.triu_indices(3, 1)]


def test_sites_as_numbers_and_in_another_order(tmp_path):
    header, *lines = PEOPLE.replace(",A,", ",10,").replace(",B,", ",3.0,").splitlines()
    assert load(tmp_path, "\n".join([header, *lines[::-1]]), codes={"site": {"10": "A", "3": "B"}}) == (CLEAN, [])


def test_rows_and_columns_are_joined_by_name_or_not_at_all(tmp_path):
    assert load(tmp_path, features="b,Subject,a\n40,0004,4\n10,1,1\n30,sub-3,3\n20,02,2\n") == (CLEAN, [])
    with pytest.raises(InputError, match="both sub-01 and 001"):
        load(tmp_path, features=FEATURES + "001,5,50\n")


def test_an_id_twice_is_an_error_and_a_row_twice_a_warning(tmp_path):
    with pytest.raises(InputError, match=r"p\.csv lists sub-01 twice"):
        load(tmp_path, PEOPLE.replace("sub-02", "sub-01"))
    (note,) = load(tmp_path, features=FEATURES.replace("2,20", "1,10"))[1]
    assert "sub-01, sub-02 have identical x" in note


def test_the_copied_rows_of_a_real_table_are_named(shared):
    table = pd.read_csv(path := shared / "data/fcon1000/fcon1000.csv", index_col=0)
    copies = table.index[table.drop(columns=["age", "sex", "site"]).duplicated(keep=False)]
    sites = list(table.site.unique())
    study = study_of("x", sites, variables={"age": {}}, covariates=[])
    _, notes = load_cohorts(study, Data(participants=path, features={"x": path}), sites)
    named = " ".join(note for note in notes if "identical" in note)
    assert len(copies) and {participant for participant in table.index if participant in named} == set(copies)


def test_sex_in_words_is_understood_and_numbers_take_each_sites_mapping(tmp_path):
    assert load(tmp_path, PEOPLE.replace(",F", ",Female").replace("20,M", "20,m").replace(",M", ",male"))[0] == CLEAN
    (tmp_path / "A.csv").write_text("id,age,sex\n1,10,0\n2,20,1\n")
    (tmp_path / "B.csv").write_text("id,age,sex\n3,30,1\n4,40,2\n")
    sites = {site: {"participants": tmp_path / f"{site}.csv"} for site in "AB"}
    sites["A"]["codes"] = {"sex": {"0": "F", "1": "M"}}
    with pytest.raises(InputError, match=r"(?s)B\.csv.*sex is '1'.*data\.codes\.sex"):
        load(tmp_path, None, sites=sites)
    sites["B"]["codes"] = {"sex": {"1": "F", "2": "M"}}
    assert load(tmp_path, None, sites=sites) == (CLEAN, [])


@pytest.mark.parametrize("mark", ["", " ", "n/a", "N/A", "-999", "-9999"])
def test_whoever_lacks_a_value_is_left_out_and_named(tmp_path, mark):
    rows, notes = load(tmp_path, PEOPLE.replace(",20,", f",{mark},").replace("30,F", f"30,{mark}"))
    assert rows == {"A": CLEAN["A"][:1], "B": CLEAN["B"][1:]}
    assert notes == [f"Participant sub-0{n} is left out for lack of {name}." for n, name in ((2, "age"), (3, "sex"))]


def test_a_capped_age_and_an_age_in_months_are_named_together(tmp_path):
    with pytest.raises(InputError, match=r"(?s)sub-02: age is '240', outside the range 5 to 90.*sub-04: age is '89\+'"):
        load(tmp_path, PEOPLE.replace(",20,", ",240,").replace(",40,", ",89+,"))


@pytest.mark.parametrize("mark", ["0.0", "n/a", ""])
def test_a_region_without_signal_shifts_no_column(tmp_path, mark):
    lost = SERIES[1].astype(object)
    lost[:, 0] = mark
    found, notes = fnc_of(tmp_path, {"1_a.1D": text_of(SERIES[0], "a\tb\tc"), "2_a.1D": text_of(lost, "a\tb\tc")})
    np.testing.assert_allclose(found.values, [pearson(SERIES[0]), [0, 0, pearson(SERIES[1])[2]]])
    assert "Participant sub-02 has no signal in 1 of 3 regions." in notes


def test_a_region_that_was_dropped_from_one_file_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"2_a\.1D has 2 regions, but .*1_a\.1D has 3"):
        fnc_of(tmp_path, {"1_a.1D": text_of(SERIES[0]), "2_a.1D": text_of(SERIES[1, :, 1:])})


@pytest.mark.parametrize(
    "layout",
    [{}, {"end": "\r\n"}, {"header": "0\t1\t2"}, {"header": "#10\t#11\t#12"}, {"lead": "rest_1.1D\t0[?]\t"}],
    ids=["no header", "CRLF", "numbers", "marked numbers", "leading text"],
)
def test_series_read_alike_and_runs_are_averaged_after_the_features(tmp_path, layout):
    files = {"1_a.1D": text_of(SERIES[0], **layout), "1_b.1D": text_of(SERIES[1] + 100, **layout)}
    found, _ = fnc_of(tmp_path, files | {"2_a.1D": text_of(SERIES[1])})
    np.testing.assert_allclose(found.values, [(pearson(SERIES[0]) + pearson(SERIES[1])) / 2, pearson(SERIES[1])])
