"""The one exit from a node. Every public method here returns bytes that the ledger already lists."""

import hashlib
import secrets
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedaudit import __version__
from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.disclosure.census import count_heads
from fedaudit.disclosure.dp.budget import Account
from fedaudit.disclosure.handshake import agreed_hellos, agreed_plan
from fedaudit.disclosure.history import History
from fedaudit.disclosure.ledger import Allowance, Amount, BaseLedger, Disclosure
from fedaudit.disclosure.objections import objection
from fedaudit.disclosure.quota import Quota
from fedaudit.disclosure.releases import key_of
from fedaudit.disclosure.rules import judge
from fedaudit.errors import FederationError, PolicyError, listing
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.protocol.keys import PrivateKey, sign
from fedaudit.protocol.masking import Masks
from fedaudit.protocol.registry import Release, Request
from fedaudit.protocol.replies import (
    AnyReply,
    Census,
    Declined,
    Failure,
    FeatureDescription,
    Hello,
    Objection,
    Reason,
    Received,
    Segment,
    Signed,
    Slice,
)
from fedaudit.protocol.rings import Floats, embed_blurred, ring_for
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.wire import Layout, encode, flatten

SLICE_BYTES = 8_000_000


@dataclass(frozen=True)
class _Chunk:
    """Part of an answer, waiting for room in a slice."""

    question: int
    request: Request
    release: Release
    layout: Layout
    people: dict[str, int]
    start: int
    values: list[Floats]
    """One array for each site in ``people``."""
    objections: dict[str, Objection]
    """Of the sites that decline. With any, random bytes take the place of the values."""

    @property
    def size(self) -> int:
        return len(self.values[0]) * _bytes_each(self.request)


def _bytes_each(request: Request) -> int:
    return 8 if request.separately else ring_for(request).bytes_each


