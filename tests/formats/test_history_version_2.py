"""A history of version 2, and the differences that a check has shown, from synthetic data. Never change those files."""

import json
import shutil
from pathlib import Path

import pytest

from fedaudit.config.base import load
from fedaudit.config.site import Data
from fedaudit.config.study import Study
from fedaudit.disclosure.history import Change, History
from fedaudit.disclosure.history.record import earlier_runs
from fedaudit.files import read_state
from fedaudit.site.accepting import _Shown
from fedaudit.site.loading import load_cohorts


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("history_v2"), tmp_path / "stored"))


def test_a_history_knows_its_people_and_its_plan():
    study = load(Study, Path("study.toml"))

    def cohorts():
        data = Data(sites={"S0": {"participants": "S0.csv"}}, features={"x": "x.tsv"})
        return load_cohorts(study, data, ["S0"])[0]

    (run,) = earlier_runs(Path(), cohorts())
    assert run.plan.members["S0"].sizes == {"train": 40, "test": 17}
    assert not History(Path(), study, cohorts(), 5).differences()
    Path("S0.csv").write_text("".join(Path("S0.csv").read_text().splitlines(keepends=True)[:-1]))
    assert [difference.change for difference in History(Path(), study, cohorts(), 5).differences()] == [Change.PEOPLE]


def test_the_differences_that_were_shown():
    written = json.loads(Path("shown.json").read_text())
    assert read_state(_Shown, Path("shown.json")).model_dump() == written and written["pending"]
