"""The same participants and features in every container, against the arrays that were saved."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from fedaudit.config.site import Data
from fedaudit.config.study import Variable
from fedaudit.errors import InputError
from fedaudit.inputs.feature_tables import FeatureSet, read_features, write_features
from fedaudit.inputs.timeseries import read_series
from tests.inputs.reading import read_participants

IDS = ["sub-007", "sub-012", "sub-130"]
X = np.array([[1.5, -2e-3, 7], [0.1, 4, -1e-9], [123456.789, 0, 0.333]])
FRAME = pd.DataFrame(
    {
        "Subject ID": [7, 12, 130],
        "0": X[:, 0],
        "Age": [10.5, 31, None],
        "1": X[:, 1],
        "remark": ["fine", None, 'moved, "a lot"\nat the end'],
        "2": X[:, 2],
        "sex": ["F", "male", "M"],
    }
)


def packed(path):
    path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    return path.with_name(f"{path.name}.gz")


def assert_holds_x(path):
    found = read_features(path, IDS)
    assert (found.ids, found.columns) == (tuple(IDS), ("0", "1", "2"))
    assert np.array_equal(found.values, X)


TABLES = {
    "x.csv": lambda path: FRAME.to_csv(path),
    "x.TSV": lambda path: FRAME.astype({"Subject ID": float}).to_csv(path, sep="\t", index=False),
    "x.txt": lambda path: FRAME.to_csv(path, sep=";", decimal=",", index=False),
    "x.xlsx": lambda path: FRAME.to_excel(path, startrow=2, startcol=1, index=False),
    "x.parquet": lambda path: FRAME.set_axis([5, 9, 2]).to_parquet(path),
    "indexed.parquet": lambda path: FRAME.set_index("Subject ID").to_parquet(path),
}


@pytest.mark.parametrize("pack", [lambda path: path, packed], ids=["plain", "gzipped"])
@pytest.mark.parametrize("name", TABLES)
def test_one_table_serves_as_participants_and_as_features(tmp_path, name, pack):
    TABLES[name](tmp_path / name)
    assert_holds_x(path := pack(tmp_path / name))
    people = read_participants(Data(participants=path), {"age": Variable(), "sex": Variable(levels=("F", "M"))}, ["A"])
    assert [(p.values["age"], p.values["sex"]) for p in people] == [(10.5, "F"), (31, "M"), (None, "M")]


def test_embeddings_as_arrays_and_as_a_column_of_lists(tmp_path):
    np.savez(tmp_path / "a.npz", ids=IDS, values=X)
    np.savez_compressed(tmp_path / "b.npz", subject_ids=[130.0, 12.0, 7.0], embeddings=X[::-1])
    np.save(tmp_path / "c.npy", np.vstack([X, np.full(3, np.nan)]))
    (tmp_path / "c.ids.txt").write_text("participant_id\r\n7\r\n12\r\n130\r\n131\r\n")
    pd.DataFrame({"id": [*IDS, "131"], "embedding": [*X, None]}).to_parquet(tmp_path / "d.parquet")
    for name in ("a.npz", "b.npz", "c.npy", packed(tmp_path / "c.npy"), "d.parquet"):
        assert_holds_x(tmp_path / name)
    assert read_features(tmp_path / "d.parquet", ["7", "131"]).ids == ("7",)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"values": X}, r"no ids.*x\.ids\.txt"),
        ({"ids": IDS[:2], "values": X}, r"2 ids and 3 columns, but values of \(3, 3\)"),
        ({"ids": np.array(IDS, dtype=object), "values": X}, "Python objects.*dtype=str"),
        ({"ids": IDS, "cls": X, "mean": X}, "one matrix.*cls of shape.*mean of shape"),
        ({"ids": IDS, "values": X[:, :, None]}, r"\(3, 3, 1\), which is no square matrix for each"),
        ({"ids": IDS, "values": X * 1j}, "one matrix of numbers.*complex"),
    ],
)
def test_arrays_that_cannot_be_joined_are_explained(tmp_path, arrays, message):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_features(tmp_path / "x.npz", IDS)


VECTORS = {
    "npy": lambda path, row: np.save(path, row[None]),
    "npz": lambda path, row: np.savez(path, embedding=row),
    "txt": lambda path, row: np.savetxt(path, row),
    "csv": lambda path, row: np.savetxt(path, row[None], delimiter=","),
    "tsv": lambda path, row: pd.DataFrame([row]).to_csv(path, sep="\t"),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_a_file_for_each_participant(tmp_path, kind):
    (folder := tmp_path / "model [v2]").mkdir()
    for participant, row in zip(("7", "0012", "sub-130"), X, strict=True):
        VECTORS[kind](folder / f"{participant}_emb.{kind}", row)
    assert_holds_x(folder / f"{{id}}_*.{kind}")


def test_a_participants_runs_are_matched_by_name_and_averaged(tmp_path):
    (tmp_path / "7_1.csv").write_text("participant_id,a,b\nsub-07,1,10\n")
    (tmp_path / "7_2.csv").write_text("b,a\n20.5,2\n")
    assert read_features(tmp_path / "{id}_*.csv", IDS).values.tolist() == [[1.5, 15.25]]
    for text, message in [
        ("a,b,c\n1,2,3", "7_2.csv has 3 features, but .*7_1.csv has 2"),
        ("a,c\n1,2", "lacks the feature b"),
        ("id,a,b\n12,1,2", "named for participant sub-007, but holds the id 12"),
        ("0.5,0.25\n1.5,2.5", "one row or one column"),
        ("a,b\n-999,2", "no usable number in column a"),
    ]:
        (tmp_path / "7_2.csv").write_text(text)
        with pytest.raises(InputError, match=message):
            read_features(tmp_path / "{id}_*.csv", IDS)


def test_a_workbooks_other_sheets_are_passed_over_unless_they_list_participants(tmp_path):
    with pd.ExcelWriter(tmp_path / "x.xlsx") as book:
        pd.DataFrame({"variable": ["age"], "meaning": ["years"]}).to_excel(book, sheet_name="codebook")
        FRAME.to_excel(book, sheet_name="North")
    assert_holds_x(tmp_path / "x.xlsx")
    book = openpyxl.load_workbook(tmp_path / "x.xlsx")
    book.copy_worksheet(book["North"]).title = "South"
    book.save(tmp_path / "x.xlsx")
    with pytest.raises(InputError, match="on the sheets North, South"):
        read_features(tmp_path / "x.xlsx", IDS)


def test_series_in_a_workbook_and_beside_a_clock(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    frame.to_excel(tmp_path / "s.xlsx", index=False)
    frame.rename_axis("Time (s)").to_csv(tmp_path / "s.csv")
    for name in ("s.xlsx", "s.csv"):
        series = read_series(tmp_path / name)
        assert series.regions == ("a", "b", "c") and np.array_equal(series.values, X)


@pytest.mark.parametrize("name", ["x.csv.gz", "x.xlsx", "x.parquet", "x.npz", "x.npy", "x.xls", "absent.csv"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name.replace("absent", "other")).write_bytes(b"PK\x03\x04\xff" * 20)
    with pytest.raises(InputError, match=name):
        read_features(tmp_path / name, IDS)


@pytest.mark.parametrize("damage", [lambda data: data[:-40], lambda data: data[:500] + bytes(9) + data[509:]])
def test_a_cut_or_corrupt_gzip_file_gives_no_rows(tmp_path, rng, damage):
    np.savetxt(tmp_path / "s.txt", rng.normal(size=(50, 8)))
    (tmp_path / "s.txt.gz").write_bytes(damage(packed(tmp_path / "s.txt").read_bytes()))
    with pytest.raises(InputError, match=r"s\.txt\.gz"):
        read_series(tmp_path / "s.txt.gz")


def test_an_unclosed_quote_swallows_no_rows(tmp_path):
    (tmp_path / "x.csv").write_text('id,a,remark\n7,1,"moved\n12,2,fine\n')
    with pytest.raises(InputError, match="line 2: a quote"):
        read_features(tmp_path / "x.csv", IDS)


def test_bulk_parsing_gives_pythons_own_floats(tmp_path, rng):
    values = rng.normal(size=(600, 500)) * 10.0 ** rng.integers(-320, 12, (600, 500))
    cells = [[f"{value:.{3 + row % 20}e}" for value in line] for row, line in enumerate(values.tolist())]
    cells[550][:4] = "+1.5", " 2 ", ".5", "\N{MINUS SIGN}3."
    lines = [["id", *(f"f{n}" for n in range(500))], *([str(row), *line] for row, line in enumerate(cells))]
    (tmp_path / "x.csv").write_text("\n".join(map(",".join, lines)), encoding="utf-8")
    ids = [str(row) for row in range(600)]
    found = read_features(tmp_path / "x.csv", ids)
    assert found.values.tolist() == [[float(c.replace("\N{MINUS SIGN}", "-")) for c in line] for line in cells]
    write_features(FeatureSet(found.ids, found.columns, values), tmp_path / "x.tsv")
    assert np.array_equal(np.loadtxt(tmp_path / "x.tsv", skiprows=1)[:, 1:], values)


def test_written_labels_are_no_formulas_and_come_back(tmp_path):
    write_features(FeatureSet(("=1+1",), ("@a",), np.array([[-1.0]])), tmp_path / "x.tsv")
    assert (tmp_path / "x.tsv").read_text() == "participant_id\t'@a\n'=1+1\t-1.0\n"
    found = read_features(tmp_path / "x.tsv", ["=1+1"])
    assert (found.ids, found.columns) == (("=1+1",), ("@a",))
