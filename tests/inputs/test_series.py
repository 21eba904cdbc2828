import subprocess
import sys

import numpy as np
import pytest
from scipy.signal import periodogram

from fedaudit.embedding.extraction import series_features
from fedaudit.embedding.series import alff, fnc
from fedaudit.errors import InputError
from fedaudit.inputs.timeseries import read_series

VALUES = np.random.default_rng(0).normal(size=(60, 3)).round(4)


def write(path, values=VALUES, header="", delimiter="\t", lead=""):
    lines = [lead + delimiter.join(map(str, row)) for row in values]
    if header:
        lines.insert(0, header)
    path.write_bytes("\r\n".join(lines).encode())
    return path


@pytest.mark.parametrize(
    ("options", "regions"),
    [
        ({}, None),
        ({"delimiter": "  "}, None),
        ({"header": "0\t1\t2"}, ("0", "1", "2")),
        ({"header": "0.0\t1.0\t2.0"}, ("0", "1", "2")),
        ({"header": "1\t2.00e+00\t3.00e+00"}, ("1", "2", "3")),
        ({"header": "#10\t#11\t#17"}, ("10", "11", "17")),
        ({"header": "# a b c", "delimiter": " "}, ("a", "b", "c")),
        ({"header": "# made by a pipeline, on a Tuesday", "delimiter": " "}, None),
        ({"header": "File\tSub-brick\ta  \tb  \tc  ", "lead": "x.nii\t0[?]\t"}, ("a", "b", "c")),
        ({"header": ",a,b,c", "delimiter": ",", "lead": "5,"}, ("a", "b", "c")),
    ],
)
def test_layouts_read_alike(tmp_path, options, regions):
    series = read_series(write(tmp_path / "s.1D", **options))
    assert series.regions == regions and np.array_equal(series.values, VALUES)


@pytest.mark.parametrize(
    ("pattern", "regions", "flat"),
    [("Caltech*", 200, 118), ("Pitt*", 111, 0), ("*rest_1*", 116, 0), ("*Schaefer*", 100, 0)],
)
def test_real_files(shared, pattern, regions, flat):
    (path,) = (shared / "data/formats/timeseries").glob(pattern)
    values = read_series(path).values
    assert values.shape == (len(path.read_text().splitlines()) - 1, regions)
    assert (np.ptp(values, axis=0) == 0).sum() == flat


def test_a_bad_cell_and_a_cut_line_are_named(tmp_path):
    path = write(tmp_path / "s.1D")
    path.write_text(path.read_text().replace(str(VALUES[4, 1]), "oops"))
    with pytest.raises(InputError, match="line 5, column 2: 'oops'"):
        read_series(path)
    with pytest.raises(InputError, match="line 61: 1 cells"):
        read_series(write(path, [*VALUES, [0.5]]))


@pytest.mark.parametrize(("rows", "form"), [([30], "#DIV/0!"), ([31], "lost"), (range(60), "{} mV")])
def test_a_damaged_first_region_is_not_taken_for_a_label(tmp_path, rows, form):
    cells = VALUES.astype(object)
    cells[rows, 0] = [form.format(value) for value in VALUES[rows, 0]]
    with pytest.raises(InputError, match=f"line {rows[0] + 1}, column 1"):
        read_series(write(tmp_path / "s.tsv", cells))


@pytest.mark.parametrize(("header", "regions"), [("", None), ("seconds\ta\tb\tc", ("a", "b", "c"))])
def test_a_clock_is_no_region_whatever_its_name(tmp_path, header, regions):
    series = read_series(write(tmp_path / "s.tsv", np.column_stack([np.arange(60) * 0.72, VALUES]).round(4), header))
    assert series.regions == regions and np.array_equal(series.values, VALUES)


