"""Files that lie side by side in the output of fMRIPrep, XCP-D and the HCP's pipelines. The contents are synthetic."""

import json
import shutil

import numpy as np
import pytest

from fedaudit.config.scans import RECORDED_DENOISING, Preprocessing, Scans
from fedaudit.embedding.cache import Cache
from fedaudit.embedding.extraction import series_features
from fedaudit.embedding.scans import ScanFiles, read_run
from fedaudit.errors import InputError
from fedaudit.inputs.patterns import find_files
from fedaudit.inputs.scans import find_runs
from fedaudit.inputs.xcp_d import recorded_denoising
from tests.embedding.scans.images import SMALL, SPACE, noise, save
from tests.embedding.scans.test_denoising import table  # noqa: F401
from tests.embedding.scans.test_discovery import bold, find, plant

SERIES = f"space-{SPACE}_seg-Gordon_stat-mean_timeseries.tsv"
DENOISED = f"space-{SPACE}_res-2_desc-denoised_bold"
BAND = {"Bandpass filter": {"Filter order": 2, "High-pass cutoff (Hz)": 0.01, "Low-pass cutoff (Hz)": "0.08"}}


@pytest.fixture
def func(tmp_path):
    folder = tmp_path / "tsv [1]/sub-1/func"
    folder.mkdir(parents=True)
    return folder


def motion(path, rows):
    path.write_text("trans_x\tframewise_displacement\r\n0\tn/a\r\n" + "0\t0.1\r\n" * (rows - 1) + "\r\n")


@pytest.mark.filterwarnings("ignore:From release 0.14.0:DeprecationWarning")
@pytest.mark.parametrize("strategy", ["simple", "compcor"])
@pytest.mark.parametrize(
    ("start", "other_table", "choice"),
    [
        ("task-rest_acq-mb", "task-rest_desc-confounds_timeseries", {"acq": "mb"}),
        ("task-rest_run-2", "task-rest_desc-confounds_timeseries", {"run": "2"}),
        ("task-rest", "task-rest_run-2_desc-confounds_timeseries", {}),
        ("task-rest", "task-rest_desc-confounds_regressors", {}),
        ("hash-1f_task-rest", "task-rest_desc-confounds_timeseries", {}),
    ],
)
def test_the_runs_own_confounds_are_used(start, other_table, choice, strategy, table, func, atlas, rng):  # noqa: F811
    table["a_comp_cor_00"] = table["csf"]
    for name, rows in [(f"{start}_desc-confounds_timeseries", table), (other_table, table[::-1])]:
        rows.to_csv(func / f"sub-1_{name}.tsv", sep="\t", index=False)
        (func / f"sub-1_{name}.json").write_text('{"a_comp_cor_00": {"Mask": "combined"}}')
    data = noise(rng, SMALL, 60) + 50 * table["csf"].to_numpy()
    save(func / f"sub-1_{start}_space-{SPACE}_desc-preproc_bold.nii.gz", data, SMALL)
    (run,) = find(func.parents[1], tr=2, entities=choice)["1"]
    series = read_run(run, atlas, Preprocessing(confounds=strategy)).series
    assert abs(np.corrcoef(series[:, 1], table["csf"])[0, 1]) < 1e-10


@pytest.mark.parametrize(
    "ending",
    [
        SERIES,
        "space-fsLR_atlas-4S156Parcels_den-91k_stat-mean_timeseries.ptseries.nii",
        "space-fsLR_seg-Gordon_stat-pearsoncorrelation_relmat.tsv",
        f"{DENOISED}.nii.gz",
        "space-fsLR_den-91k_desc-denoised_bold.dtseries.nii",
    ],
)
@pytest.mark.parametrize(
    ("runs", "joined"),
    [
        (["_run-01", "_run-02"], ""),
        (["_dir-AP", "_dir-PA"], ""),
        (["_dir-AP_run-1", "_dir-PA_run-2"], ""),
        (["_dir-AP_run-1", "_dir-AP_run-2"], "_dir-AP"),
    ],
)
def test_xcp_ds_combined_runs_are_left_out(runs, joined, ending, func):
    names = [f"sub-1_task-rest{run}_{ending}" for run in runs]
    plant(func, *names, f"sub-1_task-rest{joined}_{ending}")
    if "_bold" in ending:
        found = [run.bold for run in find_runs(Scans(folder=func.parents[1]), ["1"], "dtseries" in ending)["1"]]
    else:
        found = find_files(f"sub-{{id}}_*{ending}", ["1"], func)["1"]
    assert [path.name for path in found] == names


