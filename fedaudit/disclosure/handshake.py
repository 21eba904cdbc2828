"""What the coordinator, and again each node for itself, checks before any statistic leaves.

The handshake has two steps. Each node signs a hello, and all must describe the same study and the same features. Each
then signs its head counts, and everyone derives the same plan from them. The coordinator passes these messages on, and
cannot alter them, since each node checks every signature against its own copy of the roster.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar

from fedaudit import __version__
from fedaudit.config.policy import HolderPolicy
from fedaudit.config.scans import RECORDED_DENOISING
from fedaudit.config.study import Study
from fedaudit.disclosure.census import fits
from fedaudit.disclosure.plan import Plan
from fedaudit.errors import FederationError, listing
from fedaudit.protocol.keys import is_signed, parse_public
from fedaudit.protocol.messages import Greeting
from fedaudit.protocol.replies import Census, HeadCount, Hello, Signed
from fedaudit.protocol.wire import Model, decode

M = TypeVar("M", bound=Model)

_MOST_PROBLEMS_SHOWN = 20
_LONGEST_PROBLEM = 300


class StaleInvitation(FederationError):
    """The coordinator runs another study, or another release of fedaudit, than this node has."""


def require_same_study(greeting: Greeting, study: Study) -> None:
    """Raise ``StaleInvitation`` if the greeting is for another study than the node's own, and say what differs."""
    if greeting.version not in (None, __version__):
        raise StaleInvitation(
            f"The coordinator has fedaudit {str(greeting.version)[:40]!r}, and this node has {__version__!r}. "
            "Install the same release, and start the node again. The coordinator waits."
        )
    if greeting.terms is None:
        return
    problems = list(_differences_of_terms(study.terms(), greeting.terms, "the coordinator"))
    if problems:
        # These hold the coordinator's text, and reach the operator's terminal.
        shown = ["".join(filter(str.isprintable, text[:_LONGEST_PROBLEM])) for text in problems[:_MOST_PROBLEMS_SHOWN]]
        raise StaleInvitation(
            "\n  ".join(["The coordinator runs another version of the study, and nothing has left this node:", *shown])
            + "\nAsk for the current invitation, join and approve it, and start the node again. The coordinator waits."
        )


def terms_for_hello(study: Study) -> dict[str, Any]:
    """The study with a hash in the place of its roster. Every node gets every hello, so those must not grow with it."""
    terms = study.terms()
    roster = json.dumps(terms["nodes"], sort_keys=True)
    return terms | {"nodes": hashlib.sha256(roster.encode()).hexdigest()}


def identity_of_run(hellos: Mapping[str, Hello]) -> str:
    """A hash of the hellos without their masking keys. It is the same for as long as a run can be resumed."""
    contents = [hello.model_dump_json(exclude={"masking_key"}) for hello in hellos.values()]
    return hashlib.sha256(repr(contents).encode()).hexdigest()


def agreed_hellos(signed: Mapping[str, Signed], study: Study, run: str, absent: Collection[str]) -> dict[str, Hello]:
    """Every node's hello, if all are genuine and describe the same study and the same features.

    Parameters
    ----------
    signed
        What each node sent.
    study
        This party's own copy, with the roster.
    run
        The name of the run.
    absent
        The nodes of the roster that the run goes without.

    Raises
    ------
    FederationError
        If a hello is missing or forged, or if the nodes disagree. The message lists what differs.
    """
    present = [node for node in study.nodes if node not in absent]
    hellos = _verified(Hello, signed, study, present)
    problems = [f"{node} answered another run" for node, hello in hellos.items() if hello.run != run]
    problems += _differences_from_study(hellos, study)
    problems += _differences_between_nodes(hellos)
    if problems:
        heading = "The nodes disagree, and no statistic has left any of them:"
        raise FederationError("\n  ".join([heading, *problems[:_MOST_PROBLEMS_SHOWN]]))
    return hellos