@pytest.mark.parametrize(
    ("header", "names"), [("", ["Insula_L", "Insula_R", "Vermis"]), ("ROI" + "\tt" * 60, [2001, 2002, 2101])]
)
def test_a_row_for_each_region_is_refused(tmp_path, header, names):
    with pytest.raises(InputError, match="a row for each region"):
        read_series(
            write(tmp_path / "s.tsv", [[name, *row] for name, row in zip(names, VALUES.T, strict=True)], header)
        )


def test_a_last_column_of_remarks_is_passed_over(tmp_path):
    cells = np.column_stack([VALUES.astype(object), ["", "moved", "fine"] * 20])
    series = read_series(write(tmp_path / "s.tsv", cells, "a\tb\tc\tremark"))
    assert series.regions == ("a", "b", "c") and np.array_equal(series.values, VALUES)


def test_fnc_is_pearson_and_zero_for_a_flat_region():
    r = np.corrcoef(VALUES.T)
    assert fnc(np.column_stack([VALUES, np.full(60, 0.1)])) == pytest.approx([r[0, 1], r[0, 2], 0, r[1, 2], 0, 0])


@pytest.mark.parametrize(
    ("frames", "tr", "bins"), [(100, 2, (2, 16)), (120, 2.5, (3, 24)), (77, 1.96, (2, 12)), (40, 8, (4, 20))]
)
def test_alff_follows_the_periodogram_with_edge_bins(rng, frames, tr, bins):
    series = rng.normal(5, size=(frames, 4))
    power = periodogram(series, 1 / tr, axis=0)[1]
    np.testing.assert_allclose(alff(series, tr), np.sqrt(power[bins[0] : bins[1] + 1]).mean(axis=0))


def test_nodes_whose_regions_are_in_different_orders_name_the_same_features(tmp_path):
    files = (
        write(tmp_path / "1.tsv", VALUES, "#2\t#10\t#11"),
        write(tmp_path / "2.tsv", VALUES[:, ::-1], "#11\t#10\t#2"),
    )
    here, there = (series_features({"p": [path]}, {}, ["fnc"])[0]["fnc"] for path in files)
    assert here.columns == ("2~10", "2~11", "10~11") and here.columns_hash == there.columns_hash
    np.testing.assert_allclose(here.values[:, here.order], there.values[:, there.order])


def test_runs_are_matched_by_region_and_averaged_after_the_features(tmp_path):
    runs = [write(tmp_path / "1.tsv", VALUES[:30], "a\tb\tc"), write(tmp_path / "2.tsv", VALUES[30:, ::-1], "c\tb\ta")]
    features, _ = series_features({"p": runs}, {"p": 2}, ["fnc"])
    assert features["fnc"].columns == ("a~b", "a~c", "b~c")
    np.testing.assert_allclose(features["fnc"].values[0], (fnc(VALUES[:30]) + fnc(VALUES[30:])) / 2)


def test_every_file_that_cannot_be_used_is_named_at_once(tmp_path):
    files = {
        "a": [write(tmp_path / "cut.tsv", [*VALUES, [0.5]]), write(tmp_path / "narrow.tsv", VALUES[:, :2])],
        "b": [write(tmp_path / "good.tsv")],
        "c": [write(tmp_path / "brief.tsv", VALUES[:4])],
    }
    files["a"].insert(1, files["b"][0])
    with pytest.raises(InputError) as raised:
        series_features(files, dict.fromkeys(files, 2), ["fnc", "alff"])
    cut, narrow, brief = raised.value.parts
    assert "cut.tsv, line 61" in cut
    assert "narrow.tsv has 2 regions" in narrow
    assert "Participant c: 4 frames" in brief


def test_two_regions_of_one_name_are_refused_in_every_file(tmp_path):
    files = {name: [write(tmp_path / f"{name}.tsv", header="x\ty\tx")] for name in "ab"}
    with pytest.raises(InputError, match=r"(?s)a\.tsv gives two regions the same name.*b\.tsv gives two"):
        series_features(files, {}, ["fnc"])


def test_ready_series_need_no_library_for_images_or_models():
    script = "import sys, fedaudit.embedding.extraction; print({'nibabel', 'nilearn', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