@pytest.mark.parametrize(("rows", "kept"), [(200, 2), (400, 1)])
def test_a_first_run_without_a_number_is_told_from_combined_runs(rows, kept, func):
    for run, count in [("", rows), ("_run-2", 200)]:
        plant(func, f"sub-1_task-rest{run}_{SERIES}")
        motion(func / f"sub-1_task-rest{run}_motion.tsv", count)
    assert len(find_files("sub-{id}_*_timeseries.tsv", ["1"], func)["1"]) == kept


def test_fmriprep_combines_no_runs(tmp_path):
    plant(tmp_path, *(bold(f"task-rest{run}_space-{SPACE}_desc-smoothAROMAnonaggr") for run in ("", "_run-2")))
    assert len(find(tmp_path)["1"]) == 2


def test_the_hcps_layout(tmp_path):
    runs = [f"rfMRI_REST{day}_{direction}" for day in "12" for direction in ("LR", "RL")]
    for run in [*runs, "rfMRI_REST", "rfMRI_REST1"]:
        for ending in ("Atlas", "Atlas_MSMAll", "Atlas_MSMAll_hp2000_clean"):
            plant(tmp_path, f"100307/MNINonLinear/Results/{run}/{run}_{ending}.dtseries.nii")

    def found(ending):
        pattern = f"{{id}}/MNINonLinear/Results/rfMRI_*/*{ending}.dtseries.nii"
        return find_runs(Scans(folder=tmp_path, pattern=pattern), ["100307"], dense=True)["100307"]

    assert [run.bold.parent.name for run in found("_clean")] == runs
    assert {(run.space, run.denoised) for run in found("_clean")} == {("fsLR (MSMAll)", True)}
    assert {(run.space, run.denoised) for run in found("_Atlas")} == {("fsLR", False)}
    with pytest.raises(InputError, match="MSMAll"):
        found("")


def test_the_atlas_chooses_between_fmripreps_nifti_and_cifti(func):
    folder = func.parents[1]
    dense = "sub-1_task-rest_space-fsLR_den-91k_bold"
    plant(func, f"{dense}.dtseries.nii", f"._{dense}.dtseries.nii", f"{dense}.json")
    plant(func, "sub-1_task-rest_desc-confounds_timeseries.tsv")
    with pytest.raises(InputError, match=r"\.dlabel\.nii"):
        find(folder)
    plant(folder, bold(f"task-rest_space-{SPACE}_desc-preproc"))
    assert [run.space for run in find(folder)["1"]] == [SPACE]
    (run,) = find_runs(Scans(folder=folder), ["1"], dense=True)["1"]
    assert (run.space, run.tr, run.confounds.name) == ("fsLR", 0.8, "sub-1_task-rest_desc-confounds_timeseries.tsv")
    plant(func, "sub-1_task-rest_space-fsLR_den-170k_bold.dtseries.nii")
    with pytest.raises(InputError, match=r'entities\.den = "170k" or "91k"'):
        find_runs(Scans(folder=folder), ["1"], dense=True)
    assert find_runs(Scans(folder=folder, entities={"den": "91k"}), ["1"], dense=True)["1"] == [run]


@pytest.mark.parametrize("desc", ["preproc", "denoised"])
@pytest.mark.parametrize(
    ("first", "second"),
    [("hash-0f3+a", "hash-2af+a"), ("hash-a", "hash-b_run-1"), ("run-1", "run-2_proc-x"), ("mt-on", "mt-off")],
)
def test_scans_that_differ_in_an_unknown_entity_are_refused(first, second, desc, tmp_path):
    plant(tmp_path, *(bold(f"task-rest_{entities}_space-{SPACE}_desc-{desc}") for entities in (first, second)))
    with pytest.raises(InputError, match=second.split("_")[-1 if "proc" in second else 0].split("-")[0]):
        find(tmp_path)


