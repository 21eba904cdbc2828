"""Who was behind a node's earlier runs. Two runs can be subtracted, so a change needs the operator's consent.

If one run sums over 60 people and the next over 59 of them, the difference is the last person's own values. No rule
within a single run can see that. So the node keeps hashes of each participant's id and values (``runs``), and compares
every new run with the earlier ones before it dials: its own people (``people``), the other sites (``consortium``), and
the ledger (``lost``). It stops until the operator accepts what differs, and never asks that again. ``cover`` chooses
the people of a run so that no difference is a small group's.

The history never leaves the node. It is kept in exact mode only.
"""

from fedaudit.disclosure.history.differences import Change, ConsentNeeded, Difference
from fedaudit.disclosure.history.record import HISTORY, History, accept, consent, consent_code

__all__ = ["HISTORY", "Change", "ConsentNeeded", "Difference", "History", "accept", "consent", "consent_code"]
