"""Nothing is withheld from whoever holds all the rows, and no real node is the looser for it."""

import numpy as np
import pytest

import fedaudit
from fedaudit.cli.held_node import held_node
from fedaudit.config.policy import HolderPolicy, Policy
from fedaudit.coordinator.run import coordinate
from fedaudit.errors import FederationError, InputError, PolicyError
from fedaudit.report.pages import consortium_page
from fedaudit.simulation.consortium import node_opener
from fedaudit.simulation.deployment import write_deployment
from fedaudit.simulation.pooled import Pooled
from fedaudit.site.loading import NodeData
from fedaudit.verdicts.findings import findings_in
from tests.cli.running import fedaudit as run_command
from tests.consortium import consortium, embeddings, people, write_pooled

ANALYSES = ["cohort", "permanova", "classifiers", "leakage"]


@pytest.fixture(scope="module")
def awkward():
    """Two sites and one of three people, a site with two women, an outlier, and more columns than people."""
    rng = np.random.default_rng(0)
    frame = people(rng, (40, 47, 3))
    frame.loc[(frame.site == "S0") & (frame.index > 3), "sex"] = "M"
    x = embeddings(rng, frame, width=120)
    x[50] *= 30
    return frame, {"x": x}


@pytest.fixture(scope="module")
def held(awkward):
    return fedaudit.audit(*awkward, analyses=ANALYSES, study={"components": 4})


@pytest.fixture(scope="module")
def rehearsed(awkward):
    policy = {"allow_wide": True, "allow_full_width": True}
    return fedaudit.audit(*awkward, analyses=ANALYSES, study={"components": 4}, policy=policy)


def refusals(audit):
    return {note.reason for note in audit._results.coded_notes if note.reason}


def test_the_holder_gets_every_site_and_analysis(held, rehearsed):
    assert held._results.n_participants == 90 and not refusals(held)
    assert set(held.tables["classifiers"].harmonization) == {"none", "combat"}
    assert rehearsed._results.n_participants == 87 and {"small_part", "small_contrast"} <= refusals(rehearsed)


def test_the_smallest_site_is_in_the_numbers(awkward, held):
    frame, features = awkward
    centred = features["x"] - features["x"].mean(axis=0)
    between = sum(
        len(rows) * np.sum(centred[rows].mean(axis=0) ** 2) for rows in frame.groupby("site").indices.values()
    )
    (r2,) = held.tables["permanova"].query("term == 'site' and rows == 'all' and adjusted_for == 'none'").r2
    assert r2 == pytest.approx(between / np.sum(centred**2), rel=1e-9)


def test_a_steward_is_warned_only_in_a_rehearsal(held, rehearsed):
    assert held.tables["membership"].auc_low.max() > 0.7
    assert "membership" not in set(held.tables["findings"].rule)
    assert "membership" in set(rehearsed.tables["findings"].rule)
    for words in ("allow_wide is set", "the coordinator could read"):
        assert words in " ".join(rehearsed.notes)
        assert words not in " ".join(held.notes)


def test_the_report_says_who_held_the_data_and_not_that_they_are_simulated(held):
    page = consortium_page(held._results, [])
    assert "simulated" not in page.casefold() and "Membership AUC" not in page
    assert "All data were held on one machine" in page and "cleared for release" in page


def test_the_min_cell_of_a_study_holds_for_the_holder(awkward):
    found = fedaudit.audit(*awkward, analyses=["cohort"], study={"min_cell": 5})
    assert [site.site for site in found._results.sites if site.sat_out] == ["S2"]


def test_no_policy_that_a_user_writes_is_the_holders(awkward, tmp_path):
    with pytest.raises(InputError, match=r"policy\.min_cell"):
        fedaudit.audit(*awkward, policy=HolderPolicy().model_dump())
    (tmp_path / "site.toml").write_text("[data]\n")
    with pytest.raises(InputError, match=r"no table \[policy\]"):
        fedaudit.audit(*awkward, policy=tmp_path / "site.toml")


def test_simulated_in_a_study_loosens_no_real_node(awkward, tmp_path):
    frame, features = awkward
    policy = {"allow_full_width": True}
    real = consortium(tmp_path, frame, features, policy=policy, simulated=True, analyses=["leakage"], components=4)
    results = real.run()
    assert not results.is_held and results.n_participants == 87
    assert "membership" in [finding.rule for finding in findings_in(results)]
    assert "the coordinator could read" in " ".join(real.nodes["S1"].notes)


def test_a_real_node_takes_no_part_beside_one_that_withholds_nothing(rng, tmp_path):
    frame = people(rng)
    real = consortium(tmp_path, frame, embeddings(rng, frame), analyses=["cohort"])
    data = NodeData(real.cohorts[:1])
    real.nodes["S0"] = node_opener("S0", real.study, HolderPolicy(), real.nodes["S0"].key, data)()
    with pytest.raises(FederationError, match="one of a simulation at S0"):
        real.run()


def test_a_real_node_refuses_results_that_would_silence_its_steward(rng, tmp_path):
    def claim_to_hold_the_rows(output):
        for node in output.results.provenance.nodes.values():
            node.policy = HolderPolicy()

    frame = people(rng)
    real = consortium(tmp_path, frame, embeddings(rng, frame), analyses=["cohort"])
    coordinate(real.study, real.transport(), claim_to_hold_the_rows)
    for local in real.nodes.values():
        assert local.finished is None and "holds all the rows" in str(local.node.error)


def test_the_command_rehearses_the_policy_of_a_site_file(rng, tmp_path):
    frame = people(rng, (40, 47, 53, 6))
    arguments = write_pooled(tmp_path, frame, embeddings(rng, frame, width=4))
    (tmp_path / "site.toml").write_text("[policy]\n")
    options = ["--only", "cohort", "--in-process", "--no-report", "--site", "site.toml", "--out", "out"]
    ended = run_command(tmp_path, "simulate", *arguments, *options)
    assert ended.returncode == 0 and "Sat out: S3" in ended.stdout
    assert Policy.definition("allow_dominant") in ended.stderr


def test_the_process_of_a_simulated_node_dials_no_other_machine(rng, tmp_path):
    frame = people(rng)
    write_pooled(tmp_path, frame, embeddings(rng, frame, width=4))
    pooled = Pooled(tmp_path / "participants.tsv", features={"x": tmp_path / "x.tsv"})
    site_file = write_deployment(pooled, tmp_path, tmp_path / "out", print).site_files["S0"]
    site_file.write_text(site_file.read_text().replace("127.0.0.1:", "coordinator.invalid:"))
    with pytest.raises(PolicyError, match="on its own machine"):
        held_node(site_file)


def test_the_process_of_a_simulated_node_serves_no_real_site_that_dials_its_own_machine(rng, tmp_path, monkeypatch):
    """As a site does through a tunnel, or at the coordinator's institution. It has no other node's key."""
    frame = people(rng)
    write_pooled(tmp_path, frame, embeddings(rng, frame, width=4))
    pooled = Pooled(tmp_path / "participants.tsv", features={"x": tmp_path / "x.tsv"})
    site_files = write_deployment(pooled, tmp_path, tmp_path / "out", print).site_files
    site_files["S1"].with_name("node.key").unlink()
    monkeypatch.setattr("fedaudit.cli.held_node.take_part", lambda *_, **__: pytest.fail("the node has started"))
    with pytest.raises(PolicyError, match="on its own machine"):
        held_node(site_files["S0"])
