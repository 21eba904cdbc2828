"""Feature tables as R, pandas, FreeSurfer and MRIQC save them, against the values that were saved."""

import csv

import numpy as np
import pandas as pd
import pytest

from fedaudit.errors import InputError
from fedaudit.inputs.feature_tables import all_rows, read_features
from fedaudit.inputs.frames import features_table
from tests.inputs.reading import features_in

N = 40
IDS = [f"sub-{number}" for number in range(101, 101 + N)]
X = np.random.default_rng(0).normal(size=(N, 3))
TABLE = pd.DataFrame({"participant_id": IDS, "a": X[:, 0], "b": X[:, 1], "c": X[:, 2]})
SHUFFLED = np.random.default_rng(1).permutation(N)


def from_file(name, save):
    def read(table, folder):
        save(table, folder / name)
        return read_features(folder / name, IDS)

    return read


def from_memory(table, folder):
    return features_in(features_table(table, TABLE.index, IDS, "x").matrix, IDS)


SOURCES = {
    "text": from_file("x.csv", lambda table, path: table.to_csv(path, index=False)),
    "parquet": from_file("x.parquet", lambda table, path: table.to_parquet(path, index=False)),
    "memory": from_memory,
}


@pytest.fixture(params=SOURCES)
def read(request, tmp_path):
    return lambda table: SOURCES[request.param](table, tmp_path)


def assert_holds_x(found, columns=("a", "b", "c")):
    assert (found.ids, found.columns) == (tuple(IDS), columns)
    assert np.array_equal(found.values, X)


@pytest.mark.parametrize("name", ["X", "X.1", "...1", "row.names", "Unnamed: 0.1", "index", "level_0"])
def test_a_row_number_is_known_by_its_name_after_any_selection_of_rows(read, name):
    found = read(TABLE.assign(**{name: SHUFFLED * 1000}))
    assert_holds_x(found)
    assert f"Passed over, as row numbers or ids: {name}." in found.account


COUNTERS = {
    "from one": np.arange(N) + 1,
    "with rows deleted": np.delete(np.arange(N + 6), [3, 4, 9, 20, 30, 31]),
    "with most rows deleted": np.arange(N) ** 2 + 3,
    "stacked": np.arange(N) % 14,
    "sorted afterwards": SHUFFLED,
}


@pytest.mark.parametrize("kind", COUNTERS)
def test_a_row_number_is_known_by_its_values_under_any_name(read, kind):
    assert_holds_x(read(TABLE.assign(nr=COUNTERS[kind])))


def test_the_ids_once_more_are_no_feature(tmp_path):
    ids = [str(number) for number in SHUFFLED * 977 + 5]
    again = {"participant_id": ids, "RID": ids, "rh.aparc.area": [f"sub-{number}" for number in ids]}
    TABLE.assign(**again).to_csv(tmp_path / "x.csv", index=False)
    assert read_features(tmp_path / "x.csv", ids).columns == ("a", "b", "c")


def test_measurements_that_resemble_row_numbers_stay(read, rng):
    counts = {f"count{mean}": rng.poisson(mean, N) for mean in range(1, 200)}
    alike = {"X": X[:, 0], "X1": SHUFFLED * 50, "volume": rng.integers(3000, 5000, N)}
    ranks = {"rank_a": X[:, 0].argsort().argsort(), "rank_b": X[:, 1].argsort().argsort()}
    table = pd.DataFrame({"participant_id": IDS, **counts, **alike, **ranks})
    assert read(table).columns == tuple(table.columns[1:])


def test_a_table_may_be_sorted_by_a_whole_numbered_feature(read):
    table = TABLE.assign(volume=3000 + 57 * SHUFFLED).sort_values("volume")
    assert read(table).columns == ("a", "b", "c", "volume")


def test_a_row_that_holds_only_its_number_is_empty(read):
    table = TABLE.assign(X=range(N))
    table.loc[0, ["a", "b", "c"]] = np.nan
    assert read(table).ids == tuple(IDS[1:])


@pytest.mark.parametrize(
    ("separator", "quoting"), [(" ", csv.QUOTE_NONNUMERIC), (",", csv.QUOTE_NONNUMERIC), ("\t", csv.QUOTE_NONE)]
)
def test_the_short_header_of_write_table(tmp_path, separator, quoting):
    TABLE.set_axis(SHUFFLED.astype(str)).to_csv(tmp_path / "x.txt", sep=separator, quoting=quoting, index_label=False)
    assert_holds_x(read_features(tmp_path / "x.txt", IDS))


