"""The ledger in words, and the manual's list of all that can leave."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from fedaudit.cli import app
from fedaudit.disclosure.ledger import Ledger, read_ledger
from fedaudit.errors import InputError
from fedaudit.report.catalogue import catalogue
from tests.consortium import consortium, embeddings, people


def test_the_manuals_list_is_the_registrys():
    page = (Path(__file__).parents[2] / "docs/statistics.md").read_text()
    assert page == "\n".join(catalogue()) + "\n" and "| None |" not in page


def test_the_command_names_all_that_left_and_verifies_it(tmp_path, rng):
    frame = people(rng)
    group = consortium(tmp_path, frame, embeddings(rng, frame), analyses=["permanova", "cohort"])
    group.run()
    Ledger(path := tmp_path / "node-0/ledger.jsonl").note("An export\x1b[2J.")

    def said(*options):
        return CliRunner().invoke(app, ["ledger", str(path), *options], catch_exceptions=False).output

    entries, summary = read_ledger(path), said()
    assert all(f"{own.statistic}: " in summary for entry in entries for own in entry.disclosures)
    assert f"{len(group.sent['S0'])} messages left, with {sum(map(len, group.sent['S0'])):,} bytes" in summary
    assert "At the site: An export" in summary and "\x1b" not in summary and "Verified" in summary
    assert said("--each").count(" UTC ") == len(entries)
    path.with_suffix(".head").unlink()
    assert "cannot be verified" in said()
    path.write_bytes(path.read_bytes().replace(b'"census"', b'"censor"'))
    with pytest.raises(InputError, match="just before line 3"):
        said()


def test_two_writers_keep_one_chain(tmp_path):
    first, second = Ledger(tmp_path / "ledger.jsonl"), Ledger(tmp_path / "ledger.jsonl")
    for number, ledger in enumerate([first, second, first]):
        ledger.note(str(number))
    assert [entry.note for entry in second.entries()] == ["0", "1", "2"]


def test_a_writer_does_not_give_a_new_head_to_a_ledger_that_has_lost_its_own(tmp_path):
    ledger = Ledger(path := tmp_path / "ledger.jsonl")
    for number in range(3):
        ledger.note(str(number))
    path.with_suffix(".head").unlink()
    first, second, _ = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(first + second)
    with pytest.raises(InputError, match=r"ledger\.head is missing"):
        Ledger(path)
    path.write_bytes(first)  # as after a crash between the first line and its head
    assert len(Ledger(path).entries()) == 1
