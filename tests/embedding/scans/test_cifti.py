import gzip
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.cifti2 import LabelAxis, ScalarAxis, SeriesAxis

from fedaudit.config.scans import Preprocessing
from fedaudit.embedding.extraction import series_features
from fedaudit.embedding.scans import dense, load_dense_atlas
from fedaudit.embedding.scans.dense import read_dense_run
from fedaudit.errors import InputError
from fedaudit.inputs.scans import BoldRun
from fedaudit.inputs.timeseries import read_series
from tests.embedding.scans import ciftis
from tests.embedding.scans.ciftis import RAS, VERTICES, cortex, parcels, save_atlas, save_series, thalamus
from tests.embedding.scans.test_denoising import TABLE, table  # noqa: F401

AS_IS = Preprocessing()
BRAIN = cortex() + thalamus()
ATLASES = {
    "as the scan": BRAIN,
    "cortex alone": cortex(),
    "with the medial wall": cortex(np.arange(VERTICES)),
    "in another order": thalamus() + cortex(ciftis.OFF_THE_WALL[::-1], ("right", "left")),
    "voxels stored the other way": cortex() + thalamus(RAS),
}


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(dense, "_COLUMNS_AT_ONCE", 7)


@pytest.fixture
def values(rng):
    return (1000 + 50 * rng.standard_normal((60, len(BRAIN)))).astype(np.float32)


@pytest.fixture
def run(values, tmp_path):
    return BoldRun(save_series(tmp_path / "sub-1_task-rest_bold.dtseries.nii", values, BRAIN), "fsLR")


@pytest.fixture
def make_atlas(rng, tmp_path):
    def make(brain_models=BRAIN):
        keys = rng.choice([0, 2, 7, 30, 31], len(brain_models))
        return save_atlas(tmp_path / "atlas.dlabel.nii", keys, brain_models)

    return make


def read(run, atlas, preprocessing=AS_IS, frames=None):
    return read_dense_run(run, load_dense_atlas(atlas, None), preprocessing, frames)


@pytest.mark.parametrize("layout", ATLASES)
def test_parcellation_equals_a_direct_computation_with_nibabel(layout, run, make_atlas):
    atlas = make_atlas(ATLASES[layout])
    data = read(run, atlas)
    np.testing.assert_allclose(data.series, ciftis.direct_means(run.bold, atlas), rtol=1e-14)
    assert (data.quality.tr, data.quality.frames) == (0.8, 60)


@pytest.mark.parametrize("seed", range(8))
def test_any_choice_and_order_of_grayordinates(seed, tmp_path):
    rng = np.random.default_rng(seed)

    def some_brain():
        parts = [cortex(rng.permutation(VERTICES)[:25]), thalamus([ciftis.LAS, RAS][rng.integers(2)])]
        first, second = (parts[place] for place in rng.permutation(2))
        return first + second

    in_scan, in_atlas = some_brain(), some_brain()
    values = rng.standard_normal((9, len(in_scan)))
    values[rng.integers(9), rng.integers(len(in_scan))] = np.nan
    scan = save_series(tmp_path / "a.dtseries.nii", values, in_scan)
    atlas = save_atlas(tmp_path / "a.dlabel.nii", rng.integers(4, size=len(in_atlas)), in_atlas)
    np.testing.assert_allclose(read(BoldRun(scan, ""), atlas).series, ciftis.direct_means(scan, atlas), atol=1e-14)


@pytest.mark.parametrize("layout", ATLASES)
def test_the_dense_series_has_the_atlass_columns(layout, run, make_atlas):
    atlas = make_atlas(ATLASES[layout])
    signals = ciftis.by_place(run.bold)
    expected = np.column_stack([signals.get(place, np.zeros(60)) for place in ciftis.by_place(atlas)])
    whole_brain = read(run, atlas, Preprocessing(dummy_frames=3), frames=20).volume
    assert whole_brain.dtype == np.float32
    np.testing.assert_array_equal(whole_brain, expected[3:23])


