"""The ClientApp. Flower starts it anew for every message."""

import sys
from contextlib import suppress

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedaudit.errors import FedauditError
from fedaudit.flower_app.parcel import Parcel

SITE_KEY = "fedaudit-site"
"""In the SuperNode's own ``--node-config``, the path of the site file. A message cannot name one."""

app = ClientApp()


@app.query()
def deliver(message: Message, context: Context) -> Message:
    """Hand a letter to the site's node, and return the node's answer.

    Flower would send the text of an exception to the coordinator. So any failure goes to the SuperNode's log alone,
    and the reply is empty.
    """
    reply = Parcel()
    try:
        from fedaudit.flower_app.doorstep import hand_in  # here, since an import can fail too

        if SITE_KEY in context.node_config:
            reply = hand_in(str(context.node_config[SITE_KEY]), Parcel.unpacked(message.content))
        else:
            _log(f"This SuperNode takes no part, since its --node-config has no {SITE_KEY}.")
    except FedauditError as error:
        _log(str(error))
    except Exception as error:
        _log(repr(error))
    return Message(reply.packed(), reply_to=message)


def _log(text: str) -> None:
    with suppress(OSError, UnicodeError):
        print(f"fedaudit: {text}", file=sys.stderr, flush=True)
