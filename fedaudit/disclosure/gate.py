"""The one exit from a node. Every reply is made by a method of ``Gate``, and is in the ledger before it is returned.

These replies leave, and no others. ``protocol/replies.py`` describes each of their fields.

Hello
    The node's copy of the study, the site's policy, and how each feature set was made. The coordinator passes it on
    to the other nodes.
Census
    In exact mode, each site's head counts: by part of the split, and by the levels of the categorical variables. They
    are exact and unmasked, and even a count of 1 leaves unless the policy raises ``min_count``. The census is passed on
    too. In ``dp`` mode it has no counts. One node adds the column names of the feature sets to decode.
Slice
    Answers to requests for statistics, or one of a few fixed sentences on why a site declines a request.
Received
    An empty receipt.
Failure
    One of a few fixed sentences on why the node has stopped.

No reply has a field for a participant's id or row, or for the text of an exception.

A request names a statistic of the registry (``protocol/registry.py``), some sites and some of their rows, and it never
carries code. ``Gate.answer`` takes each round of requests through these steps:

1. Cap. The run has not used up the policy's ``max_rounds``.
2. Judge. The rules (``rules/``) allow every request. In exact mode it must be on the study's list of releases, and
   describe groups that are large enough. The rules use only what the handshake has shown, never the data themselves.
3. Compute. Each site computes the statistic. In exact mode the answer must have the shape that is on the study's list
   of releases, and a site may decline because of its own data. In ``dp`` mode the answer gets noise.
4. Spend. The round is counted against the list of releases, or charged to the privacy budget, and that is saved.
5. Seal. A share of a sum is masked, so that only the total over the nodes in that sum can be read. An answer that was
   asked of each site separately is **not** masked: the coordinator reads it as that site's own.
6. Send. The reply is held to the policy's ``max_bytes`` and written to the ledger. Only then does it leave.

If steps 1 to 4 refuse one request, no answer of that round leaves. The node then sends a ``Failure`` and stops.
"""

import secrets
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fedaudit import __version__
from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.disclosure.answers import Answer, Chunk, cut_into_chunks, take_chunks
from fedaudit.disclosure.caps import Caps
from fedaudit.disclosure.handshake import terms_for_hello
from fedaudit.disclosure.ledger import Allowance, BaseLedger, Disclosure
from fedaudit.disclosure.mode import Mode, Sites
from fedaudit.disclosure.node_handshake import NodeHandshake
from fedaudit.disclosure.plan import Plan
from fedaudit.disclosure.rules import judge
from fedaudit.errors import FederationError
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.protocol.keys import PrivateKey, sign
from fedaudit.protocol.masking import Masks
from fedaudit.protocol.messages import Greeting
from fedaudit.protocol.registry import Release, Request
from fedaudit.protocol.replies import (
    AnyReply,
    Census,
    Declined,
    Failure,
    FeatureDescription,
    Hello,
    Reason,
    Received,
    Segment,
    Signed,
    Slice,
)
from fedaudit.protocol.rings import Floats, embed_blurred, ring_for
from fedaudit.protocol.wire import Layout, encode, flatten
from fedaudit.protocol.work import Work

SLICE_BYTES = 8_000_000
"""The most values, in bytes, that go into one message. A larger round of answers leaves in several slices."""