def test_a_hash_can_be_chosen(tmp_path):
    names = [bold(f"hash-{digest}_task-rest_space-{SPACE}") for digest in ("0f3+a", "2af+a")]
    plant(tmp_path, *names)
    assert [run.bold for run in find(tmp_path, entities={"hash": "2af+a"})["1"]] == [tmp_path / names[1]]


@pytest.mark.parametrize(("rows", "is_said"), [(200, True), (140, False)])
def test_censored_series_are_said(rows, is_said, func, rng):
    np.savetxt(series := func / f"sub-1_task-rest_{SERIES}", rng.standard_normal((140, 4)))
    motion(func / "sub-1_task-rest_motion.tsv", rows)
    features, _ = series_features({"1": [series]}, {"1": 2}, ["alff"])
    assert (f"{series.name} has 140 of {rows} frames" in " ".join(features["alff"].account)) == is_said


@pytest.mark.parametrize(("rows", "is_said"), [(200, True), (140, False)])
def test_censored_scans_are_said_also_from_the_cache(rows, is_said, func, atlas, rng, tmp_path):
    save(func / f"sub-1_task-rest_{DENOISED}.nii.gz", noise(rng, SMALL, 140), SMALL)
    motion(func / "sub-1_task-rest_motion.tsv", rows)
    runs = find(func.parents[1], tr=2)
    for _ in range(2):
        source = ScanFiles(runs, atlas, Preprocessing(dummy_frames=4), Cache(tmp_path / "cache"))
        source.read(runs["1"][0])
        assert [f"140 of {rows} frames" in warning for warning in source.warnings()] == ([True] if is_said else [])


def described(func, ending=SERIES, **sidecar):
    (func / f"sub-1_task-rest_{DENOISED}.json").write_text(json.dumps(sidecar))
    return recorded_denoising([func / f"sub-1_task-rest_{ending}"]).get(RECORDED_DENOISING)


@pytest.mark.parametrize(
    "ending", [SERIES, f"{DENOISED}.nii.gz", f"space-{SPACE}_res-2_desc-denoisedSmoothed_bold.nii"]
)
def test_xcp_ds_denoising_is_named(ending, func):
    assert described(func, ending, RepetitionTime=2) is None
    assert described(func, ending, NuisanceParameters="gsr_only") == "gsr_only"
    assert described(func, ending, NuisanceParameters={"name": "36P", "confounds": {}}) == "36P"
    filtered = described(func, ending, NuisanceParameters="36P", SoftwareFilters=BAND)
    assert filtered == "36P; high-pass 0.01 Hz; low-pass 0.08 Hz"


def test_no_text_of_a_sidecar_gets_into_the_fingerprint(func):
    secret = "/data/Jane Doe/sub-1"
    filters = {secret: secret, "Bandpass filter": {"High-pass cutoff (Hz)": secret}}
    descriptions = {
        described(func, NuisanceParameters=parameters, SoftwareFilters=filters, FWHM=secret)
        for parameters in (secret, {"name": secret}, [secret])
    }
    assert len(descriptions) == 3
    for description in descriptions:
        word, digest = description.split()
        assert word == "custom" and len(bytes.fromhex(digest)) == 4


@pytest.mark.parametrize("second", [{"NuisanceParameters": "gsr_only"}, {}])
def test_a_single_odd_run_stops_the_node_and_reaches_no_fingerprint(second, func):
    described(func, NuisanceParameters="36P")
    (func / f"sub-2_task-rest_{DENOISED}.json").write_text(json.dumps(second))
    with pytest.raises(InputError, match=r"36P for .*sub-1_.* but .*sub-2_"):
        recorded_denoising([func / f"sub-{person}_task-rest_{SERIES}" for person in "12"])


def test_another_programs_sidecar_changes_nothing(shared, tmp_path):
    for path in (shared / "data/formats/timeseries").glob("sub-1_*"):
        shutil.copy(path, tmp_path)
    (series,) = tmp_path.glob("*.tsv")
    series.with_suffix(".json").write_text("[1, 2")
    assert series_features({"1": [series]}, {}, ["fnc"])[0]["fnc"].fingerprint == {}
