import pytest

import fedaudit
from fedaudit.simulation import consortium
from tests.cli.running import fedaudit as run_command
from tests.consortium import embeddings, people, write_pooled


@pytest.mark.parametrize(
    ("sites", "options", "message"), [(101, [], "Give --in-process"), (1001, ["--in-process"], "2 to 1000 sites")]
)
def test_too_many_sites_are_refused(tmp_path, rng, sites, options, message):
    frame = people(rng, (4,) * sites)
    inputs = write_pooled(tmp_path, frame, embeddings(rng, frame))
    ended = run_command(tmp_path, "simulate", *inputs, "--out", "out", *options)
    assert ended.returncode == 2 and message in ended.stderr
    assert not (tmp_path / "out").exists()


def audit_of_three(rng):
    frame = people(rng, (40, 47, 53))
    values = rng.normal(size=(len(frame), 6))
    return lambda: fedaudit.audit(frame, {"x": values}, analyses=["permanova"])


def test_many_sites_get_their_own_files_and_no_copies(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(consortium, "MOST_NODES_WITH_COPIES", 2)
    audit_of_three(rng)().save(tmp_path)
    assert (tmp_path / "report.html").exists()
    at_a_site = {path.name for path in (tmp_path / "sites/S1").iterdir()}
    assert {"ledger.jsonl", "fits", "harmonized"} <= at_a_site
    assert not {"consortium", "report.html"} & at_a_site


def test_nodes_in_threads_give_the_same_results(rng, monkeypatch):
    audit = audit_of_three(rng)
    one_by_one = audit()
    monkeypatch.setattr(consortium, "_VALUES_WORTH_A_THREAD", 0)
    monkeypatch.setattr(consortium, "CORES", 3)
    at_once = audit()
    assert at_once.tables["permanova"].equals(one_by_one.tables["permanova"])
    assert at_once.harmonized("x").equals(one_by_one.harmonized("x"))