def test_a_region_that_the_scan_lacks_keeps_its_column(values, tmp_path):
    scan = save_series(tmp_path / "a.dtseries.nii", values[:, :64], cortex())
    atlas = save_atlas(tmp_path / "a.dlabel.nii", [1] * 32 + [3] * 32 + [2] * 12, BRAIN)
    data = read(BoldRun(scan, ""), atlas)
    assert data.series.any(axis=0).tolist() == [True, False, True]
    assert (data.quality.flat_regions, data.quality.coverage) == (1, round(64 / 76, 6))
    with pytest.raises(InputError, match=r"covers 84\.2%"):
        read(BoldRun(scan, ""), atlas, Preprocessing(min_coverage=0.9))


@pytest.mark.filterwarnings("ignore:From release 0.14.0:DeprecationWarning")
def test_confounds_go_from_regions_and_grayordinates_alike(run, table, make_atlas, tmp_path):  # noqa: F811
    table.to_csv(tmp_path / TABLE, sep="\t", index=False)
    atlas = make_atlas()
    data = read(replace(run, confounds=tmp_path / TABLE), atlas, Preprocessing(confounds="simple"), frames=60)
    design = table.drop(columns=["global_signal", "framewise_displacement"]).assign(constant=1).to_numpy()
    for cleaned, raw in [
        (data.series, ciftis.direct_means(run.bold, atlas)),
        (data.volume, nib.load(run.bold).get_fdata()),
    ]:
        residuals = raw - design @ np.linalg.lstsq(design, raw)[0]
        np.testing.assert_allclose(cleaned, residuals + raw.mean(axis=0), rtol=1e-6)


@pytest.mark.parametrize(
    ("step", "stated", "tr"), [(0.72, None, 0.72), (0.72, 0.72, 0.72), (1, None, 1), (1, 2.5, 2.5), (720, 0.72, 0.72)]
)
def test_the_tr_is_the_axiss_unless_that_is_unset(step, stated, tr, values, make_atlas, tmp_path):
    scan = save_series(tmp_path / "a.dtseries.nii", values, BRAIN, step)
    assert read(BoldRun(scan, "", tr=stated), make_atlas()).quality.tr == tr
    ready = save_series(tmp_path / "a.ptseries.nii", values[:, :3], parcels("abc"), step)
    assert read_series(ready, stated).tr == tr


@pytest.mark.parametrize(
    ("axis", "stated", "message"),
    [
        (SeriesAxis(0, 0.8, 60), 2, r"0\.8 s, but .* 2 s"),
        (SeriesAxis(0, 720, 60), None, "no TR"),
        (SeriesAxis(0, 2, 60, "HERTZ"), None, "hertz"),
    ],
)
def test_a_doubtful_tr_is_refused(axis, stated, message, values, tmp_path):
    with pytest.raises(InputError, match=message):
        read_series(ciftis.save(tmp_path / "a.ptseries.nii", values[:, :3], axis, parcels("abc")), stated)


def test_a_step_in_milliseconds(values, tmp_path):
    image = nib.Cifti2Image(values[:, :3], (SeriesAxis(0, 720, 60), parcels("abc")))
    image.header.matrix.get_index_map(0).series_exponent = -3
    image.to_filename(tmp_path / "a.ptseries.nii")
    assert read_series(tmp_path / "a.ptseries.nii").tr == 0.72


def test_transposed_and_gzipped_files_read_alike(run, values, make_atlas, tmp_path):
    atlas = make_atlas()
    transposed = ciftis.save(tmp_path / "t.dtseries.nii", values.T, BRAIN, SeriesAxis(0, 0.8, 60))
    (packed := tmp_path / "z.dtseries.nii.gz").write_bytes(gzip.compress(run.bold.read_bytes()))
    for path in (transposed, packed):
        np.testing.assert_array_equal(read(BoldRun(path, ""), atlas).series, read(run, atlas).series)


@pytest.mark.parametrize(
    ("brain_models", "message"),
    [
        (cortex(size=2 * VERTICES), "40 vertices, and the atlas's has 80"),
        (thalamus(ciftis.LAS * [[0.8], [0.8], [0.8], [1]]), "another grid"),
        (thalamus(ciftis.LAS + np.outer([1, 0, 0, 0], [0, 0, 0, 1])), "another grid"),
    ],
)
def test_an_atlas_of_another_density_is_refused(brain_models, message, run, make_atlas):
    with pytest.raises(InputError, match=message):
        read(run, make_atlas(brain_models))


