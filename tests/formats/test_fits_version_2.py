"""A site's fits of blend and LEACE to synthetic logarithms, what they gave for 22 people, and its record of exports.

The first 20 of those people were in the run. Never change or regenerate anything in fits_v2/.
"""

from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from fedaudit.config.site import Data
from fedaudit.harmonizers.fits import read_fit
from fedaudit.site.harmonize import apply_fit
from fedaudit.site.reserves import Reserves

STORED = Path(__file__).with_name("fits_v2")


@pytest.mark.parametrize(("name", "n_rows"), [("x_blend", 17), ("x_leace", 22)])
def test_a_stored_fit_gives_the_rows_that_it_gave(tmp_path, name, n_rows):
    data = Data(participants=STORED / "participants.tsv")
    out = tmp_path / "rows.tsv"
    apply_fit(STORED / f"{name}.npz", data, STORED / "x.tsv", out, site=None, enrol=None, plugin=None, say=print)
    rows, expected = (pd.read_csv(path, sep="\t") for path in (out, STORED / f"{name}.tsv"))
    assert len(rows) == n_rows
    pd.testing.assert_frame_equal(rows, expected, atol=1e-9)


def test_an_exported_reserve_stays_reserved(tmp_path):
    roll = read_fit(STORED / "x_blend.npz").rolls["S0"]
    reserves = Reserves(SimpleNamespace(state=STORED, out=tmp_path))
    assert reserves.everyone == roll.reserved and len(roll.reserved) == 5
    assert reserves.exported_among(roll.shared) == 15
