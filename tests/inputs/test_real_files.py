"""Files as real tools and sites wrote them, against pandas."""

import numpy as np
import pandas as pd
import pytest

from fedaudit.config.site import Data
from fedaudit.config.study import Variable
from fedaudit.embedding.extraction import series_features
from fedaudit.embedding.series import fnc
from fedaudit.errors import InputError
from fedaudit.inputs.feature_tables import read_features
from fedaudit.inputs.levels import levels_in
from fedaudit.inputs.numbers import Numbers
from fedaudit.inputs.rows import read_rows
from fedaudit.inputs.timeseries import read_series
from tests.inputs.reading import read_participants

VARIABLES = {
    "age": Variable(range=(0, 120)),
    "sex": Variable(levels=("F", "M")),
    "diagnosis": Variable(levels=("control", "patient")),
}


def by_pandas(path, **options):
    return pd.read_csv(path, engine="python", **options)


def test_every_column_of_every_bids_participants_file(shared):
    paths = sorted((shared / "data/formats/participants").iterdir())
    assert len(paths) == 5
    for path in paths:
        expected = by_pandas(path, sep="\t", index_col=0)
        variables = {
            name: Variable() if column.dtype.kind in "if" else Variable(levels=levels_in(column.dropna()))
            for name, column in expected.items()
        }
        people = read_participants(Data(participants=path), variables, ["A"])
        found = pd.DataFrame([p.values for p in people], pd.Index([p.id for p in people], name="participant_id"))
        pd.testing.assert_frame_equal(found.drop(columns="site"), expected, check_dtype=False, check_exact=True)


def test_every_time_series(shared):
    paths = [path for path in (shared / "data/formats/timeseries").iterdir() if path.suffix != ".json"]
    assert len(paths) == 6
    for path in paths:
        expected = by_pandas(path, sep="\t").select_dtypes("number")
        series = read_series(path)
        assert series.regions == tuple(name.strip(" #") for name in expected.columns)
        assert np.array_equal(series.values, expected)


def test_every_confounds_table(shared):
    paths = sorted((shared / "data/formats/confounds").glob("*.tsv"))
    assert len(paths) == 2
    for path in paths:
        header, *rows = read_rows(path)
        expected = by_pandas(path, sep="\t")
        assert header.cells == list(expected.columns)
        np.testing.assert_array_equal(Numbers(path).read_all(rows, range(header.width)), expected)


def test_the_sites_own_phenotype_files(shared):
    codes = {"sex": {"0": "F", "1": "M"}, "diagnosis": {"0": "control", **dict.fromkeys("123", "patient")}}
    columns = {"participant_id": "ScanDir ID", "sex": "Gender", "diagnosis": "DX"}
    paths = sorted((shared / "data/adhd200/phenotypes").iterdir())
    assert len(paths) == 9
    for path in paths:
        table = by_pandas(path)
        with_site = codes | {"site": {str(table.Site[0]): "A"}}
        people = read_participants(Data(participants=path, columns=columns, codes=with_site), VARIABLES, ["A"])
        assert [(int(p.id), p.values["age"], p.values["sex"], p.values["diagnosis"]) for p in people] == [
            (row[1], row.Age, {0: "F", 1: "M"}.get(row.Gender), "patient" if row.DX else "control")
            for row in table.itertuples()
        ]
        with pytest.raises(InputError, match=r"(?s)sex is '[01]'.*\[data.codes.sex\]"):
            read_participants(Data(participants=path, columns=columns), VARIABLES, ["A"])


def test_features_and_covariates_in_one_real_table(shared):
    expected = by_pandas(path := shared / "data/fcon1000/fcon1000.csv", index_col=0)
    found = read_features(path, list(expected.index))
    expected = expected.drop(columns=["age", "sex", "site"])
    assert found.columns == tuple(expected.columns) and np.array_equal(found.values, expected)


def test_regions_without_signal_keep_their_columns_and_are_reported(shared):
    (path,) = (shared / "data/formats/timeseries").glob("Caltech*")
    features, notes = series_features({"51478": [path]}, {}, ["fnc"])
    assert notes == ["Participant 51478 has no signal in 118 of 200 regions."]
    found = dict(zip(features["fnc"].columns, features["fnc"].values[0], strict=True))
    table = by_pandas(path, sep="\t")
    assert len(found) == 19900 and found["1~3"] == 0
    assert found["3~6"] == pytest.approx(table["#3"].corr(table["#6"]))


def test_three_real_runs_are_averaged(shared):
    paths = sorted((shared / "data/formats/timeseries").glob("sfnwmrda*"))
    features, _ = series_features({"p": paths}, {}, ["fnc"])
    runs = [fnc(by_pandas(path, sep="\t").iloc[:, 2:].to_numpy()) for path in paths]
    np.testing.assert_allclose(features["fnc"].values[0], np.mean(runs, axis=0), atol=1e-14)
