from pathlib import Path

import numpy as np
import pytest

from fedaudit.config import templates
from fedaudit.config.base import load
from fedaudit.config.policy import Policy, warnings
from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.errors import InputError
from fedaudit.files import file_name
from tests.consortium import consortium, embeddings, people

ROOT = Path(__file__).parents[2]


def test_the_annotated_files_load_with_paths_beside_them():
    assert load(Study, ROOT / "coordinator/study.toml").target == "diagnosis"
    assert load(Site, ROOT / "sites/site.toml").data.participants.parent == ROOT / "sites"


@pytest.mark.parametrize("key", Policy.model_fields)
def test_the_site_file_gives_each_policy_setting_its_one_definition(key):
    comments = " ".join(line.removeprefix("# ") for line in templates.SITE.splitlines())
    assert f"{Policy.definition(key)} {key} =" in comments


@pytest.mark.parametrize(
    ("key", "value"),
    [("allow_wide", True), ("max_columns_per_person", None), ("allow_dominant", None), ("allow_full_width", True)],
)
def test_a_loose_setting_gets_one_warning_that_quotes_its_definition(key, value):
    strict = {"max_columns_per_person": 0.05, "allow_dominant": False}
    assert not warnings(Policy(**strict))
    (warning,) = warnings(Policy(**strict | {key: value}))
    assert warning.startswith(key) and Policy.definition(key) in warning


def test_a_site_that_leaves_allow_dominant_unset_is_told_what_the_clipped_form_can_show():
    (warning,) = warnings(Policy(max_columns_per_person=0.05))
    risk = warning.removesuffix(Policy.definition("allow_dominant"))
    assert "clipped form" in risk and "one extreme person" in risk


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("covariates =", "covarites =", r"unknown key 'covarites'; the keys are .*covariates"),
        ('covariates = ["age", "sex"]', 'covariates = ["diagnosis"]', "cannot be a covariate"),
        (
            'covariates = ["age", "sex"]',
            'covariates = ["iq"]',
            r"'iq' is not among the variables \(age, sex, diagnosis\)",
        ),
        ('# reference = "North"', 'reference = "Nort"', "reference site 'Nort' is none of: East, North, South 1"),
        ("format_version = 1", "format_version = 2", "format_version"),
        ("seed = 0", "seed = zero", r"not valid TOML.*line \d+"),
    ],
)
def test_mistakes_in_a_study_are_named(tmp_path, old, new, message):
    (tmp_path / "study.toml").write_text((ROOT / "coordinator/study.toml").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load(Study, tmp_path / "study.toml")


def test_a_drawn_split_is_stratified_seeded_and_independent_of_row_order(tmp_path, rng):
    frame = people(rng, (40, 60)).drop(columns="split")
    x, order = embeddings(rng, frame), rng.permutation(100)
    first, shuffled, reseeded = (
        consortium(tmp_path, frame.iloc[rows], x[rows], {"A": ["S0"], "B": ["S1"]}, seed=seed).cohorts[0]
        for rows, seed in ((np.arange(100), 0), (order, 0), (order, 1))
    )
    assert sorted(first.variables["diagnosis"][first.parts == "test"]) == ["control"] * 6 + ["patient"] * 6
    assert list(first.parts) == list(shuffled.parts) != list(reseeded.parts)


def test_identical_rows_are_pointed_out_at_the_site(tmp_path, rng):
    frame = people(rng)
    x = embeddings(rng, frame)
    x[1] = x[0]
    (note,) = consortium(tmp_path, frame, x).cohorts[0].notes
    assert "sub-P00000X, sub-P00001X have identical x" in note


def test_labels_become_single_distinct_file_names():
    labels = ["..", "a/b", "a%2Fb", "a\\b", "北京 1", "Peking_1"]
    assert [file_name(label) for label in labels] == ["%2E.", "a%2Fb", "a%252Fb", "a%5Cb", "北京 1", "Peking_1"]
