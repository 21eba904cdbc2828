"""A study's method is looked up by name, and what is said about it comes from that method."""

import pytest

from fedaudit.config.study import Study
from fedaudit.coordinator.progress import expected_rounds
from fedaudit.errors import InputError
from fedaudit.harmonizers.registry import check_harmonizers, plugin_methods
from fedaudit.harmonizers.study import harmonizations, method_of
from fedaudit.harmonizers.wording import describe_harmonizers, exactness_of_files


def study_with(**harmonizers):
    return Study.model_validate(
        {
            "features": ["x"],
            "variables": {"age": {}, "sex": {"levels": ["F", "M"]}, "diagnosis": {"levels": ["control", "patient"]}},
            "nodes": {name: {"sites": [name], "key": name} for name in "AB"},
            "harmonizers": harmonizers,
        }
    )


def test_an_unknown_method_is_named_with_the_choices_and_fits_nothing():
    study = study_with(mine={"method": "kombat"})
    assert plugin_methods(study) == ["kombat"]
    with pytest.raises(InputError, match=r"mine has the method kombat.*align, blend, combat, covbat, leace"):
        check_harmonizers(study)
    with pytest.raises(InputError, match="kombat"):
        method_of(study, "mine")


@pytest.mark.parametrize(
    ("method", "key", "value"), [("combat", "components", 3), ("covbat", "reference", "A"), ("align", "reference", "A")]
)
def test_an_option_that_the_method_would_ignore_is_refused(method, key, value):
    study = study_with(mine={"method": method, key: value})
    with pytest.raises(InputError, match=f"mine sets {key}.*{method}"):
        check_harmonizers(study)
    with pytest.raises(InputError, match=f"mine sets {key}.*{method}"):
        method_of(study, "mine")


def test_the_built_in_methods_share_one_sentence():
    study = study_with(
        a={"reference": "A", "fit_on": "control", "knots": {"age": [8, 12.5, 20]}},
        b={"method": "covbat", "empirical_bayes": "none", "mean_only": True},
        c={"method": "align"},
    )
    sentences, references = describe_harmonizers(study)
    assert sentences == [
        "Features were harmonized by distributed ComBat (Johnson et al. 2007; Fortin et al. 2018; Chen et al. 2022a), "
        "with age and sex preserved, fitted on the training participants [a: parametric empirical Bayes, location and "
        "scale, reference site A, fitted on the level control alone, a spline in age with knots at 8, 12.5 and 20; b: "
        "no empirical Bayes, location only, then CovBat (Chen et al. 2022b); c: parametric empirical Bayes, location "
        "and scale, then alignment of the leading components' covariances]."
    ]
    assert [source.split(",")[0] for source in references] == ["Chen", "Chen", "Fortin", "Johnson"]
    assert len(describe_harmonizers(study_with(a={})).references) == 3
    assert plugin_methods(study) == []
    assert "Those of b, c are approximate" in exactness_of_files(study)


def test_a_method_that_is_not_installed_is_said_to_be_undescribed():
    study = study_with(mine={"method": "elsewhere"})
    (sentence,), references = describe_harmonizers(study)
    assert "plug-in elsewhere" in sentence and "not installed" in sentence and "ComBat" not in sentence
    assert references == []
    assert harmonizations(study) == ["none", "mine"]


@pytest.mark.parametrize(("settings", "more"), [({"reference": "A"}, 2), ({"method": "covbat"}, 4)])
def test_each_method_says_how_many_rounds_it_takes(settings, more):
    plain = expected_rounds(study_with(mine={}), {"x": 10})
    assert expected_rounds(study_with(mine=settings), {"x": 10}) == plain + more
