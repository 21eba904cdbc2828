"""Files that version 1 of each format wrote, from synthetic data. Every later release must open them, whole.

Never change or regenerate anything in v1/. A new version of a format gets a folder of its own.
"""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedaudit as api
from fedaudit.config.base import load
from fedaudit.config.policy import Budget, Policy
from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.disclosure.dp.budget import Account
from fedaudit.disclosure.history import History
from fedaudit.disclosure.ledger import Ledger
from fedaudit.embedding import sources
from fedaudit.enrolment.letters import Invitation, read_letter
from fedaudit.errors import PolicyError
from fedaudit.site.loading import load_cohorts, load_site, load_study
from tests.embedding.scans.images import grid_of, save
from tests.enrolment.conftest import INVITATION, SITE, STUDY, fedaudit


def write_atlas(folder):
    grid = grid_of((6, 4, 4), (8, 8, 8), (-24, -16, -16))
    save(folder / "atlas.nii", np.broadcast_to(np.arange(1, 7)[:, None, None], grid[0]).astype(np.int16), grid)


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("v1"), tmp_path / "v1"))


def table(path):
    return pd.read_csv(path, sep="\t", index_col=0)


def assert_holds(read, written):
    if isinstance(written, dict):
        for key, value in written.items():
            assert_holds(read[key], value)
    else:
        assert read == written or Path(read).name == Path(written).name


@pytest.mark.parametrize(("kind", "path"), [(Study, STUDY), (Site, SITE)])
def test_study_and_site_files(kind, path):
    assert_holds(load(kind, Path(path)).model_dump(mode="json"), tomllib.loads(Path(path).read_text()))


def joined():
    """The site as it is after unpacking its invitation, which takes a key that no fixture may hold."""
    letter = json.loads(Path(INVITATION).read_text())
    Path("n0/study").mkdir()
    Path("n0/study/ca.pem").write_text(letter["ca"])
    shutil.copy(STUDY, "n0/study/study.toml")
    return load_site(Path(SITE))


def test_an_approval_still_holds():
    assert load_study(joined()).name == "synthetic fixture"


def test_a_request_and_an_invitation():
    fedaudit("admit", STUDY, "--remove", "n0", "n0/n0.request.json")
    assert load(Study, Path(STUDY)).nodes["n0"].key == json.loads(Path("n0/n0.request.json").read_text())["key"]
    assert read_letter(Invitation, Path(INVITATION)).address == "127.0.0.1:9443"


@pytest.mark.parametrize("folder", ["results", "private"])
def test_results(folder):
    written, read = json.loads(Path(folder, "results.json").read_text())["tables"], api.load(folder)
    for name, rows in written.items():
        pd.testing.assert_frame_equal(read.tables[name], pd.DataFrame(rows))
    fedaudit("report", f"{folder}/results.json", "--out", "again")
    assert "synthetic fixture" in Path("again/report.html").read_text()
    assert list(table("again/tables/permanova.tsv").r2) == pytest.approx([row["r2"] for row in written["permanova"]])


def test_a_fit():
    inputs = ["--participants", "S0.csv", "--site", "S0", "--features", "x.tsv"]
    fedaudit("harmonize", "n0/out/fits/x_combat.npz", *inputs, "--out", "again.tsv")
    pd.testing.assert_frame_equal(table("again.tsv"), table("n0/out/harmonized/x_combat.tsv"), rtol=1e-12)


def test_a_ledger_verifies_and_grows():
    lines = len(Path("n0/out/ledger.jsonl").read_bytes().splitlines())
    Ledger(Path("n0/out/ledger.jsonl")).note("One more.")
    assert f"Verified: the {lines + 1} entries" in fedaudit("ledger", SITE)


def test_a_history_knows_the_same_people_and_notices_one_fewer():
    study = load_study(site := joined())

    def objections():
        return History(site.state, study, load_cohorts(study, site.data, ["S0"])[0], 5).differences()

    assert not objections()
    Path("S0.csv").write_text("".join(Path("S0.csv").read_text().splitlines(keepends=True)[:-1]))
    assert "left out 1 participant" in str(objections())


def test_a_spent_budget_stays_spent():
    study = Study(**json.loads(Path("private/results.json").read_text())["study"])
    with pytest.raises(PolicyError, match=r"ε = 3\.81 of 4 is spent"):
        Account(Path("n0/state/budget.json"), study, Policy(dp=Budget(epsilon=4)), "")


def test_a_cache_and_a_scaling_spare_all_the_work(monkeypatch):
    write_atlas(Path("embedding"))
    monkeypatch.setattr(sources.SeriesFiles, "_read", lambda *_: pytest.fail("a series was read again"))
    assert "2 of 2 runs, of which 0 were embedded now" in fedaudit("embed", "embedding/site.toml")
    pd.testing.assert_frame_equal(table("embedding/out/features/m_untrained.tsv"), table("embedding/m_untrained.tsv"))
