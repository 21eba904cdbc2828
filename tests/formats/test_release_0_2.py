"""Files that release 0.2.0 wrote, from synthetic data. Every later release must open them, whole.

Never change or regenerate anything in v2/. Its paths were made relative, and its inputs cut down to one site's rows.

- ``n0`` is a node that has finished the study ``trial/first.toml``, and was then allowed another run of it. It is in
  the middle of ``trial/second.toml``, which embeds series, and has unpacked ``trial/invitation.json`` for a third
  study without approving it. One of its people has a ``mean_fd`` of 9, so it declined some questions.
- ``first`` and ``second`` are the coordinator's folders for those runs. Only two of the saved rounds are kept.
- ``held``, ``continuous``, ``shared_noise`` and ``reserve`` are from runs in one process.
- ``begun_by_0.1.0`` has two runs that release 0.1.0 left unfinished.
"""

import json
import shutil
import tomllib
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import fedaudit as api
from fedaudit.config.base import load, validate
from fedaudit.config.site import Data, Site
from fedaudit.config.study import Study
from fedaudit.coordinator import serve
from fedaudit.coordinator.checkpoint import Checkpoint
from fedaudit.disclosure.history.record import earlier_runs
from fedaudit.disclosure.ledger import Ledger, read_ledger
from fedaudit.disclosure.quota import Quota, hold_list
from fedaudit.disclosure.summary import summarize
from fedaudit.disclosure.tally import Tally
from fedaudit.embedding.scaling import Scaling
from fedaudit.enrolment.approval import approval_code, stated_terms
from fedaudit.enrolment.changes import approved_invitation
from fedaudit.enrolment.letters import Invitation, read_letter
from fedaudit.errors import InputError, PolicyError
from fedaudit.files import read_state
from fedaudit.harmonizers.fits import read_fit
from fedaudit.inputs.feature_tables import read_features
from fedaudit.protocol.replies import Objection
from fedaudit.report.quality import read_runs
from fedaudit.results.schema import read_results
from fedaudit.site.loading import load_cohorts
from fedaudit.site.standing import Stage, Standing
from fedaudit.site.unfinished import Unfinished
from fedaudit.stats.moments import squares
from fedaudit.transport import post
from fedaudit.transport.flower.certificates import issue
from tests.coordinator.visits import GOES_ON, MemoryLink, command
from tests.enrolment.conftest import fedaudit
from tests.formats.test_version_1 import assert_holds, table

STATE = Path("n0/state")
SITE = Path("n0/site.toml")
RUN = "6df854ad6b1e265f6a7a3975709eebd0"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("v2"), tmp_path / "v2"))


@pytest.fixture
def first(stored):
    return load(Study, Path("trial/first.toml"))


@pytest.fixture
def second(stored):
    return load(Study, Path("trial/second.toml"))


def written(path):
    return json.loads(Path(path).read_text())


# Setting up


@pytest.mark.parametrize(("kind", "path"), [(Study, "trial/first.toml"), (Site, SITE)])
def test_study_and_site_files(kind, path):
    assert_holds(load(kind, Path(path)).model_dump(mode="json"), tomllib.loads(Path(path).read_text()))


def test_the_approved_invitation_is_found_by_its_code(second):
    approved = approved_invitation(load(Site, SITE), SITE)
    assert approved.study == stated_terms(second)
    assert (second.continuous_target, second.nuisance) == ("age", ("mean_fd",))


def test_an_invitation_keeps_its_approval_code():
    letter = read_letter(Invitation, Path("trial/invitation.json"))
    study = validate(Study, letter.study, None)
    assert (study.dp.noise, study.embedding.models["action"].layer) == ("shared", "input")
    code = approval_code(study, letter.address, letter.certificates, letter.scaling)
    assert code == "PUC7-77CD-GRRM-LMIG-SL2E-R5RB-6BDN-XN5Y"


# Results


@pytest.mark.parametrize("folder", ["first", "held", "continuous", "shared_noise", "reserve"])
def test_results(folder):
    stored = written(f"{folder}/results.json")
    assert stored["format_version"] == 2
    read = read_results(Path(folder, "results.json")).model_dump(mode="json")
    for key in ("study", "sites", "coded_notes", "provenance", "tables"):
        assert_holds(read[key], stored[key])
    tables = api.load(folder).tables
    assert {name: len(tables[name]) for name in stored["tables"]} == {
        name: len(rows) for name, rows in stored["tables"].items()
    }
    fedaudit("report", f"{folder}/results.json", "--out", "again")
    assert "synthetic fixture" in Path("again/report.html").read_text()


