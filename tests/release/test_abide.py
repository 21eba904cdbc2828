"""The ABIDE recipe, through nilearn's real fetcher, on synthetic files that lie where it would download to."""

import json

import numpy as np
import pandas as pd
import pytest

from simulations.abide import prepare
from tests.enrolment.conftest import fedaudit


def test_the_recipe_leads_to_an_audit(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("requests.Session.send", lambda *_, **__: pytest.fail("it tried to download"))
    numbers, home = np.arange(120), tmp_path / "download/ABIDE_pcp"
    sites = np.repeat(["UM_1", "UM_2", "MAX_MUN", "YALE"], 30)
    names = [f"{site}_{50000 + number:07d}" for number, site in enumerate(sites)]
    (home / "cpac/filt_noglobal").mkdir(parents=True)
    columns = {"SUB_ID": 50000 + numbers, "SITE_ID": sites, "FILE_ID": names, "AGE_AT_SCAN": rng.uniform(7, 40, 120)}
    columns |= {"SEX": numbers // 2 % 2 + 1, "DX_GROUP": numbers % 2 + 1}
    pd.DataFrame(columns).to_csv(home / "Phenotypic_V1_0b_preprocessed1.csv")
    for name in names:
        np.savetxt(home / f"cpac/filt_noglobal/{name}_rois_cc200.1D", rng.normal(size=(40, 4)), header="1 #2 #3 #4")
    fedaudit("simulate", *prepare(tmp_path), "--in-process", "--only", "cohort")
    results = json.loads((tmp_path / "audit/results.json").read_text())
    assert results["n_participants"] == 120 and [own["site"] for own in results["sites"]] == ["MAX_MUN", "UM", "YALE"]
