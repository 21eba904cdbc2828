"""``fedaudit check`` and ``fedaudit simulate`` with a private study."""

from pathlib import Path

import pytest

from fedaudit.config.site import read_study
from fedaudit.coordinator.run import coordinate
from fedaudit.results.schema import read_results
from fedaudit.site.loading import load_site
from fedaudit.site.node import SiteNode
from fedaudit.transport.in_process import InProcess
from tests.cli import running
from tests.consortium import embeddings, people, write_pooled
from tests.enrolment.conftest import NODES, SITE, STUDY, edit, fedaudit, files_here, here, invite_again, joined  # noqa: F401


@pytest.mark.usefixtures("joined")
def test_check_reads_the_real_budget_and_never_charges_it():
    edit(STUDY, protocol="disjoint", harmonizers={}, dp={"epsilon": 4})
    edit(SITE, "policy", "dp", epsilon=5)
    fingerprint = invite_again()

    def preview():
        before, text = files_here(), " ".join(fedaudit("check", SITE).split())
        Path("n0/out/approval.html").unlink()
        assert files_here() == before
        return text

    text = preview()
    assert "ε = 0 of 5 is spent, at δ = 1e-05. What is left covers" in text and "private_sums" in text
    assert "Differential privacy: ε = 4" in text and "allow_wide" not in text and "Then head counts" not in text
    for node in NODES:
        fedaudit("approve", f"{node}/site.toml", fingerprint)
    nodes = {node: SiteNode.open(load_site(Path(node, "site.toml"))).node.handle for node in NODES}
    coordinate(read_study(load_site(Path(SITE))), InProcess(nodes), lambda _: None)
    assert "does not cover this study. ε = 3.97 of 5 is spent" in preview()


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["local", "shared"])
def test_simulate_runs_a_private_study_over_flower(tmp_path, rng, noise):
    frame = people(rng, (300, 320, 340))
    (tmp_path / "study.toml").write_text(f'[dp]\nepsilon = 8\nnoise = "{noise}"\n')
    arguments = write_pooled(tmp_path, frame, embeddings(rng, frame, site=2, diagnosis=0))
    ended = running.fedaudit(tmp_path, "simulate", *arguments, "--study", "study.toml", "--out", "out")
    assert ended.returncode == 0 and "allow_wide" not in ended.stdout + ended.stderr
    assert "Site outweighs diagnosis" in ended.stdout
    assert all(node.policy.dp for node in read_results(tmp_path / "out/results.json").provenance.nodes.values())