class Gate:
    """Decides what leaves a node, and records it.

    Parameters
    ----------
    node
        The node's name on the study's roster.
    study
        The study that the site has approved. It is the node's own copy, and never the coordinator's.
    policy
        The site's own limits.
    sites
        The data of each site that the node hosts.
    mode
        Exact or ``dp``: all that differs between them.
    ledger
        Where each reply is recorded before it leaves.
    key
        The node's private key, which signs its hello and its census.
    token
        Random, and the same for as long as an unfinished run can be resumed.
    approved_releases
        The version of the list of releases that the site has approved.
    work
        ``work.of(f, x)`` is ``f(x)``. It marks what is the same at every node, which a simulation works out once.
    """

    _handshake: NodeHandshake
    """The latest one. Each greeting sets it."""

    def __init__(
        self,
        node: str,
        study: Study,
        policy: Policy,
        sites: Sites,
        *,
        mode: Mode,
        ledger: BaseLedger,
        key: PrivateKey,
        token: str,
        approved_releases: int,
        work: Work,
    ) -> None:
        self._node = node
        self._study = study
        self._policy = policy
        self._sites = sites
        self._mode = mode
        self._ledger = ledger
        self._key = key
        self._token = token
        self._approved_releases = approved_releases
        self._work = work
        self._caps = Caps(policy)

        # Where the run stands, for the ledger.
        self._run = ""
        self._round = 0
        self._allowance_to_record: Allowance | None = None
        # Answers that have passed steps 1 to 4, and wait for room in a slice.
        self._waiting: deque[Chunk] = deque()

    @property
    def plan(self) -> Plan:
        """Which sites take part and which groups are large enough. Every node derives the same one."""
        return self._handshake.plan

    # The handshake: hello, census, plan. No statistic leaves before it is complete.

    def hello(self, greeting: Greeting) -> bytes:
        """Begin a handshake for the run that the greeting names, with new masks."""
        self._begin_handshake(greeting, Masks(self._node))
        self._round += 1
        self._handshake.check_greeting()
        hello = Hello(
            run=greeting.run,
            version=__version__,
            terms=self._work.of(terms_for_hello, self._study),
            features={name: _describe(features) for name, features in self._feature_sets().items()},
            policy=self._policy,
            releases=self._approved_releases,
            token=self._mode.token_for_hello(self._token),
            masking_key=self._handshake.masks.public,
        )
        content = hello.model_dump(mode="json", exclude={"masking_key"})
        content["terms"] = self._work.of(Study.terms, self._study)  # The ledger has the roster itself.
        return self._send_signed(hello, "hello", content)

    def census(self, hellos: Mapping[str, Signed], transcript: bytes) -> bytes:
        """Send the head counts, once the nodes' signed ``hellos`` show that all of them run the same study.

        ``transcript`` is a hash of the coordinator's messages so far. It ties the counts to this handshake.
        """
        self._round += 1
        self.adopt_hellos(hellos, transcript)
        agreed = self._handshake.hellos
        if agreed[self._node].masking_key != self._handshake.masks.public:
            raise FederationError("The coordinator returned an earlier hello of this node.")
        min_cells = [hello.policy.min_cell for hello in agreed.values()]
        census = Census(
            transcript=transcript.hex(),
            sites=self._mode.release_head_counts(self._sites, max(self._study.min_cell, *min_cells)),
            columns=self._column_names(),
        )
        return self._send_signed(census, "census", census.model_dump(mode="json"))

    def adopt_hellos(self, hellos: Mapping[str, Signed], transcript: bytes) -> None:
        """Accept the nodes' signed hellos, or raise."""
        self._handshake.adopt_hellos(hellos, transcript)
        self._mode.adopt_hellos(self._node, self._handshake.hellos)

    def adopt_plan(self, censuses: Mapping[str, Signed]) -> None:
        """Accept the plan that follows from the nodes' signed head counts, or raise."""
        self._handshake.adopt_censuses(censuses)
        self._allowance_to_record = self._mode.adopt_plan(self.plan, self._sites)

    def _begin_handshake(self, greeting: Greeting, masks: Masks) -> None:
        """Forget any earlier handshake, and go on from where the ledger has the greeting's run."""
        if greeting.run != self._run:
            earlier = [entry for entry in self._ledger.entries() if entry.run == greeting.run]
            self._caps.recall(earlier)
            self._run = greeting.run
            self._round = max((entry.round for entry in earlier), default=0)
        self._waiting.clear()  # What is left of an unfinished round never leaves.
        self._handshake = NodeHandshake(self._node, self._study, self._policy, self._work, greeting, masks)

    def _column_names(self) -> dict[str, tuple[str, ...]]:
        """The column names of the feature sets that the study decodes. Only the first node by name sends them.

        By now the hellos have shown that every node has these same names, so they hold nothing of one site's own.
        """
        if self._node != min(self._handshake.hellos):
            return {}
        features = self._feature_sets()
        return {name: tuple(sorted(features[name].columns)) for name in self._study.decoded if name in features}

    def _feature_sets(self) -> Mapping[str, FeatureSet]:
        """Those of any one site. All sites of a node have the same columns, made in the same way."""
        return next(iter(self._sites.values())).cohort.features

    # A new process of the node takes up the handshake of an earlier one. Nothing leaves in these.

    @property
    def masking_secret(self) -> bytes:
        """What a later process needs to draw this handshake's masks. It never leaves the node."""
        return self._handshake.masks.secret

    def recall_runs(self, runs: Collection[str]) -> None:
        """Count what has left under these names against ``max_rounds`` and ``max_bytes``, as one process would."""
        self._caps.recall([entry for entry in self._ledger.entries() if entry.run in runs])

    def recall_hello(self, greeting: Greeting, masking_secret: bytes | None) -> None:
        """Stand where ``hello`` left the gate. Without the secret, the masks are new ones that no other node has."""
        self._begin_handshake(greeting, Masks(self._node, masking_secret))

    def recall_answer(self) -> None:
        """Stand where ``answer`` left the gate. What it spent is in the state folder and the ledger."""
        self._allowance_to_record = None

    # A round of statistics

    def answer(self, requests: Sequence[Request], transcript: bytes) -> bytes:
        """Take a round of requests through the six steps, and return the first slice of the answers."""
        self._round += 1

        # Step 1: cap.
        self._caps.count_round()

        # Step 2: judge. This raises Withheld for a request that is not allowed.
        releases = [self._work.of(judge, self.plan, request) for request in requests]

        # Step 3: compute.
        answers = []
        for question, request in enumerate(requests):
            for sites in self._who_answers(request):
                answers.append(self._compute(question, request, releases[question], sites))

        # Step 4: spend. This raises if the list of releases, or the budget, does not cover the round.
        self._mode.spend(self.plan, self._handshake.run_identity, requests)

        self._handshake.masks.begin_round(transcript)
        self._waiting.clear()
        for answer in answers:
            self._waiting.extend(cut_into_chunks(answer, SLICE_BYTES))
        return self.next_slice()

    def next_slice(self) -> bytes:
        """Return as many of the round's waiting answers as fit into one message."""
        chunks = take_chunks(self._waiting, SLICE_BYTES)
        # An answer that takes several slices is recorded in full with the first of them.
        beginning = [chunk.answer for chunk in chunks if chunk.start == 0]

        # Step 5: seal.
        segments = tuple(self._seal(chunk) for chunk in chunks)
        reply = Slice(segments=segments, declined=_declined(beginning), more=bool(self._waiting))

        # Step 6: send.
        disclosures = [self._describe_for_ledger(answer) for answer in beginning]
        data = self._send(reply, "statistics", disclosures=disclosures, allowance=self._allowance_to_record)
        self._allowance_to_record = None
        return data

    # Step 3: compute

    def _who_answers(self, request: Request) -> list[list[str]]:
        """For each answer that this node gives to the request, the sites behind it."""
        hosted = request.asked_among(self._sites)
        if not hosted:
            return []
        if request.separately:
            return [[site] for site in hosted]
        return [hosted]

    def _compute(self, question: int, request: Request, release: Release, sites: Sequence[str]) -> Answer:
        """Compute the statistic at each of these sites, as the mode lets it leave."""
        layouts: list[Layout] = []
        values: dict[str, Floats] = {}
        objections = {}
        for site in sites:
            data = self._sites[site]
            with np.errstate(all="ignore"):
                layout, exact = flatten(request.statistic.at(data, request.query))
            layouts.append(layout)
            values[site] = self._mode.protect(self.plan, data, request, release, layout, exact)
            objection = self._mode.objection(self.plan, data, request, release)
            if objection is not None:
                objections[site] = objection
        if any(layout != layouts[0] for layout in layouts):
            raise TypeError(f"The shape of {request.statistic.name} depends on the site.")
        return Answer(question, request, release, layouts[0], values, objections)

    # Step 5: seal

    def _seal(self, chunk: Chunk) -> Segment:
        """Turn values into the bytes that leave: readable if they are a site's own, and masked if they are a share."""
        answer = chunk.answer
        site: str | None
        if answer.request.separately:
            (site,) = answer.values
            data = chunk.values[site].astype("<f8").tobytes()
        else:
            site = None
            data = self._masked_share(chunk)
        if answer.objections:
            # Random bytes leave instead. The masks were drawn all the same, to keep in step with the other nodes.
            # Those nodes' masks now never cancel, so their shares of this sum cannot be read either.
            data = secrets.token_bytes(len(data))
        return Segment(question=answer.question, site=site, layout=answer.layout, start=chunk.start, data=data)

    def _masked_share(self, chunk: Chunk) -> bytes:
        """Add up this node's sites, and add a mask for each of its partners. The masks cancel in the total.

        If the sum has no other node, there is no mask. Step 2 allows for that: it never takes a sum over too few nodes
        as hiding a site.
        """
        request = chunk.answer.request
        ring = ring_for(request)
        shares = []
        for site, values in chunk.values.items():
            if chunk.answer.release is Release.PRIVATE:
                # Noisy values lie on a grid that the ring holds exactly, so the total tells their sum and no more.
                shares.append(ring.embed(values))
                continue
            # Each site's values are rounded on their own, so the total is the same however sites are spread over nodes.
            rng = self._sites[site].blurring_generator(f"last digits {request.digest} {chunk.start}")
            shares.append(embed_blurred(ring, values, rng))
        node_share = sum(shares[1:], start=shares[0])
        return self._handshake.masks.hide(node_share, ring, self._handshake.partners(request))

    # Replies that hold no data

    def received(self) -> bytes:
        """A receipt for a piece of a long message."""
        return self._send(Received(), "received")

    def acknowledge(self) -> bytes:
        """A receipt for a round in which the node has nothing to say."""
        self._round += 1
        return self.received()

    @property
    def may_report_disk_errors(self) -> bool:
        """Whether a ``failure`` may follow when the disk fails in the last round. Otherwise a receipt does."""
        return self._mode.may_report_disk_errors

    def failure(self, reason: Reason, note: str | None = None) -> bytes:
        """Say that the node cannot go on. Only the fixed ``reason`` leaves; the ``note`` stays in the ledger."""
        self._waiting.clear()
        return self._send(Failure(reason=reason), "failure", content={"reason": reason.value}, note=note)

    # Step 6: send. Every reply above ends here.

    def _send_signed(self, message: Hello | Census, kind: str, content: dict[str, object]) -> bytes:
        """Sign a message, so that the coordinator cannot alter it on its way to the other nodes, and send it."""
        data = encode(message)
        return self._send(Signed(content=data, signature=sign(self._key, data)), kind, content=content)

    def _send(self, reply: AnyReply, kind: str, **details: Any) -> bytes:
        """Record a reply in the ledger, with these ``details``, and return its bytes. If that fails, nothing leaves."""
        data = encode(reply)
        if not isinstance(reply, Failure):
            self._caps.require_room_for(data)
        self._ledger.record(self._run, self._round, kind, data, **details)
        self._caps.count_bytes(data)
        return data

    def _describe_for_ledger(self, answer: Answer) -> Disclosure:
        """What the ledger says of an answer: all but its values."""
        request = answer.request
        return Disclosure(
            statistic=request.statistic.name,
            release=answer.release,
            views=[view.describe() for view in request.query.views()],
            covariates=request.query.covariates,
            rows=request.query.rows.name,
            people={site: self._mode.people_for_ledger(self._sites[site], request) for site in answer.values},
            shapes=answer.layout,
            masked_with=len(self._handshake.partners(request)),
            query=self._mode.query_for_ledger(request),
            declined=next(iter(answer.objections.values()), None),
        )


def _describe(features: FeatureSet) -> FeatureDescription:
    # A hello has only a hash of the names: a table that lost its header would have a person's row in their place.
    return FeatureDescription(
        width=len(features.columns), columns=features.columns_hash, fingerprint=features.fingerprint
    )


def _declined(answers: Sequence[Answer]) -> tuple[Declined, ...]:
    """Which site declines which question, and with which of the fixed sentences."""
    declined = []
    for answer in answers:
        for site, objection in answer.objections.items():
            declined.append(Declined(question=answer.question, site=site, objection=objection))
    return tuple(declined)
