"""The manual's example of a new analysis, and its links."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedaudit
from fedaudit.disclosure.ledger import read_ledger
from tests.consortium import embeddings, people, write_pooled

ROOT = Path(__file__).parents[2]


def test_an_analysis_is_added_in_one_file(tmp_path, rng):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/adding-an-analysis.md").read_text(), re.DOTALL)
    shutil.copytree(Path(fedaudit.__file__).parent, tmp_path / "fedaudit")
    (tmp_path / "fedaudit/analyses/redundancy.py").write_text(code)
    frame = people(rng)
    arguments = [*write_pooled(tmp_path, frame, x := embeddings(rng, frame)), "--only", "redundancy", "--in-process"]
    command = [sys.executable, "-m", "fedaudit", "simulate", *arguments, "--out", "out"]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path)}, check=True)
    (found,) = pd.read_csv(tmp_path / "out/tables/redundancy.tsv", sep="\t")["covariance"]
    train = pd.DataFrame(x)[frame.split == "train"]
    within = (train - train.groupby(frame.site).transform("mean")) / train.std(ddof=0)
    assert found == pytest.approx(within.cov(ddof=0).to_numpy()[np.triu_indices(x.shape[1], 1)].mean(), rel=1e-10)
    sent = [own for entry in read_ledger(tmp_path / "out/sites/S0/ledger.jsonl") for own in entry.disclosures]
    assert [own.masked_with for own in sent if own.statistic == "summed_covariances"] == [3]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]


def test_the_citation_has_the_packages_version():
    assert f"\nversion: {fedaudit.__version__}\n" in (ROOT / "CITATION.cff").read_text()
