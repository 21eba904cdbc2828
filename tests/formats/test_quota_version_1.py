"""A node's count of runs and its ledger, after two runs of a synthetic study under a list of releases.

Never change or regenerate anything in quota_v1/.
"""

import shutil
from pathlib import Path

import pytest

from fedaudit.config.study import Study
from fedaudit.disclosure.ledger import read_ledger
from fedaudit.disclosure.quota import Quota
from fedaudit.disclosure.summary import summarize
from fedaudit.errors import PolicyError


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("quota_v1"), tmp_path / "state")


def test_spent_runs_stay_spent(stored):
    quota = Quota(stored, Study.model_validate_json((stored / "study.json").read_text()), max_runs=2)
    with pytest.raises(PolicyError, match="has been run 2 times"):
        quota.spend(plan=None, identity="a third run", requests=[], sites=["S0"])


def test_a_ledger_is_still_compared_with_its_list(stored):
    entries = read_ledger(stored / "ledger.jsonl")
    summary = summarize([entry for entry in entries if entry.run == entries[0].run])
    assert summary.allowance.version == 1
    assert summary.total.times == 4
    assert not summary.beyond_the_list()
