"""What a node that is a new process for each message answers, and what it never answers twice."""

import errno
import json
import shutil
from types import SimpleNamespace

import pytest

from fedaudit.disclosure import quota
from fedaudit.disclosure.history import ConsentNeeded
from fedaudit.disclosure.quota import AnotherRun
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.disclosure.tally import StateIsBehind, Tally
from fedaudit.errors import InputError
from fedaudit.protocol import messages
from fedaudit.protocol.replies import Failure, Reason, Reply, Slice
from fedaudit.protocol.wire import decode, encode
from fedaudit.site import durable, message_loop, outputs
from fedaudit.site.failures import Aborted
from fedaudit.site.loading import load_site
from tests.coordinator.visits import GOES_ON, Parties, answer, conclude, pooled_data

PRIVATE = "[dp]\nepsilon = 4\n"


class Recorded:
    """A consortium that has answered so many rounds, with all that went to and from S0."""

    def __init__(self, folder, monkeypatch, study=None):
        self.parties = Parties.of(folder, monkeypatch, pooled_data(folder, study=study), online=["S0", "S2"])
        self.site_file = self.parties.files.site_files["S0"]
        self.state = self.parties.state("S0")
        self.exchanges = []
        self.parties.link.carry = self._carry

    def _carry(self, node, message, deliver):
        reply = deliver(message)
        if node == "S0":
            self.exchanges.append((message, reply))
        return reply

    def ask(self, message):
        data = answer(self.site_file, message if isinstance(message, bytes) else encode(message))
        return decode(Reply, data).root

    def last_message(self):
        return decode(messages.Message, self.exchanges[-1][0]).root


@pytest.fixture
def run(tmp_path, monkeypatch):
    return Recorded(tmp_path, monkeypatch)


def restore(backup, folder):
    shutil.rmtree(folder)
    shutil.copytree(backup, folder)


NEW_HANDSHAKE = Failure(reason=Reason.RESTARTED)


@pytest.mark.parametrize("study", [None, PRIVATE], ids=["exact", "dp"])
def test_every_earlier_message_gets_its_bytes_again_and_releases_nothing(tmp_path, monkeypatch, study):
    run = Recorded(tmp_path, monkeypatch, study)
    run.parties.go(4)
    assert isinstance(decode(Reply, run.exchanges[-1][1]).root, Slice)
    before = run.parties.ledger("S0"), {path: path.read_bytes() for path in run.state.glob("*.json")}
    for message, reply in reversed(run.exchanges):
        assert answer(run.site_file, message) == reply
    assert before == (run.parties.ledger("S0"), {path: path.read_bytes() for path in run.state.glob("*.json")})
    assert run.parties.finish() and run.parties.handshakes("S0") == 1
    assert run.parties.trip() == [0, 0] and conclude(run.site_file)
    if study:
        assert len(json.loads((run.state / "budget.json").read_text())["runs"]) == 1
        with pytest.raises(Aborted):
            run.ask(messages.Abort(reason="to be rid of the finished run"))
        with pytest.raises(AnotherRun):
            run.ask(messages.Greeting(run="1" * 32))


def test_an_answered_round_is_not_answered_in_another_form(run):
    run.parties.go(3)
    data = run.exchanges[-1][0]
    ask = run.last_message()
    released = run.parties.released("S0")
    assert run.ask(ask.model_copy(update={"questions": ask.questions[:1]})) == NEW_HANDSHAKE
    assert run.ask(messages.Piece(data=data, last=True)) == NEW_HANDSHAKE
    assert run.ask(messages.More(of="other")).segments == ()
    assert run.ask(messages.Piece(data=run.exchanges[0][0], last=True)) == Failure(reason=Reason.MESSAGE)
    assert run.parties.released("S0") == released


def test_a_journal_from_an_earlier_day_or_from_other_code_gives_no_masks(run, monkeypatch):
    run.parties.go(2)
    shutil.copytree(run.state / "journal", backup := run.parties.folder / "backup")
    run.parties.go(1)
    restore(backup, run.state / "journal")
    assert run.ask(run.exchanges[-1][0]) == NEW_HANDSHAKE
    while run.parties.handshakes("S0") < 2 or not isinstance(run.last_message(), messages.Ask):
        run.parties.go(1)

    released = run.parties.released("S0")
    monkeypatch.setattr(durable, "_software", lambda: "another")
    run.parties.go(1)
    assert NEW_HANDSHAKE in [decode(Reply, reply).root for _, reply in run.exchanges[-2:]]
    assert run.parties.released("S0") == released
    assert run.parties.finish() and run.parties.handshakes("S0") == 3


