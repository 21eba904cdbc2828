"""What a node and a coordinator keep between rounds, and a letter, as version 1 of each wrote them."""

from pathlib import Path
from types import SimpleNamespace

from cryptography.hazmat.primitives.asymmetric import ec

from fedaudit.disclosure.tally import Tally
from fedaudit.files import read_state
from fedaudit.protocol.messages import digest
from fedaudit.site.journal import Journal
from fedaudit.site.standing import STANDING, Stage, Standing
from fedaudit.transport.mailbox import read_outgoing
from fedaudit.transport.outbox import Outbox

FOLDER = Path(__file__).parent / "durable_v1"
KEY = ec.derive_private_key(1, ec.SECP384R1())


def test_a_nodes_state_opens():
    tally = Tally(FOLDER, FOLDER)
    assert (tally.rounds, tally.forgotten, tally.data_of(SimpleNamespace(digest="study"))) == (2, 0, "data")
    standing = read_state(Standing, FOLDER / STANDING)
    assert (standing.stage, standing.stop.message, standing.latest_letter) == (Stage.RUNNING, "m", 7)
    journal = Journal(FOLDER, KEY)
    assert list(journal.served()) == [b"question"] and journal.reply_to("first") == b"answer"


def test_the_journal_opens_with_no_other_key():
    assert not Journal(FOLDER, ec.derive_private_key(2, ec.SECP384R1())).index.served


def test_a_letter_opens():
    assert read_outgoing(FOLDER / "from-A.fedaudit", KEY).messages == [b"one", b"two"]


def test_a_coordinators_outbox_opens():
    outbox = Outbox(FOLDER / "outbox", "study", "a study")
    assert outbox.record.round == 3 and outbox.messages() == [b"question"]
    assert [outbox.reply(digest(b"question"), node) for node in "AB"] == [b"answer", None]
