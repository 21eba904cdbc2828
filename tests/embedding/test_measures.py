"""Mean motion, frames and TR as variables that a site fills from its scans."""

import nibabel
import numpy as np
import pandas as pd
import pytest

import fedaudit
from fedaudit.config.scans import Scans
from fedaudit.config.site import Data, Imaging
from fedaudit.config.study import Study
from fedaudit.errors import InputError
from fedaudit.simulation.partition import partition_by_site
from fedaudit.simulation.pooled import Pooled
from fedaudit.site.loading import load_cohorts
from tests.consortium import people

SITES = ("S0", "S1", "S2")
SERIES = "sub-{id}_task-rest_timeseries.tsv"
DECLARED = {"mean_fd": {}, "frames": {}, "tr": {}}


def write_motion(path, mean_fd, frames):
    """As fMRIPrep and XCP-D write it, with no value for the first frame."""
    values = [None, *[mean_fd] * (frames - 1)]
    pd.DataFrame({"trans_x": 0.0, "framewise_displacement": values}).to_csv(path, sep="\t", index=False, na_rep="n/a")


@pytest.fixture
def series(tmp_path):
    """Ready series with tables of motion beside them, and what the participants file does not say of each person."""
    rng = np.random.default_rng(0)
    frame = people(rng, (12, 12, 12))
    frame["tr"] = np.where(frame.site == "S0", 0.8, 2.0)
    frame.to_csv(tmp_path / "participants.tsv", sep="\t", index=False)
    truth = frame.assign(mean_fd=rng.uniform(0.05, 0.5, len(frame)), frames=rng.integers(60, 70, len(frame)))
    for person in truth.itertuples():
        start = tmp_path / f"{person.participant_id}_task-rest"
        values = pd.DataFrame(rng.normal(size=(person.frames, 4)), columns=list("abcd"))
        values.to_csv(f"{start}_timeseries.tsv", sep="\t", index=False)
        write_motion(f"{start}_motion.tsv", person.mean_fd, person.frames)
    return truth


def cohorts_in(folder, variables):
    nodes = {"one": {"sites": SITES, "key": "1"}, "two": {"sites": ["elsewhere"], "key": "2"}}
    study = Study.model_validate({"features": ["fnc"], "variables": variables, "covariates": [], "nodes": nodes})
    data = Data(participants=folder / "participants.tsv", timeseries=SERIES, folder=folder)
    return load_cohorts(study, data, SITES)[0]


def values_of(cohorts, name):
    return np.concatenate([cohort.variables[name] for cohort in cohorts])


def test_a_site_fills_the_declared_measures(series, tmp_path):
    cohorts = cohorts_in(tmp_path, DECLARED)
    for name in DECLARED:
        assert values_of(cohorts, name) == pytest.approx(series[name].to_numpy())


def test_undeclared_measures_stay_out_of_the_cohort_and_are_offered(series, tmp_path):
    cohorts = cohorts_in(tmp_path, {"frames": {}})
    assert [list(cohort.variables) for cohort in cohorts] == [["frames"]] * 3
    assert "[variables.mean_fd]" in str(cohorts[0].account)
    assert "[variables." not in str(cohorts_in(tmp_path, DECLARED)[0].account)


def test_a_column_comes_before_the_scans_which_fill_its_gaps(series, tmp_path):
    given = np.where(series.index < 5, np.nan, 0.9)
    series.assign(mean_fd=given).to_csv(tmp_path / "participants.tsv", sep="\t", index=False)
    expected = np.where(series.index < 5, series.mean_fd, 0.9)
    assert values_of(cohorts_in(tmp_path, DECLARED), "mean_fd") == pytest.approx(expected)


def test_a_person_without_motion_is_left_out_and_a_site_without_is_refused(series, tmp_path):
    first, *others = [tmp_path / f"{name}_task-rest_motion.tsv" for name in series.participant_id[:12]]
    first.unlink()
    assert [person.lacks for person in cohorts_in(tmp_path, DECLARED)[0].account.left_out] == [("mean_fd",)]
    for path in others:
        path.unlink()
    with pytest.raises(InputError, match=r"mean_fd.*S0"):
        cohorts_in(tmp_path, DECLARED)


def test_people_without_a_scan_are_said_to_lack_its_features_and_not_its_measures(series, tmp_path):
    for name in series.participant_id[:13]:
        (tmp_path / f"{name}_task-rest_timeseries.tsv").unlink()
    cohorts = cohorts_in(tmp_path, DECLARED)
    assert [len(cohort.ids) for cohort in cohorts] == [0, 11, 12]
    assert {person.lacks for cohort in cohorts for person in cohort.account.left_out} == {("fnc",)}


def test_an_audit_includes_them_by_itself(series, tmp_path):
    participants = series.drop(columns=["mean_fd", "frames"])
    study = {"nuisance": ["mean_fd"], "features": ["alff"]}
    audit = fedaudit.audit(
        participants, {}, timeseries=tmp_path / SERIES, analyses=["cohort", "permanova"], study=study
    )
    shares = audit.tables["variance"]
    assert set(shares.term) == {"site", "age", "sex", "diagnosis", *DECLARED}
    assert set(shares.n) == {len(series)}
    means = audit.tables["cohort"].query("by == 'site' and variable == 'mean_fd'")["mean"]
    assert means.to_numpy() == pytest.approx(series.groupby("site").mean_fd.mean().to_numpy())
    pairs = audit.tables["cohort_pairs"].query("variable == 'tr'")
    assert list(pairs.p_bonferroni) == [0, 0, 1]


def measures_declared(folder, **given):
    return partition_by_site(Pooled(folder / "participants.tsv", **given), say=print).study.scan_measures


def test_a_simulation_declares_only_what_leaves_nobody_out(series, tmp_path):
    pattern = str(tmp_path / SERIES)
    assert measures_declared(tmp_path, timeseries=pattern) == ("mean_fd", "frames", "tr")
    assert measures_declared(tmp_path, timeseries=pattern, overrides={"variables": {"age": {}}}) == ()
    (tmp_path / f"{series.participant_id[20]}_task-rest_motion.tsv").unlink()
    assert measures_declared(tmp_path, timeseries=pattern) == ("frames", "tr")
    series[["participant_id", "site", "age", "sex"]].to_csv(tmp_path / "participants.tsv", sep="\t", index=False)
    assert measures_declared(tmp_path, timeseries=pattern) == ("frames",)


def test_a_simulation_from_scans_declares_motion_if_every_table_fits(tmp_path):
    frame = people(np.random.default_rng(1), (3, 3))
    frame.to_csv(tmp_path / "participants.tsv", sep="\t", index=False)
    for name in frame.participant_id:
        start = tmp_path / name / "func" / f"{name}_task-rest"
        start.parent.mkdir(parents=True)
        image = nibabel.Nifti1Image(np.ones((2, 2, 2, 30), np.float32), np.eye(4))
        image.to_filename(f"{start}_space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz")
        write_motion(f"{start}_desc-confounds_timeseries.tsv", 0.2, 30)
    imaging = Imaging(scans=Scans(folder=tmp_path))
    assert measures_declared(tmp_path, imaging=imaging) == ("mean_fd", "frames", "tr")
    write_motion(f"{start}_desc-confounds_timeseries.tsv", 0.2, 29)
    assert measures_declared(tmp_path, imaging=imaging) == ("frames", "tr")
