"""The coordinator's invitation, made only if a node that follows it could join."""

from pathlib import Path

from fedaudit.analyses.registry import chosen_analyses
from fedaudit.config.address import Address
from fedaudit.config.base import load, validate
from fedaudit.config.study import Coordinator, Study
from fedaudit.embedding.scaling import Scaling
from fedaudit.enrolment.approval import approval_code, stated_terms
from fedaudit.enrolment.letters import INVITATION_FILE, Invitation, read_letter, write_letter
from fedaudit.enrolment.new_study import parse_address
from fedaudit.enrolment.roster import read_roster
from fedaudit.errors import InputError, listing
from fedaudit.harmonizers.registry import check_harmonizers
from fedaudit.protocol.keys import parse_public
from fedaudit.transport.flower.certificates import Certificates, as_pem, hosts_named, read_certificates, verify


def write_invitation(path: Path, dialled: str | None, *, force: bool = False) -> tuple[Study, Invitation, str]:
    """Write the invitation beside the study file, and return it with the study and its approval code.

    ``dialled`` is the address that sites dial. If it is None, the certificate's host and the study's port are used.
    """
    roster = read_roster(path)
    if len(roster) < 2:
        raise InputError(
            f"{path} is a draft: a study needs two or more nodes, and it has {len(roster)}. "
            "Add the sites' requests with `fedaudit invite STUDY REQUEST...`."
        )
    study = load(Study, path)
    chosen_analyses(study)  # raises if the study names an unknown analysis
    check_harmonizers(study)
    for node, member in study.nodes.items():
        parse_public(member.key, node)  # raises if the key is damaged
    listening = study.coordinator
    if listening is None:
        raise InputError(f"{path} needs a [coordinator] table with a certificate and a key.")
    address = parse_address(dialled, listening.port) if dialled else _address_of(listening)
    tls = Certificates(Certificates.within(path.parent).ca, listening.certificate, listening.key)
    verify(tls, address.host)
    scaling_file = study.embedding.scaling_file
    content = {
        "address": str(address),
        "ca": as_pem(read_certificates(tls.ca)),
        "study": stated_terms(study),
        "scaling": Scaling.read(path.with_name(scaling_file)) if scaling_file else None,
    }
    invitation = validate(Invitation, content, path)
    file = path.with_name(INVITATION_FILE)
    if file.exists() and not force and read_letter(Invitation, file) != invitation:
        raise InputError(
            f"{file} holds an earlier invitation. Give --force to replace it. "
            "Every site must then join and approve again."
        )
    write_letter(invitation, file)
    return study, invitation, approval_code(study, invitation.address, invitation.certificates, invitation.scaling)


def earlier_address(path: Path) -> str | None:
    """What sites dial by the invitation beside this study file, if there is one."""
    file = path.with_name(INVITATION_FILE)
    return read_letter(Invitation, file).address if file.exists() else None


def _address_of(listening: Coordinator) -> Address:
    hosts = hosts_named(listening.certificate)
    if len(hosts) != 1 or "*" in hosts[0]:
        raise InputError(
            f"{listening.certificate} is for {listing(hosts) or 'no host'}. Say with --address what sites dial."
        )
    return Address(hosts[0].lower(), listening.port)
