"""What a letter to the coordinator holds, for a steward who is to carry it out of the site."""

from collections.abc import Iterator
from pathlib import Path

from fedaudit.config.site import Site
from fedaudit.disclosure.ledger import LEDGER, Entry, read_ledger
from fedaudit.errors import InputError
from fedaudit.protocol.keys import load_key
from fedaudit.protocol.messages import digest
from fedaudit.site.ledger_text import describe_entries
from fedaudit.transport.letters import Unreadable, path_of
from fedaudit.transport.mailbox import read_outgoing


def describe_outgoing(site: Site, path: Path) -> Iterator[str]:
    """Decrypt a letter of the site's node, find each of its messages in the ledger, and give the lines for those.

    ``path`` is the letter, or the mailbox that holds it.

    Raises
    ------
    InputError
        If the file is anything but a whole letter of this node, or holds a message that the ledger lacks.
    """
    key = load_key(site.key)
    if path.is_dir():
        path = path_of(path, "node", site.name, key.public_key())
    try:
        letter = read_outgoing(path, key)
    except FileNotFoundError:
        raise InputError(f"There is no letter {path}.") from None
    except Unreadable as refusal:
        raise InputError(f"{path} {refusal}. Do not carry it out.") from None
    # Receipts are all alike, so of several entries with the same bytes the latest is shown.
    recorded: dict[str, Entry] = {entry.sha256: entry for entry in read_ledger(site.out / LEDGER)}
    hashes = [digest(message) for message in letter.messages]
    if not recorded.keys() >= set(hashes):
        raise InputError(f"{path} holds a message that is not in the ledger. Do not carry it out.")

    yield f"{path} is a letter from {site.name} to the coordinator, with {len(hashes)} messages."
    yield from describe_entries([recorded[name] for name in hashes])
    yield "Verified: each message is in the ledger, byte for byte, and the file holds no other."
