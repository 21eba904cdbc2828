import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from nilearn.interfaces.fmriprep import load_confounds_strategy
from nilearn.signal import clean

from fedaudit.config.scans import Preprocessing
from fedaudit.embedding.scans import fingerprint_facts, read_run
from fedaudit.inputs.scans import UnusableScan
from tests.embedding.scans.images import SMALL, SPACE, ball, noise

pytestmark = pytest.mark.filterwarnings("ignore:From release 0.14.0:DeprecationWarning")

AS_IS, SIMPLE = Preprocessing(), Preprocessing(confounds="simple")
BOLD = f"sub-1_task-rest_space-{SPACE}_desc-preproc_bold.nii.gz"
TABLE = "sub-1_task-rest_desc-confounds_timeseries.tsv"


@pytest.fixture
def table(rng):
    """Synthetic confounds for 60 frames, of which the first two are not in the steady state."""
    motion = [
        f"{kind}_{axis}{expansion}"
        for kind in ("trans", "rot")
        for axis in "xyz"
        for expansion in ("", "_derivative1", "_power2", "_derivative1_power2")
    ]
    names = [*motion, "csf", "white_matter", "global_signal", "cosine00"]
    table = pd.DataFrame(rng.standard_normal((60, len(names))), columns=names)
    table[["non_steady_state_outlier00", "non_steady_state_outlier01"]] = np.eye(60)[:, :2]
    table["framewise_displacement"] = [np.nan, 6.0, *[0.1] * 58]
    return table


@pytest.fixture
def run(table, make_run, rng, tmp_path):
    """Every voxel carries the CSF signal, and the first region lies outside the mask."""
    table.to_csv(tmp_path / TABLE, sep="\t", na_rep="n/a", index=False)
    mask = ball(SMALL, 20)
    mask[6:10, 2:7] = False
    data = noise(rng, SMALL, 60) + 50 * table["csf"].to_numpy()
    return make_run(data, name=BOLD, mask=mask, confounds=tmp_path / TABLE)


def centred(signals):
    return signals - signals.mean(axis=0, dtype=np.float64)


def by_nilearn(signals, run, strategy, **options):
    confounds, steady = load_confounds_strategy(str(run.bold), strategy, **options)
    return clean(signals, confounds=confounds, sample_mask=steady, detrend=False, standardize=None, filter=False)


@pytest.mark.parametrize("dummies", [0, 1, 2])
@pytest.mark.parametrize("global_signal", [None, "basic"])
def test_steady_frames_equal_nilearns(dummies, global_signal, run, atlas):
    raw = read_run(run, atlas, AS_IS).series
    study = Preprocessing(confounds="simple", global_signal=bool(global_signal), dummy_frames=dummies)
    series = read_run(run, atlas, study).series
    expected = by_nilearn(raw, run, "simple", global_signal=global_signal)
    np.testing.assert_allclose(centred(series[2 - dummies :]), centred(expected), atol=1e-8)
    np.testing.assert_allclose(series.mean(axis=0), raw[dummies:].mean(axis=0))
    assert not series[:, 0].any()


def test_the_volume_is_cleaned_over_the_whole_run_and_keeps_its_anatomy(run, atlas):
    study = Preprocessing(confounds="simple", dummy_frames=2)
    raw = read_run(run, atlas, AS_IS, volume=True).volume.values.astype(float)
    volume = read_run(run, atlas, study, frames=20, volume=True).volume
    np.testing.assert_allclose(volume.values, by_nilearn(raw, run, "simple")[:20], rtol=1e-6)


def test_real_confounds(shared, atlas, make_run, data, tmp_path):
    for ending in (".tsv", ".json"):
        source = shared / f"data/formats/confounds/test-v21_desc-confounds_timeseries{ending}"
        shutil.copy(source, (tmp_path / TABLE).with_suffix(ending))
    table = pd.read_csv(tmp_path / TABLE, sep="\t")
    run = make_run(data, name=BOLD.removesuffix(".gz"), confounds=tmp_path / TABLE)
    assert read_run(run, atlas, AS_IS).quality.mean_fd == pytest.approx(table["framewise_displacement"].mean())
    with pytest.raises(UnusableScan, match="removing 30 confounds from 30 frames"):
        read_run(run, atlas, SIMPLE)


def test_compcor_leaves_nothing_of_the_components(run, table, atlas):
    table["a_comp_cor_00"] = table["csf"]
    table.to_csv(run.confounds, sep="\t", index=False)
    run.confounds.with_suffix(".json").write_text('{"a_comp_cor_00": {"Mask": "combined"}}')
    series = read_run(run, atlas, Preprocessing(confounds="compcor")).series
    assert abs(np.corrcoef(series[:, 1], table["csf"])[0, 1]) < 1e-10


def test_never_twice(run, atlas):
    denoised = replace(run, denoised=True)
    raw = read_run(run, atlas, AS_IS).series
    np.testing.assert_array_equal(read_run(denoised, atlas, SIMPLE).series, raw)
    assert not np.allclose(read_run(run, atlas, SIMPLE).series, raw)


def test_facts_tell_what_was_done(run, atlas):
    assert fingerprint_facts([run, run], atlas, SIMPLE) == {
        "atlas": atlas.sha256,
        "template": SPACE,
        "denoising": "simple",
        "dummy_frames": "0",
    }
    xcp_d = replace(run, bold=run.bold.with_name("sub-1_desc-denoised_bold.nii.gz"), denoised=True)
    assert fingerprint_facts([xcp_d], atlas, SIMPLE)["denoising"] == "done beforehand (desc-denoised)"


def test_exclusion_by_motion_ignores_the_dummies(run, atlas):
    with pytest.raises(UnusableScan, match=r"0.200 mm, above the limit of 0.15"):
        read_run(run, atlas, Preprocessing(max_mean_fd=0.15))
    scan = read_run(run, atlas, Preprocessing(max_mean_fd=0.15, dummy_frames=2))
    assert scan.quality.mean_fd == pytest.approx(0.1)


@pytest.mark.parametrize("study", [SIMPLE, Preprocessing(max_mean_fd=1)])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda table: table[:50], "50 rows, but the scan has 60"),
        (lambda table: table.drop(columns=["csf", "framewise_displacement"]), "csf|no framewise"),
        (lambda table: table * np.nan, TABLE),
        (lambda table: table[:0], f"{TABLE}|0 rows"),
    ],
)
def test_an_unfit_table_matters_only_when_it_is_needed(study, change, reason, run, table, atlas):
    change(table).to_csv(run.confounds, sep="\t", index=False)
    assert read_run(run, atlas, AS_IS).quality.mean_fd is None
    with pytest.raises(UnusableScan, match=reason):
        read_run(run, atlas, study)
    with pytest.raises(UnusableScan, match="is beside it"):
        read_run(replace(run, confounds=None), atlas, study)
