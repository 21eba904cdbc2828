"""Files that give correlations without any error, though they are not frames by regions as they stand."""

import h5py
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from scipy.io import savemat
from scipy.signal import lfilter

from fedaudit.embedding.extraction import series_features
from fedaudit.errors import InputError
from fedaudit.inputs.timeseries import read_series

LABELS = [2001, 2002, 2101, 2102, 4001, 4002]
NAMES = [f"LH_Net_{number}" for number in range(1, 7)]
ROWS = "a row for each region"


def noise(frames=60, regions=6, seed=0):
    """White noise, with a signal that all regions share."""
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(frames, regions)) + 0.8 * rng.normal(size=(frames, 1))).round(4)


def bold(frames, regions):
    return lfilter([1], [1, -0.6], noise(frames, regions), axis=0).round(4)


def read(folder, table, **options):
    table.to_csv(folder / "s.tsv", sep="\t", **options)
    return read_series(folder / "s.tsv")


R = np.corrcoef(noise().T)
ABOVE = np.triu(np.ones((6, 6), bool), 1)
MATRICES = {
    "correlation": R,
    "fisher": np.where(np.eye(6), np.inf, np.arctanh(R * (1 - np.eye(6)))),
    "covariance": np.cov(100 * noise().T).round(2),
    "upper": np.triu(R, 1),
    "lower with blanks": np.where(ABOVE, np.nan, R),
    "upper with blanks": np.where(ABOVE, R, np.nan),
}


@pytest.mark.parametrize("labels", [None, NAMES, LABELS, range(6)])
@pytest.mark.parametrize("kind", MATRICES)
def test_a_connectivity_matrix_is_no_series(tmp_path, kind, labels):
    table = pd.DataFrame(MATRICES[kind], labels, labels)
    for index in {False, labels is not None}:
        with pytest.raises(InputError, match=r"connectivity matrix.*--features"):
            read(tmp_path, table, header=labels is not None, index=index)


def test_a_matrix_as_a_list_of_pairs_or_an_array_is_no_series(tmp_path):
    with pytest.raises(InputError, match="connectivity matrix"):
        read(tmp_path, pd.DataFrame(R).stack(), header=False)
    savemat(tmp_path / "s.mat", {"ROICorrelation_FisherZ": MATRICES["fisher"]})
    with pytest.raises(InputError, match="connectivity matrix"):
        read_series(tmp_path / "s.mat")


@pytest.mark.parametrize("header", [False, True, [f"V{n}" for n in range(1, 31)], [f"t{n}" for n in range(30)]])
@pytest.mark.parametrize("form", ["LH_Net_{}", "ROI {}", "7Networks_LH_Vis_{}", "V{}", "{}", "{}01", "{}01.0"])
@pytest.mark.parametrize("regions", [8, 24])
def test_rows_that_are_labelled_as_regions_are_refused(tmp_path, regions, form, header):
    labels = [form.format(number) for number in range(1, regions + 1)]
    with pytest.raises(InputError, match=ROWS):
        read(tmp_path, pd.DataFrame(noise(30, regions).T, labels), header=header)


@pytest.mark.parametrize("form", ["{}", "{}[?]", "vol_{:04d}", "t{}", "frame {}", "run1.nii,{}"])
def test_rows_that_are_labelled_as_frames_are_read(tmp_path, form):
    table = pd.DataFrame(noise(30, 40), [form.format(number) for number in range(30)])
    assert np.array_equal(read(tmp_path, table).values, table)


def test_the_numbers_of_frames_that_censoring_left_are_no_region(tmp_path):
    table = pd.DataFrame(noise()).drop([4, 5, 30])
    assert np.array_equal(read(tmp_path, table, header=False).values, table)


@pytest.mark.parametrize("shape", [(120, 40), (60, 200), (80, 80)])
def test_bare_numbers_show_which_way_time_runs(tmp_path, shape):
    raw = bold(*shape) + np.linspace(500, 900, shape[1])
    white = noise(*shape)
    for values in (bold(*shape), raw, white - white.mean(axis=0)):
        np.savetxt(tmp_path / "s.txt", values)
        assert np.array_equal(read_series(tmp_path / "s.txt").values, values)
        np.savetxt(tmp_path / "s.txt", values.T)
        with pytest.raises(InputError, match=ROWS):
            read_series(tmp_path / "s.txt")