@pytest.mark.parametrize("kept", [0, 300, 900, -100])
def test_a_truncated_file_is_refused(kept, run, make_atlas):
    run.bold.write_bytes(run.bold.read_bytes()[:kept])
    with pytest.raises(InputError, match="truncated"):
        read(run, make_atlas())


@pytest.mark.filterwarnings("ignore:Dataobj shape")
def test_a_file_that_declares_too_much_is_refused_unread(run, make_atlas):
    content = bytearray(run.bold.read_bytes())
    content[56:64] = np.int64(10**9).tobytes()  # NIfTI-2's dim[5]
    run.bold.write_bytes(content)
    with pytest.raises(InputError, match="the limit"):
        read(run, make_atlas())


def test_unfit_atlases(run, tmp_path):
    labels = {1: ("a", (1, 1, 1, 1))}
    ones = np.ones((2, len(BRAIN)))
    for rows, values, message in [
        (LabelAxis(["7", "17"], [labels] * 2), ones, "2 maps"),
        (ScalarAxis(["thickness"]), ones[:1], "scalar maps by grayordinates"),
        (LabelAxis(["7"], [labels]), ones[:1] * 1.5, "whole-number"),
    ]:
        with pytest.raises(InputError, match=message):
            read(run, ciftis.save(tmp_path / "a.dlabel.nii", values, rows, BRAIN))


def test_an_atlas_is_known_by_its_content(tmp_path):
    def atlas(name, keys, names=None):
        return load_dense_atlas(save_atlas(tmp_path / f"{name}.dlabel.nii", keys, BRAIN, names), None)

    keys = np.arange(len(BRAIN)) % 4
    assert atlas("a", keys).sha256 == atlas("b", keys).sha256 != atlas("c", keys[::-1]).sha256
    assert atlas("a", keys, {1: "V1", 2: "???", 3: "MT"}).names == ("V1", "MT")
    assert atlas("a", keys, {1: "V1", 2: "V1", 3: "MT"}).names == ("1", "2", "3")


def test_parcellated_series_are_joined_by_name_and_equal_their_tsv(rng, tmp_path):
    values = rng.standard_normal((2, 50, 4)).astype(np.float32).astype(float)
    values[0, :, 2] = np.nan  # as XCP-D marks a parcel with too little coverage
    names = ["R_V1", "L_V1", "R_MT", "L_MT"]
    in_cifti = {
        "1": [save_series(tmp_path / "1.ptseries.nii", values[0], parcels(names))],
        "2": [save_series(tmp_path / "2.ptseries.nii", values[1, :, ::-1], parcels(names[::-1]), step=2)],
    }
    in_text = {person: [tmp_path / f"{person}.tsv"] for person in "12"}
    for (path,), series in zip(in_text.values(), values, strict=True):
        pd.DataFrame(series, columns=names).to_csv(path, sep="\t", index=False, na_rep="n/a")
    ours, _ = series_features(in_cifti, {}, ["fnc", "alff"])
    expected, _ = series_features(in_text, {"1": 0.8, "2": 2}, ["fnc", "alff"])
    for name in expected:
        assert (ours[name].ids, ours[name].columns) == (("1", "2"), expected[name].columns)
        np.testing.assert_allclose(ours[name].values, expected[name].values, atol=1e-12)


def test_other_files_are_named_when_given_as_parcellated_series(run, tmp_path):
    matrix = ciftis.save(tmp_path / "a.pconn.nii", np.eye(3), parcels("abc"), parcels("abc"))
    volume = tmp_path / "a.nii"
    nib.Nifti1Image(np.ones((2, 2, 2, 5), np.float32), np.eye(4)).to_filename(volume)
    for path, message in [(matrix, "parcels by parcels"), (run.bold, "end the pattern in"), (volume, "as scans")]:
        with pytest.raises(InputError, match=f"{path.name}.*{message}"):
            series_features({"1": [path]}, {}, ["fnc"])
