"""Embeddings that wait for the consortium's scaling are made during a run, and must be on record too."""

import shutil

import pytest

from fedaudit.disclosure.history import Change, ConsentNeeded
from tests.embedding.conftest import deployment  # noqa: F401


def test_one_new_scan_after_the_scaling_has_been_fixed(deployment):  # noqa: F811
    deployment.study(scaling="consortium")
    deployment.edit("study.toml", "", features=["m_untrained"])
    deployment.audit()
    shutil.copy(deployment.folder / "A/scaling.json", deployment.folder)
    deployment.study(scaling_file="scaling.json")
    deployment.connect()
    deployment.scan("A0_1", deployment.series["A0_1"][::-1])
    with pytest.raises(ConsentNeeded, match="m_untrained") as caught:
        deployment.connect()
    assert {difference.change for difference in caught.value.differences} == {Change.VALUES}