@pytest.mark.parametrize("shape", [(20, 20), (30, 116), (200, 24)])
def test_white_noise_is_read_also_when_neighbouring_regions_form_networks(tmp_path, shape):
    for seed in range(10):
        networks = np.repeat(noise(shape[0], 2, seed + 10), shape[1] // 2, axis=1)
        for values in (noise(*shape, seed), noise(*shape, seed) + 3 * networks):
            np.savetxt(tmp_path / "s.txt", values)
            assert np.array_equal(read_series(tmp_path / "s.txt").values, values)


def test_files_of_one_length_and_several_widths_point_to_regions_as_rows(tmp_path):
    for frames in (30, 34):
        np.savetxt(tmp_path / f"{frames}.txt", noise(frames, 24).T)
    with pytest.raises(InputError, match=ROWS):
        series_features({"a": [tmp_path / "30.txt"], "b": [tmp_path / "34.txt"]}, {}, ["fnc"])


@pytest.mark.parametrize("form", ["{}", "{:.1f}", "{:.18e}", "{:.4f}"])
@pytest.mark.parametrize("labels", [LABELS, LABELS[::-1], [17, 53, 10, 49, 11, 50]])
@pytest.mark.parametrize(
    ("values", "index"), [(noise(), False), (noise(), True), ((10 * noise() + 700).round(), False)]
)
def test_a_header_of_labels_is_no_frame(tmp_path, values, labels, form, index):
    table = pd.DataFrame(values, columns=[form.format(label) for label in labels])
    series = read(tmp_path, table, index=index)
    assert series.regions == tuple(map(str, labels)) and np.array_equal(series.values, values)


@pytest.mark.parametrize("first", [0, 1.2])
def test_a_censored_or_bright_first_frame_is_no_header(tmp_path, first):
    values = (noise() + np.arange(700, 100, -100)).round()
    values[0] = (first * values[0]).round()
    series = read(tmp_path, pd.DataFrame(values), header=False, index=False)
    assert series.regions is None and np.array_equal(series.values, values)


def save_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["sub/timeseries"] = values
        file["sub/connectome"] = R


ARRAYS = {
    "s.npy": np.save,
    "s.npz": lambda path, values: np.savez(path, values[None], tr=2.0),
    "s.mat": lambda path, values: savemat(path, {"ROISignals": values}),
    "s.h5": save_hdf5,
    "s.safetensors": lambda path, values: save_file({"x": values}, path),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_series_in_arrays_give_the_bits_of_text(tmp_path, name):
    ARRAYS[name](tmp_path / name, noise())
    np.savetxt(tmp_path / "s.txt", noise())
    features, _ = series_features({"a": [tmp_path / name], "b": [tmp_path / "s.txt"]}, {}, ["fnc"])
    from_array, from_text = features["fnc"].values
    assert np.array_equal(from_array, from_text)
    np.testing.assert_allclose(from_array, R[ABOVE])


@pytest.mark.parametrize("values", [noise(), noise().T])
def test_names_show_which_way_an_array_lies(tmp_path, values):
    np.savez(tmp_path / "s.npz", x=values, labels=NAMES)
    series = read_series(tmp_path / "s.npz")
    assert series.regions == tuple(NAMES) and np.array_equal(series.values, noise())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"raw": noise(), "clean": noise()}, r"raw \(60, 6\), clean \(60, 6\)"),
        ({"runs": np.stack([noise(), noise()])}, "one matrix"),
        ({"x": noise(60, 30).T}, ROWS),
        ({"x": bold(30, 60).T}, ROWS),
        ({"x": np.where(noise() == noise()[4, 2], np.nan, noise())}, "nan in row 5, column 3"),
    ],
)
def test_ambiguous_arrays_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "s.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_series(tmp_path / "s.npz")


