"""What the coordinator, and again each node for itself, checks before any statistic leaves."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar

from fedaudit.config.study import Study
from fedaudit.disclosure.census import fits
from fedaudit.disclosure.plan import Plan
from fedaudit.errors import FederationError, listing
from fedaudit.protocol.keys import is_signed, parse_public
from fedaudit.protocol.replies import Census, HeadCount, Hello, Signed
from fedaudit.protocol.wire import Model, decode

M = TypeVar("M", bound=Model)


def _opened(kind: type[M], signed: Mapping[str, Signed], study: Study, nodes: Collection[str]) -> dict[str, M]:
    if set(signed) != set(nodes):
        raise FederationError(f"The roster is {listing(nodes)}, but the nodes are {listing(signed)}.")
    for node, message in signed.items():
        if not is_signed(parse_public(study.nodes[node].key, node), message.content, message.signature):
            raise FederationError(f"The message from {node} is not signed with its key on the roster.")
    return {node: decode(kind, signed[node].content) for node in sorted(signed)}


def agreed_hellos(signed: Mapping[str, Signed], study: Study, run: str, absent: Collection[str]) -> dict[str, Hello]:
    """Every node's hello, if all are genuine and describe the same study and the same features."""
    hellos = _opened(Hello, signed, study, [node for node in study.nodes if node not in absent])
    problems = [f"{node} answered another run" for node, hello in hellos.items() if hello.run != run]
    terms = dict(_facts(study.terms(), "the study's"))
    for node, hello in hellos.items():
        theirs = dict(_facts(hello.terms, "the study's"))
        problems += [
            f"{fact} is {terms.get(fact, 'absent')} here, but {theirs.get(fact, 'absent')} at {node}"
            for fact in sorted(terms.keys() | theirs.keys())
            if terms.get(fact) != theirs.get(fact)
        ]
    facts = {node: dict(_local_facts(hello)) for node, hello in hellos.items()}
    for fact in sorted({fact for own in facts.values() for fact in own}):
        nodes = defaultdict(list)
        for node, own in facts.items():
            nodes[own.get(fact, "absent")].append(node)
        if len(nodes) > 1:
            sides = sorted(nodes.items(), key=lambda side: len(side[1]))
            problems.append(f"{fact} is " + ", but ".join(f"{value} at {listing(at)}" for value, at in sides))
    if problems:
        raise FederationError(
            "\n  ".join(["The nodes disagree, and no statistic has left any of them:", *problems[:20]])
        )
    return hellos


def _facts(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _facts(inner, f"{name} {key}")
    else:
        yield name, json.dumps(value, ensure_ascii=False)


def _local_facts(hello: Hello) -> Iterator[tuple[str, str]]:
    yield "the version of fedaudit", hello.version
    for name, features in hello.features.items():
        yield f"the width of {name}", str(features.width)
        yield f"the hash of the column names of {name}", features.columns
        for setting, value in features.fingerprint.items():
            yield f"the {setting} of {name}", value


def agreed_plan(signed: Mapping[str, Signed], study: Study, hellos: Mapping[str, Hello], transcript: bytes) -> Plan:
    counts: dict[str, HeadCount] = {}
    columns: dict[str, tuple[str, ...]] = {}
    for node, census in _opened(Census, signed, study, hellos).items():
        counted = () if study.dp else study.nodes[node].sites
        if census.transcript != transcript.hex() or set(census.sites) != set(counted):
            raise FederationError(f"The head counts from {node} belong to another handshake or to other sites.")
        if not all(fits(count, study) for count in census.sites.values()):
            raise FederationError(f"The head counts from {node} do not fit the study's variables.")
        counts |= census.sites
        columns |= census.columns
    features = next(iter(hellos.values())).features
    policies = {node: hello.policy for node, hello in hellos.items()}
    approved = {node: hello.releases for node, hello in hellos.items()}
    return Plan(study, policies, counts, {name: own.width for name, own in features.items()}, columns, approved)
