"""Head motion beside a ready time series, as XCP-D writes it."""

from pathlib import Path

from fedaudit.config.scans import Preprocessing
from fedaudit.inputs import bids
from fedaudit.inputs.scans import BoldRun


def motion_beside(series: Path) -> float | None:
    """The mean framewise displacement in millimetres. None unless a table beside the series gives it."""
    table = bids.confounds(series)
    if table is None:
        return None
    from fedaudit.embedding.scans.exclusion import checked_motion  # here, so that nodes start without nilearn

    # A ready series may have lost frames that its table keeps, as a denoised scan may, so lengths are not compared.
    run = BoldRun(series, space="", confounds=table, denoised=True)
    return checked_motion(run, recorded=0, preprocessing=Preprocessing())
