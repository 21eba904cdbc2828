"""Notes on harmonized values that cannot occur, against counts from neuroCombat's pooled output."""

import numpy as np
import pytest

import fedaudit as package
from tests.consortium import consortium, people, write_pooled
from tests.oracles import pooled_combat, training
from tests.site.test_harmonize import fedaudit


@pytest.fixture
def frame(rng):
    return people(rng, (40, 47, 53))


def by_site(frame, values):
    return frame.site.map(dict(zip(["S0", "S1", "S2"], values, strict=True))).to_numpy()[:, None]


def counts_of(rng, frame):
    return rng.poisson(by_site(frame, [0.7, 1, 4]) * np.array([1, 2, 1.5, 3])).astype(float)


def expected_count(frame, x):
    """How the note begins, by the pooled oracle."""
    is_negative = pooled_combat(x, frame, training(frame)) < 0
    assert is_negative.any()
    return f"made {is_negative.sum()} of the values of x negative"


def counted(out, frame, x, kind):
    group = consortium(out, frame, x, analyses=["cohort"])
    group.run()
    remarks = [remark for node in group.nodes.values() for remark in node.remarks()]
    return sum(remark.n_values for remark in remarks if remark.kind == kind)


def test_negative_counts_are_counted_and_signed_columns_are_not(tmp_path, rng, frame):
    x = np.column_stack([counts_of(rng, frame), rng.normal(size=(len(frame), 6))])
    expected = (pooled_combat(x, frame, training(frame))[:, :4] < 0).sum()
    assert counted(tmp_path, frame, x, "negative") == expected > 0


@pytest.mark.parametrize("lowest", [0, -1])
def test_proportions_and_correlations_that_leave_their_range(tmp_path, rng, frame, lowest):
    x = lowest + (1 - lowest) * rng.beta(by_site(frame, [1, 3, 3]), by_site(frame, [2, 0.5, 0.5]), (len(frame), 6))
    x[:3] = lowest + 0.01
    expected = (np.abs(pooled_combat(x, frame, training(frame))) > 1).sum()
    assert counted(tmp_path, frame, x, "beyond_one") == expected > 0


def test_a_correlation_may_change_its_sign(tmp_path, rng, frame):
    x = rng.uniform(-0.3, 0.3, (len(frame), 6))
    at_site = (frame.site == "S0").to_numpy()
    x[at_site, 0] += 0.35
    assert (pooled_combat(x, frame, training(frame))[at_site, 0] < 0).any()
    assert counted(tmp_path, frame, x, "negative") == 0


def test_small_amplitudes_at_one_site_are_not_taken_for_proportions(tmp_path, rng, frame):
    x = rng.uniform(3, 9, (len(frame), 6)) * by_site(frame, [0.1, 1, 1])
    assert (pooled_combat(x, frame, training(frame))[frame.site == "S0"] > 1).any()
    assert counted(tmp_path, frame, x, "beyond_one") == 0


def test_the_python_interface_has_the_note(rng, frame):
    x = counts_of(rng, frame)
    notes = package.audit(frame, {"x": x}, analyses=["cohort"]).notes
    assert sum(expected_count(frame, x) in note for note in notes) == 1


def test_the_note_is_in_the_sites_report_and_in_nothing_that_leaves(tmp_path, rng, frame):
    group = consortium(tmp_path, frame, counts_of(rng, frame), analyses=["cohort"])
    group.run()
    group.nodes["S2"].write_report()
    words = "of the values of x negative"
    assert words in (tmp_path / "node-2/report.html").read_text()
    assert words not in (tmp_path / "node-2/consortium/report.html").read_text()
    assert not any(b"negative" in reply for reply in group.sent["S2"])


@pytest.mark.parametrize("options", [["--in-process"], []], ids=["in one process", "over Flower"])
def test_simulate_says_it_once_for_all_sites(tmp_path, rng, frame, options):
    x = counts_of(rng, frame)
    files = write_pooled(tmp_path, frame, x)
    result = fedaudit("simulate", *files, "--only", "cohort", "--no-report", "--out", tmp_path / "out", *options)
    assert result.output.count("of the values of x negative") == 1
    assert expected_count(frame, x) in result.output


def test_harmonize_counts_them_and_names_a_column_that_is_no_longer_measured(tmp_path, rng, frame):
    x = counts_of(rng, frame)
    consortium(tmp_path, frame, x, analyses=["cohort"]).run()
    here = (frame.site == "S2").to_numpy()
    n_negative = (pooled_combat(x, frame, training(frame))[here] < 0).sum()

    def harmonize():
        write_pooled(tmp_path, frame[here], x[here])
        files = ["--participants", tmp_path / "participants.tsv", "--features", tmp_path / "x.tsv"]
        fit = tmp_path / "node-2/fits/x_combat.npz"
        return fedaudit("harmonize", fit, *files, "--out", tmp_path / "y.tsv", "--force").output

    first = harmonize()
    assert f"({n_negative} at S2)" in first and "constant" not in first
    x[:, 1] = 0
    assert "are constant now, but varied when x_combat.npz was fitted: f00001." in harmonize()