@pytest.mark.parametrize("trips_before_backup", [0, 2, 3])
def test_a_restored_state_folder_releases_nothing_until_the_operator_allows_a_new_run(run, trips_before_backup):
    run.state.mkdir()
    run.parties.go(trips_before_backup)
    shutil.copytree(run.state, backup := run.parties.folder / "backup")
    run.parties.go(4 - trips_before_backup)
    ledger = run.parties.ledger("S0")
    restore(backup, run.state)
    for message, _ in run.exchanges:
        with pytest.raises(StateIsBehind):
            run.ask(message)
    with pytest.raises(StateIsBehind), durable.DurableNode.open(load_site(run.site_file)):
        pass
    assert run.parties.ledger("S0") == ledger

    started = run.parties.node("S0", "--new-run")
    assert "accepted a state folder" in run.parties.ledger("S0")[len(ledger)].note
    if trips_before_backup == 0:
        assert isinstance(started.error, ConsentNeeded), "this backup lacks the history of the run too"
    else:
        assert started.status == GOES_ON and run.ask(run.exchanges[-1][0]) == NEW_HANDSHAKE


def test_a_restored_state_folder_never_gives_privacy_budget_back(tmp_path, monkeypatch):
    run = Recorded(tmp_path, monkeypatch, PRIVATE)
    run.parties.go(2)
    shutil.copytree(run.state, backup := tmp_path / "backup")
    run.parties.go(1)
    restore(backup, run.state)
    assert isinstance(run.parties.node("S0", "--new-run").error, StateIsBehind)


def test_a_changed_policy_holds_back_a_reply_that_is_stored(run):
    run.parties.go(3)
    run.site_file.write_text(run.site_file.read_text().replace("[policy]", "[policy]\nmax_runs = 7"))
    assert run.ask(run.exchanges[-1][0]) == NEW_HANDSHAKE


def test_after_a_refusal_cron_gives_the_coordinator_no_second_try(run):
    run.parties.go(3)
    assert run.ask(b"nonsense") == run.ask(b"nonsense") == Failure(reason=Reason.MESSAGE)
    greeting = messages.Greeting(run="1" * 32)
    assert run.ask(greeting) == Failure(reason=Reason.ANOTHER_RUN)
    with durable.DurableNode.open(load_site(run.site_file)) as started_by_the_operator:
        assert not isinstance(decode(Reply, started_by_the_operator.handle(encode(greeting))).root, Failure)


def test_no_message_makes_a_node_harmonize_its_rows(run, tmp_path):
    while run.parties.trip() != [0, 0]:
        assert run.parties.trips < 20
    out = tmp_path / "sites/S0"
    assert isinstance(run.last_message(), messages.Dismiss)
    assert (out / "consortium/results.json").is_file() and not (out / "harmonized").exists()
    assert conclude(run.site_file) and list((out / "harmonized").iterdir())