def agreed_plan(signed: Mapping[str, Signed], study: Study, hellos: Mapping[str, Hello], transcript: bytes) -> Plan:
    """The plan, if every node's head counts are genuine, belong to this handshake, and fit the study.

    Parameters
    ----------
    signed
        The census that each node sent.
    study
        This party's own copy, with the roster.
    hellos
        What ``agreed_hellos`` returned.
    transcript
        The hash of the coordinator's messages up to the census. It shows that all nodes were told the same.

    Raises
    ------
    FederationError
        If they are not.
    """
    counts: dict[str, HeadCount] = {}
    columns: dict[str, tuple[str, ...]] = {}
    for node, census in _verified(Census, signed, study, hellos).items():
        expected_sites = () if study.dp else study.nodes[node].sites
        if census.transcript != transcript.hex() or set(census.sites) != set(expected_sites):
            raise FederationError(f"The head counts from {node} belong to another handshake or to other sites.")
        if not all(fits(count, study) for count in census.sites.values()):
            raise FederationError(f"The head counts from {node} do not fit the study's variables.")
        counts |= census.sites
        columns |= census.columns
    any_hello = next(iter(hellos.values()))
    widths = {name: features.width for name, features in any_hello.features.items()}
    policies = {node: hello.policy for node, hello in hellos.items()}
    approved = {node: hello.releases for node, hello in hellos.items()}
    return Plan(study, policies, counts, widths, columns, approved)


def _verified(kind: type[M], signed: Mapping[str, Signed], study: Study, nodes: Collection[str]) -> dict[str, M]:
    """The messages, decoded, if exactly these nodes sent one and each is signed with its key on the roster."""
    if set(signed) != set(nodes):
        raise FederationError(f"The roster is {listing(nodes)}, but the nodes are {listing(signed)}.")
    for node, message in signed.items():
        key = parse_public(study.nodes[node].key, node)
        if not is_signed(key, message.content, message.signature):
            raise FederationError(f"The message from {node} is not signed with its key on the roster.")
    return {node: decode(kind, signed[node].content) for node in sorted(signed)}


def _differences_from_study(hellos: Mapping[str, Hello], study: Study) -> Iterator[str]:
    """Such as: the study's seed is 1 here, but 2 at A."""
    own_terms = terms_for_hello(study)
    for node, hello in hellos.items():
        yield from _differences_of_terms(own_terms, hello.terms, node)


def _differences_of_terms(own_terms: dict[str, Any], other_terms: dict[str, Any], other: str) -> Iterator[str]:
    here = dict(_flattened(own_terms, "the study's"))
    there = dict(_flattened(other_terms, "the study's"))
    for term in sorted(here.keys() | there.keys()):
        if here.get(term) != there.get(term):
            yield f"{term} is {here.get(term, 'absent')} here, but {there.get(term, 'absent')} at {other}"


def _flattened(value: Any, name: str) -> Iterator[tuple[str, str]]:
    """Each innermost value of nested dictionaries as JSON, named by the keys that lead to it."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flattened(inner, f"{name} {key}")
    else:
        yield name, json.dumps(value, ensure_ascii=False)


def _differences_between_nodes(hellos: Mapping[str, Hello]) -> Iterator[str]:
    """Such as: the width of alff is 90 at A, but 116 at B, C. The smaller side comes first."""
    facts = {node: dict(_facts_of_node(hello)) for node, hello in hellos.items()}
    for fact in sorted(set().union(*facts.values())):
        nodes_with_value = defaultdict(list)
        for node in hellos:
            # Series whose files do not say how they were denoised are taken on trust, like tables.
            if fact in facts[node] or not fact.startswith(f"the {RECORDED_DENOISING} of "):
                nodes_with_value[facts[node].get(fact, "absent")].append(node)
        if len(nodes_with_value) > 1:
            values = sorted(nodes_with_value, key=lambda value: len(nodes_with_value[value]))
            sides = [f"{value} at {listing(nodes_with_value[value])}" for value in values]
            yield f"{fact} is {', but '.join(sides)}"


def _facts_of_node(hello: Hello) -> Iterator[tuple[str, str]]:
    """What the study does not fix, and must still be the same at every node."""
    yield "the version of fedaudit", hello.version
    yield "the kind of node", "one of a simulation" if isinstance(hello.policy, HolderPolicy) else "a site's own"
    for name, features in hello.features.items():
        yield f"the width of {name}", str(features.width)
        yield f"the hash of the column names of {name}", features.columns
        for setting, value in features.fingerprint.items():
            yield f"the {setting} of {name}", value
