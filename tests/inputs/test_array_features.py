"""Embeddings in binary files are joined by id, and never guessed at."""

import numpy as np
import pytest
import torch

from fedaudit.errors import InputError
from fedaudit.inputs.feature_tables import read_features
from tests.inputs.binary_files import WRITERS, save_hdf5, save_v7, save_v73

IDS = ["sub-007", "sub-012", "sub-130"]
X = np.random.default_rng(0).normal(size=(3, 5))
formats = pytest.mark.parametrize("name", WRITERS)


def assert_holds(path, values=X):
    features = read_features(path, IDS)
    assert features.ids == tuple(IDS)
    assert np.array_equal(features.values, values)
    assert features.account and not any(participant in " ".join(features.account) for participant in IDS)
    return features


def refused(path, message):
    with pytest.raises(InputError, match=message):
        read_features(path, IDS)


@formats
@pytest.mark.parametrize(
    "content",
    [
        {"subjects": IDS[::-1], "cls": X[::-1]},
        {"subject_ids": np.array([130.0, 12, 7]), "cls": X[::-1], "age": np.array([31.0, 25, 40])},
        {"ids": IDS, "cls": X.T},
        {"ids": IDS, "cls": X[:, None, :]},
        {"sub_130": X[2], "sub_7": X[0], "sub_12": X[1], "sub_99": X[1]},
    ],
    ids=["text", "numbers", "columns", "batches", "keys"],
)
def test_one_file_for_everyone(tmp_path, name, content):
    WRITERS[name](tmp_path / name, content)
    assert_holds(tmp_path / name)


@formats
def test_ids_beside_the_file(tmp_path, name):
    WRITERS[name](tmp_path / name, {"cls": X[::-1].copy()})
    refused(tmp_path / name, r"never matched by position.*\.ids\.txt")
    (tmp_path / name).with_suffix(".ids.txt").write_text("130\n12\n7\n")
    assert_holds(tmp_path / name)


@formats
def test_several_arrays_are_named_and_one_can_be_chosen(tmp_path, name):
    WRITERS[name](tmp_path / name, {"ids": IDS, "cls": X, "mean": -X})
    refused(tmp_path / name, f"cls of shape.*mean of shape.*{name}:cls")
    features = assert_holds(tmp_path / f"{name}:mean", -X)
    assert "Other arrays are passed over: cls." in features.account
    refused(tmp_path / f"{name}:max", "It holds .*cls of shape")


@formats
def test_a_file_for_each_person(tmp_path, name):
    for participant, row in zip(IDS, X, strict=True):
        content = {"subject": [participant], "cls": row[None], "mean": -row, "tr": np.array([2.0])}
        WRITERS[name](tmp_path / f"{participant}_{name}", content)
    refused(tmp_path / f"{{id}}_{name}", "cls of shape.*mean of shape")
    assert_holds(tmp_path / f"{{id}}_{name}:cls")
    WRITERS[name](tmp_path / f"sub-012_{name}", {"subject": ["sub-130"], "cls": X[2]})
    refused(tmp_path / f"{{id}}_{name}:cls", "holds the id sub-130")


@pytest.mark.parametrize("save", [save_v7, save_v73])
def test_a_matlab_struct_with_named_columns(tmp_path, save):
    save(tmp_path / "x.mat", {"study": {"ids": np.array(IDS), "columns": np.array(list("abcde")), "x": X}})
    assert assert_holds(tmp_path / "x.mat").columns == tuple("abcde")


def test_a_group_for_each_person(tmp_path):
    content = {}
    for participant, row in zip(IDS, X, strict=True):
        content |= {f"12/{participant}/cls": row, f"12/{participant}/mean": -row, f"12/{participant}/age": 30}
    save_hdf5(tmp_path / "x.h5", content)
    refused(tmp_path / "x.h5", "several arrays for sub-007.*x.h5:cls")
    assert_holds(tmp_path / "x.h5:mean", -X)
    save_hdf5(tmp_path / "x.h5", {"7/rest": X[0], "12/rest": X[1], "130/nback": X[2]})
    refused(tmp_path / "x.h5", "unlike arrays.*nback, rest")


def test_each_group_has_its_own_ids(tmp_path):
    save_hdf5(tmp_path / "x.h5", {"a/ids": IDS, "a/x": X, "b/ids": IDS[::-1], "b/x": -X[::-1]})
    assert_holds(tmp_path / "x.h5:b/x", -X)


def test_the_places_in_a_list_are_no_ids(tmp_path):
    torch.save([torch.ones(2), torch.ones(3), torch.ones(4)], tmp_path / "x.pt")
    with pytest.raises(InputError, match="never matched by position"):
        read_features(tmp_path / "x.pt", ["0", "1", "2"])