def test_the_next_hello_does_not_show_that_harmonizing_failed_and_a_disk_gets_another_try(run, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    while run.parties.trip() != [0, 0]:
        assert run.parties.trips < 20
    token = json.loads((run.state / "unfinished.json").read_text())["token"]
    with monkeypatch.context() as patch, pytest.raises(InputError):
        patch.setattr(outputs, "write_harmonized", full_disk)
        conclude(run.site_file)
    assert token not in (run.state / "unfinished.json").read_text()
    assert conclude(run.site_file) and list((run.parties.folder / "sites/S0/harmonized").iterdir())


def test_asking_for_a_slice_does_not_bring_the_masks_of_an_earlier_journal_back(run):
    run.parties.go(2)
    shutil.copytree(run.state / "journal", backup := run.parties.folder / "backup")
    run.parties.go(1)
    restore(backup, run.state / "journal")
    run.ask(messages.More(of="other"))
    assert run.ask(run.exchanges[-1][0]) == NEW_HANDSHAKE


def begin_under_another_name(run, name):
    """Shake hands with every node, and return the first round of questions again as it would then be."""
    first = next(
        message
        for message in (decode(messages.Message, data).root for data, _ in run.exchanges)
        if isinstance(message, messages.Ask)
    )

    def to_all(message):
        files = run.parties.files.site_files
        return {node: decode(Reply, answer(file, encode(message))).root for node, file in files.items()}

    hellos = to_all(messages.Greeting(run=name * 32))
    return first.model_copy(update={"after": None, "censuses": to_all(messages.Introduce(hellos=hellos))})


def test_a_new_name_for_the_run_does_not_lift_max_rounds_between_calls(run):
    run.site_file.write_text(run.site_file.read_text().replace("max_rounds = 200", "max_rounds = 2"))
    run.parties.go(3)
    assert isinstance(run.ask(begin_under_another_name(run, "1")), Slice)
    assert run.ask(begin_under_another_name(run, "2")) == Failure(reason=Reason.POLICY)
    with durable.DurableNode.open(load_site(run.site_file), once=True, new_run=True):
        pass
    assert isinstance(run.ask(begin_under_another_name(run, "3")), Slice)


def test_a_question_beyond_the_list_is_computed_once_also_under_another_name(run, monkeypatch):
    def spent(*_):
        computed.append(True)
        raise Withheld("the list is spent", Rule.ENTRY_SPENT)

    run.parties.go(3)
    ask = begin_under_another_name(run, "1")
    computed = []
    monkeypatch.setattr(quota, "_count_queries", spent)
    assert run.ask(ask) == Failure(reason=Reason.ANOTHER_RUN)
    assert run.ask(ask.model_copy(update={"questions": ask.questions * 2})) == Failure(reason=Reason.ANOTHER_RUN)
    assert len(computed) == 1


def test_another_study_in_the_same_state_folder_does_not_lift_a_stop(run, monkeypatch):
    run.parties.go(3)
    assert run.ask(b"nonsense") == Failure(reason=Reason.MESSAGE)
    other = durable.load_study(load_site(run.site_file)).model_copy(update={"seed": 99})
    other.__dict__.pop("digest", None)
    with monkeypatch.context() as patch, pytest.raises(Aborted):
        patch.setattr(durable, "load_study", lambda _: other)
        run.ask(messages.Abort(reason="of the other study"))
    assert run.ask(messages.Greeting(run="1" * 32)) == Failure(reason=Reason.ANOTHER_RUN)


def test_an_earlier_message_does_not_show_that_harmonizing_failed(run, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    while run.parties.trip() != [0, 0]:
        assert run.parties.trips < 20
    with monkeypatch.context() as patch, pytest.raises(InputError):
        patch.setattr(outputs, "write_harmonized", full_disk)
        conclude(run.site_file)
    assert conclude(run.parties.files.site_files["S2"])
    introduction = run.exchanges[1][0]
    assert answer(run.site_file, introduction) == answer(run.parties.files.site_files["S2"], introduction)


def test_one_leave_lets_the_rows_go_through_one_set_of_fits(run):
    run.parties.finish()
    sent = [decode(messages.Message, data).root for data, _ in run.exchanges]
    finish = next(message for message in sent if isinstance(message, messages.Finish))
    views = [view for message in sent if isinstance(message, messages.Ask | messages.Finish) for view in message.views]

    def finish_again(name, harmonized):
        censuses = begin_under_another_name(run, name).censuses
        changes = {"after": None, "censuses": censuses, "views": tuple(views), "harmonized": harmonized}
        run.ask(finish.model_copy(update=changes))
        return conclude(run.site_file)

    assert finish_again("1", finish.harmonized)
    with pytest.raises(AnotherRun):
        finish_again("2", {})


def test_a_repeat_cannot_choose_among_the_views_that_its_planes_named(run):
    """Planes of a feature set that the study lacks are never drawn, so they could name any number of views."""
    run.parties.finish()
    sent = [decode(messages.Message, data).root for data, _ in run.exchanges]
    finish = next(message for message in sent if isinstance(message, messages.Finish))
    views = [view for message in sent if isinstance(message, messages.Ask | messages.Finish) for view in message.views]
    results = json.loads(bytes(finish.results))
    undrawn = {"features": "none", "harmonization": "", "regressed": "", "method": "", "axes": []}
    results["tables"]["planes"] = [{**undrawn, "view": key} for keys in finish.harmonized.values() for key in keys]
    assert results["tables"]["planes"]

    def finish_again(name, harmonized):
        censuses = begin_under_another_name(run, name).censuses
        changes = {"after": None, "censuses": censuses, "views": tuple(views), "harmonized": harmonized}
        run.ask(finish.model_copy(update={**changes, "results": json.dumps(results).encode()}))
        return conclude(run.site_file)

    with durable.DurableNode.open(load_site(run.site_file), once=True, new_run=True):
        pass
    run.ask(begin_under_another_name(run, "1"))
    assert finish_again("2", {})
    with pytest.raises(AnotherRun):
        finish_again("3", finish.harmonized)


def test_fits_that_come_before_any_statistic_use_the_first_leave_up(tmp_path):
    tally = Tally(tmp_path, tmp_path)
    study = SimpleNamespace(digest="study", dp=None)
    tally.renew(study)
    assert tally.pin_fits(study, "first")
    tally.add_round(study, "data")
    assert not tally.pin_fits(study, "second")
    tally.renew(study)
    assert not tally.pin_fits(study, "second")
    tally.add_round(study, "data")
    assert tally.pin_fits(study, "second")


def test_pieces_that_make_no_message_cannot_fill_the_disk(run, monkeypatch):
    monkeypatch.setattr(message_loop, "_most_bytes_in_pieces", lambda _: 1_000_000)
    run.parties.go(3)
    sizes = []
    with durable.DurableNode.open(load_site(run.site_file), once=True) as node:
        for number in range(20):
            node.handle(encode(messages.Piece(data=bytes(500_000), last=False, of=str(number))))
            sizes.append(sum(path.stat().st_size for path in run.state.glob("journal/*")))
    assert 3_000_000 < max(sizes) < 5_000_000
    assert run.parties.finish() and run.parties.handshakes("S0") == 2
