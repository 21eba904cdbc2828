"""The refusals of features that cannot be joined to people name the cause, and their advice works as typed."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from fedaudit.config.site import Data
from fedaudit.errors import InputError
from fedaudit.inputs.joining import features_by_site

IDS = [f"sub-{number:03d}" for number in range(1, 7)]
PEOPLE = [SimpleNamespace(id=participant, values={"site": "NYU"}) for participant in IDS]
X = np.random.default_rng(0).normal(size=(len(IDS), 4))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(source):
    return features_by_site(Path(source), PEOPLE, (), Data(participants=Path("p.tsv")))["NYU"].values


def refusal(source):
    with pytest.raises(InputError) as error:
        read(source)
    return str(error.value)


def advice(text):
    return re.findall(r"'(\S*\{id\}\S*)'", text)


def save(form, values):
    for number, row in enumerate(values, 1):
        path = Path(form.format(f"{number:03d}"))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, z=row)


@pytest.mark.parametrize("source", ["NYU.csv", "{site}.csv"])
@pytest.mark.parametrize("column", ["eventname", "occasion"])
@pytest.mark.parametrize("change", [0, 1])
def test_two_visits_are_refused_by_the_column_that_tells_them_apart(source, column, change):
    first = pd.DataFrame(X).assign(src_subject_id=IDS, **{column: "baseline_year_1_arm_1"})
    second = pd.DataFrame(X + change).assign(src_subject_id=IDS, **{column: "2_year_follow_up_y_arm_1"})
    pd.concat([first, second]).to_csv("NYU.csv", index=False)
    text = refusal(source)
    assert f"differ in {column} ('baseline_year_1_arm_1' and '2_year_follow_up_y_arm_1')" in text
    assert "site" not in text
    first.to_csv("NYU.csv", index=False)
    assert np.array_equal(read(source), X)


def test_rows_that_differ_in_a_date_are_not_called_alike():
    visits = [pd.DataFrame(X).assign(participant_id=IDS, day=day) for day in ("2020-01-31", "2022-02-01")]
    pd.concat(visits).to_csv("x.csv", index=False)
    assert "text in day tells them apart" in refusal("x.csv")


@pytest.mark.parametrize("choice", ["", ":z"])
@pytest.mark.parametrize("folder", ["d", "my.data/run [1]"])
def test_a_narrower_pattern_works_as_typed(folder, choice):
    save(folder + "/ROI_FisherZ_sub-{}.npz", X)
    save(folder + "/ROI_sub-{}.npz", 2 * X)
    patterns = re.findall("'(.*?)'", refusal(f"{folder}/ROI_*{{id}}.npz{choice}"))
    assert patterns == [f"{folder}/ROI_FisherZ_{{id}}.npz{choice}", f"{folder}/ROI_{{id}}.npz{choice}"]
    assert np.array_equal(read(patterns[0]), X)
    assert np.array_equal(read(patterns[1]), 2 * X)


def test_advice_for_one_sites_files_says_to_keep_the_place_of_the_site():
    save("NYU/sub-{}_cls.npz", X)
    save("NYU/sub-{}_mean.npz", X)
    assert "write {site} for NYU" in refusal("{site}/{id}_*.npz")


@pytest.mark.parametrize(
    ("form", "pattern", "better"),
    [
        ("d/resultsROI_Subject{}_Condition001.npz", "d/*{id}*.npz", "d/*Subject{id}*.npz"),
        ("d/S{}rest.npz", "d/S{id}*.npz", "d/S{id}rest*.npz"),
        ("d/Subject{}/z.npz", "d/{id}/z.npz", "d/Subject{id}/z.npz"),
    ],
)
def test_an_id_inside_a_word_gets_a_pattern_that_works(form, pattern, better):
    save(form, X)
    text = refusal(pattern)
    assert "not a whole word" in text
    assert advice(text) == [better]
    assert np.array_equal(read(better), X)


def test_other_peoples_files_get_no_pattern():
    save("d/Subject9{}_Condition001.npz", X)
    text = refusal("d/*{id}*.npz")
    assert text.startswith("No file matches d/*{id}*.npz")
    assert not advice(text)
