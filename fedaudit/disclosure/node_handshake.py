"""One node's side of one handshake: what it has checked and learnt of the other nodes, and its masks with them.

Nothing leaves from here. So a new process of the node takes up an earlier one's handshake by giving the same messages,
and the same secret, to a new ``NodeHandshake``.
"""

from collections.abc import Collection, Mapping

from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.disclosure.handshake import agreed_hellos, agreed_plan, identity_of_run, require_same_study
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.refusals import Rule, Withheld
from fedaudit.errors import FederationError, listing
from fedaudit.protocol.masking import Masks
from fedaudit.protocol.messages import Greeting
from fedaudit.protocol.partners import circle_of, partners_of
from fedaudit.protocol.registry import Request
from fedaudit.protocol.replies import Hello, Signed
from fedaudit.protocol.work import Work


class NodeHandshake:
    """What follows from a greeting, from the hellos and from the head counts. Each greeting begins a new one.

    Parameters
    ----------
    node, study, policy, work
        As for the ``Gate``.
    greeting
        The coordinator's message that began the handshake.
    masks
        The node's masks for this handshake alone.
    """

    # ``adopt_hellos`` sets these.
    hellos: dict[str, Hello]
    run_identity: str
    _census_transcript: bytes
    # ``adopt_censuses`` sets this.
    plan: Plan

    def __init__(self, node: str, study: Study, policy: Policy, work: Work, greeting: Greeting, masks: Masks) -> None:
        self._node = node
        self._study = study
        self._policy = policy
        self._work = work
        self._greeting = greeting
        self.masks = masks
        self._circle = work.of(circle_of, study)
        # For the sites of each sum so far, the nodes with which this one masks.
        self._partners: dict[frozenset[str], set[str]] = {}

    def check_greeting(self) -> None:
        """Refuse a greeting for another study, or for fewer nodes than the policy allows.

        Fewer nodes hide a share less well, so a run goes without some only if the policy sets ``min_nodes``.
        """
        self._work.of(require_same_study, self._greeting, self._study)
        absent = self._greeting.absent
        other_nodes = set(self._study.nodes) - {self._node}
        if not set(absent) <= other_nodes:
            raise FederationError("The coordinator calls this node absent, or one that is not on the roster.")
        if absent and not self._policy.min_nodes:
            raise Withheld(
                f"the run would go without {listing(absent)}, and min_nodes is not set", Rule.ROSTER_INCOMPLETE
            )
        self._check_enough_nodes(set(self._study.nodes) - set(absent))

    def adopt_hellos(self, hellos: Mapping[str, Signed], transcript: bytes) -> None:
        """Check every node's signed hello, and take from each its key for the masks."""
        self.hellos = self._work.of(agreed_hellos, hellos, self._study, self._greeting.run, self._greeting.absent)
        self.run_identity = self._work.of(identity_of_run, self.hellos)
        self.masks.agree({node: hello.masking_key for node, hello in self.hellos.items()})
        self._census_transcript = transcript

    def adopt_censuses(self, censuses: Mapping[str, Signed]) -> None:
        """Work out the plan from every node's signed head counts. The coordinator's own plan is never used."""
        self.plan = self._work.of(agreed_plan, censuses, self._study, self.hellos, self._census_transcript)
        self._check_enough_nodes({self.plan.node_of[site] for site in self.plan.members})

    def partners(self, request: Request) -> set[str]:
        """The other nodes whose masks cover this node's answer: all in the sum, unless there are over 33."""
        if request.separately:
            return set()
        sites = frozenset(request.sites)
        if sites not in self._partners:
            in_sum = {self.plan.node_of[site] for site in sites}
            self._partners[sites] = partners_of(self._node, in_sum, self._circle)
        return self._partners[sites]

    def _check_enough_nodes(self, nodes: Collection[str]) -> None:
        min_nodes = self._policy.min_nodes
        if min_nodes and len(nodes) < min_nodes:
            raise Withheld(f"{len(nodes)} nodes would take part, and min_nodes is {min_nodes}", Rule.MIN_NODES)