def test_a_row_number_that_a_merge_left_empty(read):
    merged = pd.concat([TABLE.assign(nr=range(N)), pd.DataFrame({"participant_id": ["sub-900"]})], ignore_index=True)
    assert_holds_x(read(merged))


@pytest.mark.parametrize("corner", ["", False, "Proband"])
def test_ids_as_row_names(tmp_path, corner):
    table = TABLE.set_index("participant_id").rename_axis(None)
    table.to_csv(tmp_path / "x.csv", index_label=corner)
    assert_holds_x(read_features(tmp_path / "x.csv", IDS))
    table.set_axis(range(101, 101 + N)).to_csv(tmp_path / "x.csv", index_label=corner)
    with pytest.raises(InputError, match="Name the column of ids"):
        read_features(tmp_path / "x.csv", IDS)


def test_a_first_row_of_features_is_no_header(tmp_path):
    TABLE.to_csv(tmp_path / "x.csv", header=False, index=False)
    with pytest.raises(InputError, match="no header"):
        read_features(tmp_path / "x.csv", IDS[1:])


def test_a_decimal_comma_in_every_row_is_no_row_name(tmp_path):
    (tmp_path / "x.csv").write_text("id,a\n1,2,5\n2,1,5\n")
    with pytest.raises(InputError, match="3 cells under a header of 2"):
        read_features(tmp_path / "x.csv", ["1", "2"])


@pytest.mark.parametrize(
    "header",
    [
        *("lh.aparc.thickness", "rh.aparc.a2009s.area", "lh.Schaefer2018_400.volume", "Measure:volume"),
        *("Measure.volume", "bids_name", "SUB_ID", "FILE_ID", "ScanDir ID", "sub", "SubjID"),
    ],
)
def test_the_id_headers_of_tools(read, header):
    assert_holds_x(read(TABLE.rename(columns={"participant_id": header})))


def test_the_subiculum_is_no_id(read):
    assert_holds_x(read(TABLE.rename(columns={"a": "Sub"})), ("Sub", "b", "c"))


@pytest.mark.parametrize("name", ["x.csv", "x.parquet"])
def test_the_sites_own_id_header_comes_first(tmp_path, name):
    save = pd.DataFrame.to_csv if name == "x.csv" else pd.DataFrame.to_parquet
    save(TABLE, tmp_path / name, index=False)
    assert_holds_x(read_features(tmp_path / name, IDS, id_header="Proband"))
    save(TABLE.rename(columns={"participant_id": "Proband"}).assign(id=IDS[::-1]), tmp_path / name, index=False)
    found = read_features(tmp_path / name, IDS, id_header="Proband")
    assert_holds_x(found)
    assert found.account == ("The ids are in the column Proband.", "Passed over: id.", "3 features: a, b, c.")


def scans(name, table=TABLE):
    return table.assign(participant_id=[name.format(participant) for participant in IDS])


@pytest.mark.parametrize("name", ["{}_ses-1_task-rest_bold", "{}_T1w", "freesurfer/{}/", "{}_ses-1.long.base"])
def test_rows_named_after_scans(read, name):
    assert_holds_x(read(scans(name)))


def test_abides_file_ids(tmp_path):
    (tmp_path / "x.csv").write_text("FILE_ID,a\nUM_1_0050272,1.5\nPitt_0050003,2.5\n")
    assert read_features(tmp_path / "x.csv", ["50003", "50272"]).values.tolist() == [[2.5], [1.5]]


def test_only_runs_are_averaged(read):
    first = scans("{}_task-rest_run-1_bold")
    found = read(pd.concat([first, scans("{}_task-rest_run-2_bold", TABLE.assign(a=0.0))]))
    assert np.array_equal(found.values, X * [0.5, 1, 1])
    assert "Rows that differ only in their run or phase direction are averaged." in found.account
    with pytest.raises(InputError, match="sub-101 that differ in task-nback, task-rest"):
        read(pd.concat([first, scans("{}_task-nback_run-1_bold")]))
    with pytest.raises(InputError, match="rows of task-nback, task-rest"):
        read(pd.concat([first[:20], scans("{}_task-nback_bold")[20:]]))


def test_scans_of_two_sites_are_not_averaged(tmp_path):
    (tmp_path / "x.csv").write_text("bids_name,site,a\nsub-01_run-1_bold,A,1.5\nsub-01_run-2_bold,B,2.5\n")
    found = all_rows(tmp_path / "x.csv", ["1"], ())
    assert (found.values.tolist(), found.labels) == ([[1.5], [2.5]], {"site": ("A", "B")})


