"""At a SuperNode: a letter goes into the site's mailbox, the node runs once, and its answer is taken out."""

import subprocess
import sys
import time
from pathlib import Path

from fedaudit.config.base import load
from fedaudit.config.site import Site
from fedaudit.files import replacing
from fedaudit.flower_app.parcel import Parcel
from fedaudit.protocol.keys import load_key
from fedaudit.transport.mailbox import NodeMailbox

MAILBOX = "mailbox"
"""Its folder, in the site's state folder."""
_SECONDS_BETWEEN_LOOKS = 0.1


def hand_in(site_file: str, parcel: Parcel) -> Parcel:
    """The site's address, with its node's answer if the parcel has a letter and the node writes one."""
    path = Path(site_file).expanduser().absolute()
    site = load(Site, path)
    folder = site.state / MAILBOX
    mailbox = NodeMailbox(folder, site, load_key(site.key))
    address = mailbox.incoming.name
    if not parcel.letter:
        return Parcel(address=address)

    site.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(mailbox.incoming) as scratch:
        scratch.write_bytes(parcel.letter)
    # A node writes its answer again if it is missing, so whatever appears there now answers this letter.
    mailbox.outgoing.unlink(missing_ok=True)
    # After the run's last letter, the node harmonizes its rows. The reply does not wait for that, since the time
    # that it takes can depend on the data. So the node gets a session of its own, in which it outlives the ClientApp.
    command = [sys.executable, "-P", "-m", "fedaudit", "node", str(path), "--mailbox", str(folder), "--once"]
    node = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    while node.poll() is None and not mailbox.outgoing.exists():
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    return Parcel(mailbox.outgoing.read_bytes() if mailbox.outgoing.exists() else b"", address)
