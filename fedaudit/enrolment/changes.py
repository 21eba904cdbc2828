"""How a new invitation differs from the one that a site has approved."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from fedaudit.config.base import load, validate
from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.enrolment.approval import approval_code, is_same_code, scaling_of, stated_terms
from fedaudit.enrolment.letters import Invitation, read_letter
from fedaudit.errors import InputError
from fedaudit.transport.flower.certificates import as_pem, read_certificates


def approved_file(site_file: Path) -> Path:
    """Where the approved invitation is kept while another is unpacked in its place."""
    return site_file.with_suffix(".approved.json")


def unpacked_invitation(site: Site) -> Invitation:
    """The invitation that the site's files now stand for."""
    study = load(Study, site.study)
    return Invitation(
        address=site.coordinator.address,
        ca=as_pem(read_certificates(site.coordinator.ca)),
        study=stated_terms(study),
        scaling=scaling_of(site, study),
    )


def approved_invitation(site: Site, site_file: Path) -> Invitation | None:
    """The invitation whose code the site file has as ``approved``. None if there is none, or no copy of it."""
    for read in (partial(unpacked_invitation, site), partial(read_letter, Invitation, approved_file(site_file))):
        try:
            invitation: Invitation = read()
            code = approval_code(_study_of(invitation), invitation.address, invitation.certificates, invitation.scaling)
        except InputError:
            continue
        if is_same_code(site.approved or "", code):
            return invitation
    return None


def changes_since_approval(site: Site, site_file: Path) -> list[str]:
    """A sentence for each way in which the site's files differ from what it has approved."""
    approved = approved_invitation(site, site_file)
    if approved is not None:
        return describe_changes(approved, unpacked_invitation(site))
    if site.approved:
        return ["This is not the study that was approved, and there is no copy of that one. Read all its terms."]
    return []


def describe_changes(old: Invitation, new: Invitation) -> list[str]:
    """A sentence for each term, node, address, CA or scaling that differs."""
    before = _study_of(old).terms()
    after = _study_of(new).terms()
    changes = list(_changes_of_roster(before.pop("nodes"), after.pop("nodes")))
    # An empty list of analyses stands for all of them.
    for terms in (before, after):
        terms["analyses"] = terms["analyses"] or "all that the inputs allow"
    changes += _changes_of_terms(before, after, "")
    if old.address != new.address:
        changes.append(f"The coordinator's address is {new.address}, and was {old.address}.")
    if set(old.certificates) != set(new.certificates):
        changes.append("The coordinator has another CA.")
    if old.scaling != new.scaling:
        changes.append("The scaling of the time series is another.")
    return changes


def _study_of(invitation: Invitation) -> Study:
    return validate(Study, invitation.study, None)


def _changes_of_roster(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    for node, member in after.items():
        if node not in before:
            at_coordinator = " The coordinator runs it." if member["at_coordinator"] else ""
            optional = " It is optional." if member.get("optional") else ""
            yield f"The node {node} joins, with {', '.join(member['sites'])}.{at_coordinator}{optional}"
            continue
        if member["key"] != before[node]["key"]:
            yield f"The node {node} has another key. Ask its operator whether that is so."
        if member.get("optional") != before[node].get("optional"):
            yield f"The node {node} is {'now' if member.get('optional') else 'no longer'} optional."
        said = {"key": None, "optional": None}
        yield from _changes_of_terms(before[node] | said, member | said, f"nodes.{node}.")
    for node in before:
        if node not in after:
            yield f"The node {node} leaves."


def _changes_of_terms(before: dict[str, Any], after: dict[str, Any], table: str) -> Iterator[str]:
    for key in before | after:
        old = before.get(key)
        new = after.get(key)
        if old == new:
            continue
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _changes_of_terms(old, new, f"{table}{key}.")
        else:
            yield f"{table}{key} is {_written(new)}, and was {_written(old)}."


def _written(value: object) -> str:
    if value is None:
        return "not set"
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(value) or "none"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
