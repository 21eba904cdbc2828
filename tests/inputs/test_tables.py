import gzip

import numpy as np
import pytest

from fedaudit.config.site import Data
from fedaudit.config.study import Variable
from fedaudit.errors import InputError
from fedaudit.inputs.feature_tables import FeatureSet, read_features, write_features
from fedaudit.inputs.patterns import find_files
from tests.inputs.reading import read_participants

VARIABLES = {"age": Variable(range=(0, 120)), "sex": Variable(levels=("F", "M"))}
PARTICIPANTS = "participant_id,site,age,sex\nsub-01,A,10.5,F\nsub-02,B,31.25,M\n"
FEATURES = "participant_id,a,b\nsub-01,1.5,-2e-3\nsub-02,0.25,4\n"
AS_SAVED = {
    "tabs": lambda text: text.replace(",", "\t"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "empty rows": lambda text: text.replace("\n", "\n,,\n\n"),
    "title": lambda text: "Export of May\n\n" + text,
    "header": lambda text: text.replace("participant_id", " Participant ID ").replace("age", "AGE "),
    "spaces": lambda text: text.replace(",", ", "),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
}


def participants(tmp_path, text, **settings):
    (tmp_path / "p.csv").write_bytes(text.encode())
    return read_participants(Data(participants=tmp_path / "p.csv", **settings), VARIABLES, ["A", "B"])


def features(tmp_path, text, ids=("sub-01", "sub-02")):
    (tmp_path / "x.csv.gz").write_bytes(gzip.compress(text.encode()))
    return read_features(tmp_path / "x.csv.gz", ids, ["age"])


@pytest.mark.parametrize("change", AS_SAVED.values(), ids=AS_SAVED)
def test_files_as_people_save_them(tmp_path, change):
    assert [person.values for person in participants(tmp_path, change(PARTICIPANTS))] == [
        {"site": "A", "age": 10.5, "sex": "F"},
        {"site": "B", "age": 31.25, "sex": "M"},
    ]
    found = features(tmp_path, change(FEATURES))
    assert (found.columns, found.values.tolist()) == (("a", "b"), [[1.5, -0.002], [0.25, 4]])


@pytest.mark.parametrize("word", ["m", "male", "Male", " M "])
def test_sex_in_words(tmp_path, word):
    assert participants(tmp_path, PARTICIPANTS.replace(",M", f",{word}"))[1].values["sex"] == "M"


@pytest.mark.parametrize("mark", ["", " ", "n/a", "N/A", "-999", "-9999"])
def test_missing_is_missing(tmp_path, mark):
    assert participants(tmp_path, PARTICIPANTS.replace("10.5", mark))[0].values["age"] is None


def test_a_sites_own_headers_and_codes(tmp_path):
    text = "ScanDir ID,site,age,Gender\n7,3,10,0\n8,5.0,11,1\n"
    columns, codes = (
        {"participant_id": "ScanDirID", "sex": "gender"},
        {"sex": {"0": "F", "1": "M"}, "site": {"3": "A", "5": "B"}},
    )
    found = participants(tmp_path, text, columns=columns, codes=codes)
    assert [(person.id, person.values["site"], person.values["sex"]) for person in found] == [
        ("7", "A", "F"),
        ("8", "B", "M"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",M", ",1", r"(?s)line 3, participant sub-02: sex is '1'.*data.codes.sex"),
        ("10.5", "89+", r"'89\+', which is not a number"),
        ("10.5", "126", "outside the range 0 to 120"),
        ("10.5", '"1,234"', "comma"),
        ("10.5", "10,5", "5 cells under a header of 4"),
        (",31.25,M", "", "2 cells under a header of 4"),
        ("sub-02,B", "sub-01,A", "sub-01 twice"),
        ("sub-02,B", "1,A", "both sub-01 and 1"),
        ("sub-02", "", "id is missing"),
        (",sex", ",geschlecht", "no column sex"),
        ("participant_id", "name", "no header"),
        (PARTICIPANTS, "", "is empty"),
    ],
)
def test_bad_participants_are_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        participants(tmp_path, PARTICIPANTS.replace(old, new))


def test_features_are_joined_by_id_and_covariates_passed_over(tmp_path):
    found = features(tmp_path, ",id,a,Age\n0,2,20,9\n1,003,,9\n2,9,90,9\n3,1,10,9\n", ["sub-01", "sub-02", "sub-03"])
    assert (found.ids, found.columns, found.values.tolist()) == (("sub-01", "sub-02"), ("a",), [[10], [20]])


def test_a_second_id_column_is_no_feature(tmp_path):
    assert features(tmp_path, "participant_id,Subject,a\nsub-01,1,0.5\nsub-02,2,1.5\n").columns == ("a",)


def test_a_comma_before_three_digits_is_a_decimal_mark_only_if_another_cell_shows_it(tmp_path):
    assert features(tmp_path, "id;a;b\n1;1,234;5\n2;7;0,5\n").values.tolist() == [[1.234, 5], [7, 0.5]]
    for other, message in ("5", "may be a decimal mark"), ("0.5", "with a point"), ("1.234,5", "with a point"):
        with pytest.raises(InputError, match=message):
            features(tmp_path, f"id;a;b\n1;1,234;5\n2;7;{other}\n")


@pytest.mark.parametrize("cell", ["", "NaN", "inf", "high", "-999", "1e300"])
def test_a_bad_cell_is_named_by_file_participant_and_column(tmp_path, cell):
    with pytest.raises(
        InputError, match=r"x.csv.gz: participant sub-02 has no usable number in column a.*delete the row"
    ):
        features(tmp_path, FEATURES.replace("0.25", cell))


@pytest.mark.parametrize("name", ["x.tsv", "x.npz"])
def test_written_features_come_back_to_the_bit(tmp_path, rng, name):
    written = FeatureSet(("007", 'a"b'), ("x,y", "z\tw"), rng.normal(size=(2, 2)) + 1e6)
    write_features(written, tmp_path / name)
    found = read_features(tmp_path / name, written.ids)
    assert (found.ids, found.columns) == (written.ids, written.columns) and np.array_equal(found.values, written.values)


def test_files_are_found_by_whole_ids(tmp_path):
    folder = tmp_path / "data [v2]"
    folder.mkdir()
    for name in ("sub-001_run-1.tsv", "sub-001_run-2.tsv", "sub-011_run-1.tsv", "a_1_run-1.tsv", "a_1_2_run-1.tsv"):
        (folder / name).touch()
    found = find_files("{id}_*.tsv", ["1", "2", "a_1", "a_1_2"], folder)
    assert {participant: [path.name for path in paths] for participant, paths in found.items()} == {
        "1": ["sub-001_run-1.tsv", "sub-001_run-2.tsv"],
        "a_1": ["a_1_run-1.tsv"],
        "a_1_2": ["a_1_2_run-1.tsv"],
    }
