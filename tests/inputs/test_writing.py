import numpy as np

from fedaudit.files import Exact, write_table
from fedaudit.inputs.feature_tables import FeatureSet, read_features, write_features


def test_a_cell_is_written_by_its_type(tmp_path):
    cells = [None, -3, -1 / 3, Exact([-1 / 3, 2.0]), "=1+1", 'say "hi"', "two\rlines", "Zürich"]
    write_table(tmp_path / "t.tsv", [cells])
    expected = 'n/a\t-3\t-0.333333333333\t-0.3333333333333333\t2.0\t\'=1+1\t"say ""hi"""\t"two\rlines"\tZürich\n'
    assert (tmp_path / "t.tsv").read_bytes().decode() == expected


def test_guarded_labels_and_exact_numbers_are_read_back(tmp_path, rng):
    written = FeatureSet(("=a", "-b", 'c"d'), ("@x", "y\tz"), rng.normal(size=(3, 2)) * [1e-9, 1e9])
    write_features(written, tmp_path / "f.tsv")
    read = read_features(tmp_path / "f.tsv", written.ids)
    assert (read.ids, read.columns) == (written.ids, written.columns)
    assert np.array_equal(read.values, written.values)