@pytest.mark.parametrize("components", [1, 16])
def test_conn_gives_its_regions_in_the_frames_of_the_condition(tmp_path, components):
    def cell(items):
        array = np.empty((1, len(items)), object)
        for place, item in enumerate(items):
            array[0, place] = item
        return array

    weights = np.repeat([1.0, 0.0], [40, 20])[:, None]
    data = [noise(60, 1), noise(60, components), *noise().T[:, :, None], weights]
    names = ["Grey Matter", "White Matter", *NAMES, "Effect of rest"]
    savemat(tmp_path / "s.mat", {"data": cell(data), "names": cell(names), "conditionweights": cell([weights] * 2)})
    series = read_series(tmp_path / "s.mat")
    assert series.regions == tuple(NAMES) and np.array_equal(series.values, noise()[:40])


def test_the_account_tells_files_layout_shape_and_tr(tmp_path):
    paths = [tmp_path / f"7_task-rest_run-{run}.csv" for run in (1, 2)]
    for path, frames in zip(paths, (60, 80), strict=True):
        pd.DataFrame(noise(frames), columns=NAMES).to_csv(path)
    features, _ = series_features({"7": paths}, {"7": 2.5}, ["fnc", "alff"], "the site file")
    assert features["fnc"].account == (
        "Participants have 2 files each, which are taken as runs and averaged. The names say task-rest.",
        "The series have a header, and rows are taken as frames. "
        "Columns of labels, times or remarks that are passed over: 1.",
        "A run has 60 to 80 frames of 6 regions.",
    )
    assert features["alff"].account == (*features["fnc"].account, "The TR is 2.5 s, from the site file.")


def saved(folder, suffix, values):
    path = folder / f"s{suffix}"
    if suffix == ".mat":
        savemat(path, {"ts": values})
    elif suffix == ".npy":
        np.save(path, values)
    else:
        np.savetxt(path, values)
    return path


@pytest.mark.parametrize("suffix", [".txt", ".npy", ".mat"])
@pytest.mark.parametrize("labels", [None, LABELS, [10, 49, 11, 50, 12, 51], range(1, 7)])
@pytest.mark.parametrize("clock", [None, np.arange(1, 61), 0.72 * np.arange(60)])
@pytest.mark.parametrize("signals", [noise(), (900 + 10 * noise()).round()])
def test_region_numbers_and_frame_numbers_are_no_signals_in_any_format(tmp_path, suffix, labels, clock, signals):
    values = signals if clock is None else np.column_stack([clock, signals])
    if labels:
        values = np.vstack([labels if clock is None else [0, *labels], values])
    series = read_series(saved(tmp_path, suffix, values))
    assert np.array_equal(series.values, signals)
    assert series.regions == (labels and tuple(map(str, labels)))


@pytest.mark.parametrize("step", [2, 0.72])
def test_an_array_under_a_row_of_times_is_refused(tmp_path, step):
    with pytest.raises(InputError, match="first row holds times"):
        read_series(saved(tmp_path, ".npy", np.vstack([step * np.arange(30), noise(30, 40).T])))


@pytest.mark.parametrize("suffix", [".txt", ".npy"])
@pytest.mark.parametrize("diagonal", [0, np.nan, np.inf])
@pytest.mark.parametrize("shape", [(24, 25), (24, 26), (24, 40), (40, 24)])
def test_a_matrix_with_further_targets_is_no_series(tmp_path, suffix, diagonal, shape):
    matrix = np.corrcoef(noise(regions=40).T)
    np.fill_diagonal(matrix, diagonal)
    with pytest.raises(InputError, match="holds a connectivity matrix"):
        read_series(saved(tmp_path, suffix, matrix[: shape[0], : shape[1]]))


def test_a_series_that_starts_flat_or_varies_little_is_no_matrix(tmp_path):
    for values in (np.vstack([np.full((8, 6), 100.0), 100 + noise()]), 1000 + noise() / 10):
        assert np.array_equal(read_series(saved(tmp_path, ".npy", values)).values, values)


@pytest.mark.parametrize(
    ("stem", "shape", "warns"), [("V", (24, 120), True), ("V", (120, 24), False), ("ROI_", (74, 116), False)]
)
def test_a_wide_series_without_region_names_is_read_with_a_warning(tmp_path, stem, shape, warns):
    values = noise(*shape)
    series = read(tmp_path, pd.DataFrame(values).add_prefix(stem), index=False)
    assert np.array_equal(series.values, values)
    assert ("has fewer rows than columns" in series.account) == warns
