"""Admitting nodes to a study, and removing them. The study may still be a draft, so only the roster is checked."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from fedaudit.config.base import Settings, read_toml, validate
from fedaudit.config.editing import editing, table_at
from fedaudit.config.study import Member
from fedaudit.enrolment.letters import INVITATION_FILE, Request, read_letter
from fedaudit.errors import InputError, Problems, listing
from fedaudit.protocol.keys import line_of, parse_public


class _Draft(Settings):
    nodes: dict[str, Member] = Field(default_factory=dict)


def read_roster(path: Path) -> dict[str, Member]:
    content = read_toml(path)
    if "variables" not in content:
        raise InputError(f"{path} is not a study file: it has no variables.")
    return validate(_Draft, {"nodes": content.get("nodes", {})}, path).nodes


def change_roster(path: Path, requests: Sequence[Path], remove: Sequence[str]) -> dict[str, Member]:
    """Take the nodes ``remove`` off the study file's roster, add those of ``requests``, and return the new roster.

    A node that is new after the first invitation is ``optional``, since the others may have run without it.
    If anything is wrong, nothing is changed, and one ``InputError`` lists every problem.
    """
    before = read_roster(path)
    problems = Problems()
    unknown = [node for node in remove if node not in before]
    if unknown:
        problems.add(f"{listing(unknown)} is not on the roster: {listing(before, 50) or 'it is empty'}.")
    roster = {node: member for node, member in before.items() if node not in remove}
    admitted = {}
    for file in requests:
        with problems.noting():
            request = read_letter(Request, file)
            member = Member(sites=request.sites, key=line_of(parse_public(request.key, request.node)))
            listed = roster.get(request.node)
            if listed is None:
                roster[request.node] = member
                admitted[request.node] = member
            elif listed.sites != member.sites or listed.key != member.key:
                raise InputError(
                    f"{file} gives {request.node} another key or other sites than the roster has. "
                    "If it comes from that node's operator, --remove the node as you admit it."
                )
    for clash in _clashes(roster):
        problems.add(clash)
    problems.raise_any()
    if remove or admitted:
        with editing(path) as document:
            for node in set(remove):
                del document["nodes"][node]
            for node, member in admitted.items():
                entry = table_at(document, "nodes", node)
                entry.update(sites=list(member.sites), key=member.key)
                if node in before and before[node].at_coordinator:
                    entry["at_coordinator"] = True
                is_optional = before[node].optional if node in before else path.with_name(INVITATION_FILE).exists()
                if is_optional:
                    entry["optional"] = True
    return read_roster(path)


def _clashes(roster: dict[str, Member]) -> list[str]:
    """A sentence for each name, key or site that two nodes share."""
    holders = defaultdict(list)
    for node, member in roster.items():
        holders["the same name", node.casefold()].append(node)
        holders["the same key", member.key].append(node)
        for site in member.sites:
            holders[f"a site named {site.casefold()!r}", ""].append(node)
    return [f"{' and '.join(nodes)} have {what}." for (what, _), nodes in holders.items() if len(nodes) > 1]


def describe_roster(roster: dict[str, Member]) -> list[str]:
    lines = []
    for node, member in roster.items():
        line = f"  {node}: {', '.join(member.sites)}"
        if member.at_coordinator:
            line += " (run by the coordinator)"
        if member.optional:
            line += " (optional)"
        lines.append(line)
    return lines
