"""Every run says how it read its inputs, and who was left out."""

import numpy as np
import pytest

import fedaudit
from fedaudit.inputs.account import Account, LeftOut
from fedaudit.report.summary import summary
from fedaudit.results.notes import Note
from tests.cli.running import fedaudit as command
from tests.consortium import people


@pytest.fixture
def files(tmp_path, rng):
    """One person lacks an age, one a site, and one a series. The feature table has R's row numbers."""
    frame = people(rng, (30, 32, 34))[["participant_id", "site", "age", "sex", "diagnosis"]].assign(tr=2)
    no_age, no_site, no_series = frame.participant_id[[0, 40, 70]]
    frame.loc[0, "age"] = np.nan
    frame.loc[40, "site"] = None
    frame.rename(columns={"sex": "Gender"}).to_csv(tmp_path / "p.csv", index=False)
    table = frame[["participant_id"]].assign(X=range(1, 97), a=rng.normal(size=96), b=rng.normal(size=96))
    table.to_csv(tmp_path / "x.csv", index=False)
    for participant in set(frame.participant_id) - {no_series}:
        np.savetxt(tmp_path / f"ts_{participant}.txt", rng.normal(size=(60, 3)))
    return no_age, no_site, no_series


def account_in(printed):
    lines = printed.split("How the inputs were read:\n")[1].splitlines()
    return [line.strip() for line in lines[: next(n for n, line in enumerate(lines) if not line.startswith("  "))]]


def test_a_simulation_gives_one_account_of_the_users_own_files_in_either_way_of_running(tmp_path, files):
    no_age, no_site, no_series = files
    arguments = ["simulate", "--participants", "p.csv", "--features", "x=x.csv", "--timeseries", "ts_{id}.txt"]
    here = command(tmp_path, *arguments, "--only", "cohort", "--in-process", "--out", "here")
    over_flower = command(tmp_path, *arguments, "--only", "cohort", "--no-report", "--out", "there")
    assert here.returncode == over_flower.returncode == 0, here.stderr + over_flower.stderr
    lines = account_in(here.stderr)
    assert sorted(lines) == sorted(account_in(over_flower.stderr))
    of = dict(line.split(": ", 1) for line in lines)
    assert "Gender" in of["Participants"] and "X" in of["x"] and "3 regions" in of["fnc"]
    assert of["Left out for lack of age"] == f"1 of 96 ({no_age} at S0)."
    assert of["Left out for lack of site"] == f"1 of 96 ({no_site})."
    assert of["Left out for lack of fnc, alff"] == f"1 of 96 ({no_series} at S2)."

    page = (tmp_path / "here/sites/S0/report.html").read_text()
    assert "How your files were read" in page and "Gender" in page and f"{no_age} at S0" in page
    assert no_series not in page
    for shared_file in ("results.json", "report.html"):
        assert no_age not in (tmp_path / "here" / shared_file).read_text()


def test_an_audit_in_python_has_the_account_and_many_notes_hide_nobody(rng):
    frame = people(rng, (30, 32, 34))
    frame.loc[:2, "age"] = np.nan
    found = fedaudit.audit(frame, {"x": rng.normal(size=(96, 3))}, analyses=["cohort"])
    assert any(note.startswith("Left out for lack of age: 3 of 96") for note in found.notes)
    crowded = found._results.model_copy(update={"coded_notes": [Note(code="other", text=f"{n}.") for n in range(9)]})
    assert "3 (3 at S0)" in summary(crowded)


def test_a_name_cannot_steer_the_terminal():
    assert "\x1b" not in str(Account(left_out=(LeftOut("a\x1b[2J", "S0", ("age",)),)))