class Gate:
    def __init__(
        self,
        node: str,
        study: Study,
        policy: Policy,
        sites: Mapping[str, SiteData],
        key: PrivateKey,
        ledger: BaseLedger,
        past: Account | History,
        token: str,
        quota: Quota,
        approved_releases: int,
    ) -> None:
        """``past`` weighs this run against earlier ones: by a budget in ``dp`` mode, or by who is in them."""
        self._quota, self._approved_releases = quota, approved_releases
        self._allowance: Allowance | None = None
        self._node, self._study, self._policy, self._sites = node, study, policy, sites
        self._key, self._ledger, self._past, self._token = key, ledger, past, token
        assert isinstance(past, Account) == bool(study.dp)
        self._asked = self._bytes = 0
        self._run, self._round = "", 0
        self._waiting: deque[_Chunk] = deque()

    def hello(self, run: str, absent: Sequence[str]) -> bytes:
        """Begins a handshake, with a new masking key. What is left of an unfinished round never leaves."""
        if run != self._run:
            # A new name for the run lifts no cap, and neither does a restart.
            earlier = [entry for entry in self._ledger.entries() if entry.run == run]
            self._asked = max(self._asked, len({entry.round for entry in earlier if entry.disclosures}))
            self._bytes = max(self._bytes, sum(entry.bytes for entry in earlier))
            self._run, self._round = run, max((entry.round for entry in earlier), default=0)
        self._round += 1
        self._masks, self._absent = Masks(self._node), absent
        self._waiting.clear()
        if not set(absent) <= set(self._study.nodes) - {self._node}:
            raise FederationError("The coordinator calls this node absent, or one that is not on the roster.")
        if absent and not self._policy.min_nodes:
            raise PolicyError(f"the run would go without {listing(absent)}, and min_nodes is not set")
        self._check_nodes(set(self._study.nodes) - set(absent))
        features = next(iter(self._sites.values())).cohort.features
        hello = Hello(
            run=run,
            version=__version__,
            terms=self._study.terms(),
            features={name: _describe(feature_set) for name, feature_set in features.items()},
            policy=self._policy,
            releases=self._approved_releases,
            token=self._token,
            masking_key=self._masks.public,
        )
        return self._send_signed(hello, hello.model_dump(mode="json", exclude={"masking_key"}))

    def census(self, hellos: Mapping[str, Signed], transcript: bytes) -> bytes:
        """Head counts, once every node on the roster is known to run the same study."""
        self._round += 1
        self._hellos = agreed_hellos(hellos, self._study, self._run, self._absent)
        if self._hellos[self._node].masking_key != self._masks.public:
            raise FederationError("The coordinator returned an earlier hello of this node.")
        self._masks.agree({node: hello.masking_key for node, hello in self._hellos.items()})
        self._counted_at = transcript
        ceiling = max(self._study.min_cell, *(hello.policy.min_cell for hello in self._hellos.values()))
        counts = {
            site: count_heads(data.cohort, self._study, self._policy.min_count, ceiling)
            for site, data in self._sites.items()
            if not self._study.dp
        }
        named = self._study.decoded if self._node == min(self._hellos) else ()
        features = next(iter(self._sites.values())).cohort.features
        columns = {name: tuple(sorted(features[name].columns)) for name in named if name in features}
        census = Census(transcript=transcript.hex(), sites=counts, columns=columns)
        if isinstance(self._past, History):
            self._past.record()
        return self._send_signed(census, census.model_dump(mode="json"))

    def adopt_plan(self, censuses: Mapping[str, Signed]) -> None:
        self.plan = agreed_plan(censuses, self._study, self._hellos, self._counted_at)
        self._check_nodes({self.plan.node_of[site] for site in self.plan.members})
        if isinstance(self._past, History):
            self._past.check(self.plan)
            for data in self._sites.values():
                data.hold_constant(self.plan.held_constant)
            self._allowance = self._add_up_the_list()

    def answer(self, requests: Sequence[Request], transcript: bytes) -> bytes:
        """The first slice of a round's answers. If any one of them is forbidden, none leaves."""
        self._round += 1
        self._asked += 1
        if self._asked > self._policy.max_rounds:
            raise PolicyError(f"max_rounds is {self._policy.max_rounds}")
        releases = [judge(self.plan, request) for request in requests]
        chunks = deque(
            chunk
            for question, (request, release) in enumerate(zip(requests, releases, strict=True))
            for chunk in self._compute(question, request, release)
        )
        if isinstance(self._past, Account):
            self._past.save()
        else:
            self._quota.spend(self.plan, self._identity(), requests, self._sites)
            self._past.record(self.plan)
        self._masks.begin_round(transcript)
        self._waiting = chunks
        return self.next_slice()

    def next_slice(self) -> bytes:
        segments: list[Segment] = []
        disclosures, declined = [], []
        room = SLICE_BYTES
        while self._waiting and (self._waiting[0].size <= room or not segments):
            chunk = self._waiting.popleft()
            room -= chunk.size
            segments.append(self._seal(chunk))
            if chunk.start == 0:
                disclosures.append(self._disclosure(chunk))
                for site, why in chunk.objections.items():
                    declined.append(Declined(question=chunk.question, site=site, objection=why))
        reply = Slice(segments=tuple(segments), declined=tuple(declined), more=bool(self._waiting))
        allowance, self._allowance = self._allowance, None
        return self._send(reply, "statistics", disclosures=disclosures, allowance=allowance)

    def received(self) -> bytes:
        return self._send(Received(), "received")

    def acknowledge(self) -> bytes:
        """Count a round in which the node has nothing to say."""
        self._round += 1
        return self.received()

    def failure(self, reason: Reason, note: str | None = None) -> bytes:
        """``note`` goes into the ledger, and no further."""
        self._waiting.clear()
        return self._send(Failure(reason=reason), "failure", content={"reason": reason.value}, note=note)

    def _check_nodes(self, nodes: Collection[str]) -> None:
        if len(nodes) < (self._policy.min_nodes or 0):
            raise PolicyError(f"{len(nodes)} nodes would take part, and min_nodes is {self._policy.min_nodes}")

    def _identity(self) -> str:
        """The same for as long as a run can be resumed."""
        standing = [hello.model_dump_json(exclude={"masking_key"}) for hello in self._hellos.values()]
        return hashlib.sha256(repr(standing).encode()).hexdigest()

    def _add_up_the_list(self) -> Allowance:
        amounts: dict[str, Amount] = defaultdict(Amount)
        for entry in self.plan.releases.values():
            answers = len(self._sites) if entry.separately else 1
            amounts[entry.statistic.name].times += answers * entry.times
            amounts[entry.statistic.name].numbers += answers * entry.numbers
        return Allowance(version=self.plan.version, statistics=amounts)

    def _compute(self, question: int, request: Request, release: Release) -> Iterator[_Chunk]:
        hosted = [site for site in request.sites if site in self._sites]
        if not hosted:
            return
        step = SLICE_BYTES // _bytes_each(request)
        for sites in [[site] for site in hosted] if request.separately else [hosted]:
            layouts, values = zip(*(self._values(site, request, release) for site in sites), strict=True)
            if any(layout != layouts[0] for layout in layouts):
                raise TypeError(f"The shape of {request.statistic.name} depends on the site.")
            people = {site: int(self._sites[site].mask(request.query.rows).sum()) for site in sites}
            found = {site: objection(self.plan, self._sites[site], request, release) for site in sites}
            objections = {site: why for site, why in found.items() if why}
            for start in range(0, max(len(values[0]), 1), step):
                pieces = [flat[start : start + step] for flat in values]
                yield _Chunk(question, request, release, layouts[0], people, start, pieces, objections)

    def _values(self, site: str, request: Request, release: Release) -> tuple[Layout, Floats]:
        statistic, data = request.statistic, self._sites[site]
        with np.errstate(all="ignore"):
            layout, values = flatten(statistic.at(data, request.query))
        if isinstance(self._past, Account):
            return layout, self._past.release(request, site, values)
        if not self.plan.releases[key_of(statistic, request.query, request.separately)].holds(layout):
            raise PolicyError(
                f"the answer to {statistic.name} would not have the shape that is on the list of releases"
            )
        if release is Release.COUNTS and not np.isin(values, np.arange(len(data.cohort.ids) + 1)).all():
            raise TypeError(f"{statistic.name} is declared as counts of people, and is not.")
        # An error here would depend on the data. A view that overflows is declined, and these values never leave.
        return layout, np.nan_to_num(values, copy=False, nan=0, posinf=0, neginf=0)

    def _peers(self, request: Request) -> set[str]:
        return set() if request.separately else {self.plan.node_of[site] for site in request.sites} - {self._node}

    def _seal(self, chunk: _Chunk) -> Segment:
        site = next(iter(chunk.people)) if chunk.request.separately else None
        if site is None:
            ring = ring_for(chunk.request)
            # Rounding site by site makes the total independent of how sites are spread over nodes.
            purpose = f"last digits {chunk.request.digest} {chunk.start}"
            first, *others = (
                embed_blurred(ring, values, self._sites[name].secret_generator(purpose))
                for name, values in zip(chunk.people, chunk.values, strict=True)
            )
            data = self._masks.hide(sum(others, first), ring, self._peers(chunk.request))
        else:
            data = chunk.values[0].astype("<f8").tobytes()
        if chunk.objections:
            # The masks were drawn all the same, to keep in step with the other nodes. Now they never cancel.
            data = secrets.token_bytes(len(data))
        return Segment(question=chunk.question, site=site, layout=chunk.layout, start=chunk.start, data=data)

    def _disclosure(self, chunk: _Chunk) -> Disclosure:
        query = chunk.request.query
        return Disclosure(
            statistic=chunk.request.statistic.name,
            release=chunk.release,
            views=[view.describe() for view in query.views()],
            covariates=query.covariates,
            rows=query.rows.name,
            people={site: None if self._study.dp else n for site, n in chunk.people.items()},
            shapes=chunk.layout,
            masked_with=len(self._peers(chunk.request)),
            query=None if self._study.dp else chunk.request.digest,
            declined=next(iter(chunk.objections.values()), None),
        )

    def _send_signed(self, message: Hello | Census, content: dict[str, object]) -> bytes:
        data = encode(message)
        signed = Signed(content=data, signature=sign(self._key, data))
        return self._send(signed, type(message).__name__.lower(), content=content)

    def _send(self, reply: AnyReply, name: str, **about: Any) -> bytes:
        """``about`` has further fields of the ledger's entry."""
        data = encode(reply)
        if not isinstance(reply, Failure) and self._bytes + len(data) > self._policy.max_bytes:
            raise PolicyError(f"max_bytes is {self._policy.max_bytes:,}")
        self._ledger.record(self._run, self._round, name, data, **about)
        self._bytes += len(data)
        return data


def _describe(features: FeatureSet) -> FeatureDescription:
    # Only a hash of the names leaves: a table that lost its header would have a person's row in their place.
    return FeatureDescription(
        width=len(features.columns), columns=features.columns_hash, fingerprint=features.fingerprint
    )