def test_what_version_2_of_the_results_adds():
    first, held, private = (read_results(Path(folder, "results.json")) for folder in ("first", "held", "shared_noise"))
    assert (first.coded_notes[0].reason, first.coded_notes[0].sites) == ("declined", ("S0",))
    assert [plugin.package for plugin in first.provenance.plugins] == ["fedaudit-shrink 1.0"]
    assert held.is_held and not first.is_held
    assert private.provenance.shared_noise.honest_nodes == 4


def test_results_of_version_1_are_written_again_as_version_2():
    path = Path(__file__).with_name("v1") / "results/results.json"
    again = read_results(path).model_dump(mode="json")
    assert (written(path)["format_version"], again["format_version"]) == (1, 2)
    assert [note["text"] for note in again["coded_notes"]] == written(path)["notes"]


def test_results_of_a_later_release_ask_for_it():
    Path("later.json").write_text(json.dumps({"format_version": 3, "tables": "in some new form"}))
    with pytest.raises(InputError, match=r"later\.json has format version 3\. It needs a newer fedaudit\.$"):
        read_results(Path("later.json"))


@pytest.mark.parametrize(
    ("folder", "name", "participants", "stages"),
    [
        ("n0/out", "x_shrink", "S0.csv", ["plugin"]),
        ("held/sites/S0", "x_combat", "held/participants.tsv", ["combat", "nuisance"]),
    ],
)
def test_a_fit_gives_the_rows_that_its_run_gave(folder, name, participants, stages):
    """The plug-in is not installed here. Applying a site's part of its fit does not need it."""
    path = Path(folder, "fits", f"{name}.npz")
    fit = read_fit(path)
    assert (fit.about.format_version, [stage.stored_as for stage in fit.stages]) == (2, stages)
    inputs = ["--participants", participants, "--site", "S0", "--features", "x.tsv"]
    fedaudit("harmonize", path, *inputs, "--out", "again.tsv")
    expected = table(Path(folder, "harmonized", f"{name}.tsv"))
    assert len(expected) == 60
    pd.testing.assert_frame_equal(table("again.tsv"), expected, rtol=1e-10, check_like=True)


def test_harmonized_features_in_an_archive():
    # It was made from S0.csv, in which the second person has another mean_fd than in the run.
    expected = table("held/sites/S0/harmonized/x_combat.tsv").drop("sub-P00001X")
    features = read_features(Path("held/clean.npz"), list(expected.index)).of(tuple(expected.index))
    assert list(features.columns) == list(expected.columns)
    assert features.values == pytest.approx(expected.to_numpy(), rel=1e-10)


def test_a_table_of_quality():
    quality = read_runs(Path("n0/out/qc.tsv"))
    assert (quality.used, quality.measures["Frames"], quality.skipped) == (60, [44, 44, 44], [])


# A node's records


def test_a_ledger_tells_what_was_declined_and_grows():
    path = Path("n0/out/ledger.jsonl")
    entries = read_ledger(path)
    summary = summarize([entry for entry in entries if entry.run == RUN])
    assert set(summary.declined) == {Objection.LEVERAGE}
    assert summary.allowance.version == 2 and not summary.beyond_the_list()
    Ledger(path).note("One more.")
    assert f"Verified: the {len(entries) + 1} entries" in fedaudit("ledger", SITE)


def test_a_held_list_stays_spent_until_it_is_renewed(second):
    def begin_another_run():
        Quota(STATE, second, max_runs=1).spend(plan=None, identity="another run", requests=[], sites=["S0"])

    held = written(STATE / "releases.json")["held"][second.digest]
    begin_another_run()
    assert held["queries"] and written(STATE / "releases.json")["unfinished"] == held
    hold_list(STATE, second, renew=True)
    with pytest.raises(PolicyError, match="has been run 1 times"):
        begin_another_run()


def test_a_tally_knows_the_run_and_its_scaling(second):
    tally = Tally(STATE, Path("n0/out"))
    assert (tally.rounds, tally.forgotten, tally.runs_of(second)) == (12, 0, {RUN})
    assert tally.scaling_of(second) == Scaling.read(Path("n0/out/scaling.json")).sha256


