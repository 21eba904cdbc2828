"""Head motion and confound regression, from the tables that fMRIPrep and XCP-D write."""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from nilearn.interfaces.fmriprep import load_confounds_strategy
from nilearn.signal import clean
from numpy.typing import NDArray

from fedaudit.config.scans import Preprocessing
from fedaudit.inputs.scans import BoldRun, UnusableScan

_COLUMNS_AT_ONCE = 8192


def _table_of(run: BoldRun, purpose: str) -> Path:
    if run.confounds is None:
        raise UnusableScan(
            run.bold, f"the study asks for {purpose}, but no *_desc-confounds_timeseries.tsv is beside it"
        )
    return run.confounds


def _check_rows(run: BoldRun, rows: int, length: int) -> None:
    if rows != length:
        raise UnusableScan(run.bold, f"its confounds have {rows} rows, but the scan has {length} frames")


def mean_displacement(run: BoldRun, length: int, dummy_frames: int) -> float:
    """Mean framewise displacement in millimetres, over the frames after the dummies."""
    table = _table_of(run, "a limit on motion")
    try:
        values = pd.read_csv(table, sep="\t", usecols=["framewise_displacement"], dtype=float).iloc[:, 0]
    except (OSError, ValueError) as error:
        raise UnusableScan(run.bold, f"{table.name} gives no framewise_displacement ({error})") from None
    # XCP-D may cut frames out of the scan, and keeps them in its table.
    if not run.denoised:
        _check_rows(run, len(values), length)
    mean = values.iloc[dummy_frames:].mean()
    if np.isnan(mean):
        raise UnusableScan(run.bold, f"framewise_displacement is empty in {table.name}")
    return float(mean)


@contextmanager
def _scan_name_for(table: Path) -> Iterator[str]:
    """The name of a scan for which nilearn finds this table, and no other.

    nilearn takes no table. It searches beside a scan, which it never opens, and gives up if several names fit. So
    it gets a folder that holds only links to the table and its sidecar.
    """
    # nilearn turns every "tsv" in the path into "json", and a name in hexadecimal digits cannot hold that.
    folder = Path(tempfile.gettempdir(), f"fedaudit-{uuid.uuid4().hex}")
    folder.mkdir(mode=0o700)
    try:
        for ending in (".tsv", ".json"):
            (folder / f"sub-1_desc-confounds_timeseries{ending}").symlink_to(table.with_suffix(ending).absolute())
        yield str(folder / "sub-1_desc-preproc_bold.nii.gz")
    finally:
        shutil.rmtree(folder)


def regressors_for(run: BoldRun, length: int, preprocessing: Preprocessing) -> NDArray[np.float64] | None:
    """The study's confounds for the frames after the dummies, as (frames, regressors). None if none are removed."""
    if preprocessing.confounds == "none" or run.denoised:
        return None
    table = _table_of(run, "confound removal")
    if not table.exists():
        raise UnusableScan(run.bold, f"{table.name} is a link to nothing")
    if preprocessing.confounds == "compcor" and not table.with_suffix(".json").exists():
        raise UnusableScan(run.bold, f"the strategy 'compcor' needs {table.with_suffix('.json').name} beside it")
    try:
        with _scan_name_for(table) as name:
            confounds, steady = load_confounds_strategy(
                name, preprocessing.confounds, global_signal="basic" if preprocessing.global_signal else None
            )
        regressors = np.asarray_chkfinite(confounds, dtype=np.float64)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UnusableScan(
            run.bold, f"{table.name} cannot serve the strategy {preprocessing.confounds!r} ({error})"
        ) from None
    _check_rows(run, len(regressors), length)
    if steady is not None:
        # One regressor for each frame before the steady state keeps it out of the fit and in the series.
        regressors = np.hstack([regressors, np.delete(np.eye(length), steady, axis=1)])
    regressors = regressors[preprocessing.dummy_frames :]
    varies = (regressors != regressors[0]).any(axis=0)
    regressors = regressors[:, varies]
    frames, count = regressors.shape
    if frames <= count + 1:
        raise UnusableScan(run.bold, f"removing {count} confounds from {frames} frames would leave no signal")
    return regressors


def remove_confounds(signals: NDArray[np.floating], regressors: NDArray[np.float64]) -> None:
    """Clean (frames, columns) in place. Means stay for SwiFT's sake, and amplitudes for ALFF's."""
    for start in range(0, signals.shape[1], _COLUMNS_AT_ONCE):
        block = signals[:, start : start + _COLUMNS_AT_ONCE]
        # Measured from its first frame a flat column is all zeros, so rounding cannot give it a signal.
        origin = block[0].astype(np.float64)
        block[:] = origin + clean(block - origin, confounds=regressors, detrend=False, standardize=None, filter=False)
