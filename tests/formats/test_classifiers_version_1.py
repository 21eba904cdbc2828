"""Classifiers of synthetic features after ComBat, one site's fit, and what they predicted for 8 of its people.

Never change or regenerate anything in classifiers_v1/.
"""

from pathlib import Path

import pandas as pd
import pytest

import fedaudit

STORED = Path(__file__).with_name("classifiers_v1")


@pytest.mark.parametrize("name", ["lda", "logistic", "rbf", "qda"])
def test_a_stored_classifier_predicts_what_it_did(name):
    people, x, stored = (pd.read_csv(STORED / f"{file}.tsv", sep="\t") for file in ("participants", "x", "predictions"))
    predicted = fedaudit.predict(STORED / "classifiers.npz", people, x, classifier=name, fits=STORED / "fit.npz")
    expected = stored[stored.classifier == name].drop(columns="classifier").reset_index(drop=True)
    assert len(expected) == 8
    pd.testing.assert_frame_equal(predicted, expected, atol=1e-9)