def test_a_tally_keeps_the_fits_until_the_renewed_run_begins(first):
    tally = Tally(STATE, Path("n0/out"))
    assert not tally.pin_fits(first, "other fits")
    tally.add_round(first, "data")
    assert tally.pin_fits(first, "other fits")


def test_a_standing_in_two_studies(first, second):
    standing = read_state(Standing, STATE / "standing.json")
    assert [standing.in_study(study.digest).stage for study in (first, second)] == [Stage.OVER, Stage.RUNNING]


def test_a_history_knows_a_family_by_another_of_its_rows(first):
    people = pd.read_csv("S0.csv")
    for member in people.index[people.family == "F0"]:
        people.loc[[member]].to_csv("one.csv", index=False)
        data = Data(sites={"S0": {"participants": "one.csv"}}, features={"x": "x.tsv"})
        runs = earlier_runs(STATE, load_cohorts(first, data, ["S0"])[0])
        # The second run is recorded twice: with its series, and then with its embeddings.
        assert [(len(run.people), run.logs) for run in runs] == [(59, ("x",)), (59, ()), (59, ())]
    assert sum(people.family == "F0") == 2


def test_a_history_knows_its_reserve():
    study = read_results(Path("reserve/results.json")).study
    data = Data(participants="reserve/S0.csv", features={"x": "x.tsv"})
    (run,) = earlier_runs(Path("reserve"), load_cohorts(study, data, ["S0"])[0])
    assert (len(run.people), sum(person.is_reserved for person in run.people.values())) == (45, 5)


# An unfinished run


@pytest.mark.parametrize(("folder", "version"), [(STATE, 2), (Path("begun_by_0.1.0/exact"), 1)])
def test_a_token_holds_for_the_same_data(folder, version):
    before = written(folder / "unfinished.json")
    assert before["format_version"] == version
    assert Unfinished(folder, "other data").token != before["token"]
    Unfinished(folder, before["data"]).save()
    assert written(folder / "unfinished.json") == {
        "format_version": 2,
        "data": before["data"],
        "token": before["token"],
    }


def test_a_checkpoint_has_its_run_and_position(second):
    checkpoint = Checkpoint(Path("second/.checkpoint"), second)
    assert (checkpoint.resumes, checkpoint.run) == (True, RUN)
    position = checkpoint.load_position()
    assert (position.count, position.is_scaled, position.greeting.version) == (8, True, "0.2.0")
    assert set(position.handshake.hellos) == set(second.nodes)


def test_a_checkpoint_has_its_sums_and_refusals(second):
    def first_answer(start):
        (path,) = Path("second/.checkpoint").glob(f"{start}*")
        request = SimpleNamespace(statistic=squares, separately=False)
        saved = Checkpoint(path.parent, second).load(path.name, [request])
        assert set(saved.bytes_up) == set(second.nodes)
        return saved.answers[0]

    sums = first_answer("18f29").values
    assert (len(sums), sums[0]) == (64, pytest.approx(40.742, abs=1e-3))
    assert first_answer("a417d").objections == {"S0": Objection.LEVERAGE}


def serve_once(folder, monkeypatch):
    monkeypatch.setattr(serve, "serving", lambda *_: nullcontext(MemoryLink({})))
    monkeypatch.setattr(post, "GRACE_SECONDS", 0)
    issue(folder, "127.0.0.1")
    return command("serve", folder / "study.toml", "--out", folder / "out", "--mailbox", "mailbox", "--once")


def test_a_run_of_an_earlier_release_starts_again_and_says_so_once(monkeypatch):
    folder = Path("begun_by_0.1.0/exact")
    run = written(folder / "out/.checkpoint/run.json")["run"]
    ended = serve_once(folder, monkeypatch)
    assert ended.status == GOES_ON and "begun with fedaudit 0.1.0" in ended.text
    checkpoint = Checkpoint(folder / "out/.checkpoint", load(Study, folder / "study.toml"))
    assert (checkpoint.run, checkpoint.other_release) == (run, None)


def test_a_private_run_of_an_earlier_release_is_left_for_that_release(monkeypatch):
    def checkpoint():
        return {path.name: path.read_bytes() for path in (folder / "out/.checkpoint").iterdir()}

    folder = Path("begun_by_0.1.0/dp")
    before = checkpoint()
    ended = serve_once(folder, monkeypatch)
    assert isinstance(ended.error, InputError) and "begun with fedaudit 0.1.0" in ended.text
    assert checkpoint() == before and not Path("mailbox").exists()
