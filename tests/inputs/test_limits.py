"""Files that would fill the memory if they were read to the end."""

import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

from fedaudit.errors import InputError
from fedaudit.inputs.feature_tables import read_features
from fedaudit.inputs.limits import MIB, MOST_BYTES
from fedaudit.inputs.rows import read_rows


def refused(path, message):
    with pytest.raises(InputError, match=message):
        read_features(path, ["1"])


@pytest.mark.parametrize("name", ["x.csv.gz", "x.xlsx.gz", "x.npy.gz", "x.parquet.gz"])
def test_a_gzip_bomb_of_ten_gigabytes(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(b"0" * MIB) * 10_000)
    refused(tmp_path / name, "more than 100 times its size")


def test_endless_empty_lines(tmp_path):
    (tmp_path / "x.csv.gz").write_bytes(gzip.compress(b"\n" * MIB) * 1000)
    refused(tmp_path / "x.csv.gz", "1,000,000 rows")


@pytest.mark.parametrize(("rows", "columns"), [(1_000_001, 2), (600_000, 500)])
def test_long_text_is_refused_before_its_rows_are_parsed(tmp_path, rows, columns):
    """Parsing would stop at the first of these rows, which is cut short."""
    (tmp_path / "x.csv").write_text("id" + ",f" * columns + "\n" + "1,25\n" * rows)
    refused(tmp_path / "x.csv", "The limits for such a file")


def test_a_large_file_and_a_long_line(tmp_path):
    with (tmp_path / "x.csv").open("wb") as file:
        for size, message in (MOST_BYTES + 1, "more than 4,096 MiB"), (MOST_BYTES, "longer than the limit of 32 MiB"):
            file.truncate(size)  # a hole, which takes no space
            refused(tmp_path / "x.csv", message)


@pytest.mark.parametrize("name", ["x.xlsx", "x.npz"])
def test_a_zip_bomb(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 20 * MIB)
    refused(tmp_path / name, "more than 100 times its size")


def test_a_small_workbook_whose_cells_lie_far_apart(tmp_path):
    book = openpyxl.Workbook()
    for row in range(1, 1000):
        book.active.cell(row, 16384, 1)
    book.save(tmp_path / "x.xlsx")
    refused(tmp_path / "x.xlsx", "5,000,000 cells")


def test_an_array_whose_header_claims_terabytes(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    (tmp_path / "x.npy").write_bytes(header.getvalue())
    refused(tmp_path / "x.npy", "250,000,000 cells")


def test_parquet_with_too_many_rows(tmp_path):
    pyarrow.parquet.write_table(pyarrow.table({"id": np.zeros(1_000_001, "i1")}), tmp_path / "x.parquet")
    refused(tmp_path / "x.parquet", "1,000,001 rows")


@pytest.mark.parametrize("name", ["x.csv", "x.xlsx"])
def test_the_header_is_none_of_the_rows(tmp_path, monkeypatch, name):
    monkeypatch.setattr("fedaudit.inputs.limits.MOST_ROWS", 30)
    save = pd.DataFrame.to_csv if name == "x.csv" else pd.DataFrame.to_excel
    table = pd.DataFrame({"id": range(1, 32), "a": 0.5})
    save(table[:30], tmp_path / name, index=False)
    assert read_features(tmp_path / name, ["30"]).ids == ("30",)
    save(table, tmp_path / name, index=False)
    refused(tmp_path / name, "has more than 30 rows")


def test_a_million_rows_and_a_header_pass_the_count_of_lines(tmp_path):
    (tmp_path / "x.csv").write_text("id,a\n" + "1,25\n" * 1_000_000)
    assert next(read_rows(tmp_path / "x.csv")).cells == ["id", "a"]