LISTS = {
    "list": lambda row: row.tolist(),
    "NumPy's scalars": lambda row: str(list(row)),
    "array": lambda row: np.array2string(row, precision=20, max_line_width=30),
    "tensor": lambda row: f"tensor([{row.tolist()}], dtype=torch.float64)",
    "R": lambda row: f"c{tuple(row.tolist())}",
    "bars": lambda row: "|".join(map(str, row)),
}


@pytest.mark.parametrize("kind", LISTS)
def test_a_column_of_lists(read, kind):
    table = pd.DataFrame({"id": [*IDS, "x"], "embedding": [*map(LISTS[kind], X), None], "remark": "(fine)"})
    assert_holds_x(read(table), ("0", "1", "2"))


def test_a_long_list_is_read_unless_it_was_cut_short(read, rng):
    values = rng.normal(size=(2, 8000))
    assert np.array_equal(read(pd.DataFrame({"id": IDS[:2], "x": values.tolist()})).values, values)
    with pytest.raises(InputError, match="column x holds lists that were cut short"):
        read(pd.DataFrame({"id": IDS[:2], "x": map(str, values)}))


@pytest.mark.parametrize("corner", ["feature", "participant_id", "lh.aparc.thickness"])
def test_people_as_columns_are_named(tmp_path, corner):
    table = TABLE.set_index("participant_id").T.rename_axis(corner).reset_index()
    for kind in ("text", "parquet"):
        with pytest.raises(InputError, match=r"a column for each participant.*Transpose"):
            SOURCES[kind](table, tmp_path)


def test_numbered_features_are_not_taken_for_numbered_people(tmp_path):
    ids = [str(number) for number in range(1, N + 1)]
    TABLE.assign(participant_id=ids).set_axis(["id", 1, 2, 3], axis=1).to_csv(tmp_path / "x.csv", index=False)
    assert np.array_equal(read_features(tmp_path / "x.csv", ids).values, X)


def test_long_format_is_named(read):
    with pytest.raises(InputError, match=r"long format.*pivot"):
        read(TABLE.melt("participant_id"))


@pytest.mark.parametrize("name", ["X.x", "X.y", "X.1.y", "X.x.x", "X...7", "...1.x", "Unnamed: 0_x", "index_y"])
def test_a_row_number_is_known_by_its_name_after_a_merge(read, name):
    assert_holds_x(read(TABLE.assign(**{name: SHUFFLED % 7})))


@pytest.mark.parametrize("names", [("X.x", "Y.x"), ("X.y", "Y"), ("index_x", "index_y", "index_z")])
def test_axes_are_no_merged_row_numbers(read, names):
    assert read(TABLE.assign(**dict.fromkeys(names, SHUFFLED % 7))).columns == ("a", "b", "c", *names)


STACKED = np.concatenate([np.arange(12), np.arange(15), np.arange(13)])[SHUFFLED]


@pytest.mark.parametrize("first", [0, 1])
def test_stacked_row_numbers_are_known_when_shuffled(read, first):
    found = read(TABLE.assign(nr=STACKED + first))
    assert_holds_x(found)
    assert "Passed over, as row numbers or ids: nr." in found.account


@pytest.mark.parametrize(
    "scores",
    [
        {"decile": SHUFFLED % 10 + 1},
        {"count": np.random.default_rng(2).integers(1, 15, N)},
        {"rank": STACKED, "other_rank": STACKED[::-1]},
    ],
)
def test_scores_are_no_stacked_row_numbers(read, scores):
    assert read(TABLE.assign(**scores)).columns == ("a", "b", "c", *scores)


@pytest.mark.parametrize(
    ("name", "cell"), [("eventname", "2_year_follow_up_y_arm_1"), ("visit", "6 months"), ("scanner", "Prisma_3T")]
)
def test_names_with_digits_are_passed_over(read, name, cell):
    found = read(TABLE.assign(**{name: cell}))
    assert_holds_x(found)
    assert f"Passed over: {name}." in found.account


@pytest.mark.parametrize("cells", ["3 mm", "tensor(3)", ["x1", *["2"] * (N - 1)]])
def test_damaged_numbers_are_no_names(read, cells):
    with pytest.raises(InputError, match="no usable number in column d"):
        read(TABLE.assign(d=cells))
