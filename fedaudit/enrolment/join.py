"""A site's side of an invitation: unpacking it, and approving what it holds."""

import tempfile
from pathlib import Path

import tomli_w

from fedaudit.analyses.registry import chosen_analyses
from fedaudit.config.base import load, validate
from fedaudit.config.editing import editing, table_at
from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.disclosure.dp.promise import epsilon_without_trust
from fedaudit.disclosure.releases import latest_version
from fedaudit.enrolment.approval import is_same_code, site_approval_code
from fedaudit.enrolment.changes import approved_file, approved_invitation, describe_changes
from fedaudit.enrolment.letters import Invitation, read_letter, write_letter
from fedaudit.enrolment.mapping import complete_mapping
from fedaudit.enrolment.roster import describe_roster
from fedaudit.errors import InputError, PolicyError, listing
from fedaudit.harmonizers.registry import check_harmonizers
from fedaudit.protocol.keys import load_key, parse_public
from fedaudit.results.design import design_statements
from fedaudit.results.labels import rounded_up

# An invitation chooses one file name, that of the scaling. In a folder of its own, that can replace nothing.
_FOLDER = "study"
_STUDY = "study.toml"
_CA = "ca.pem"
_HEADER = "# The study's terms, as `fedaudit join` unpacked them. Any change of a value needs a new approval.\n"


def join_study(path: Path, letter: Path, *, force: bool = False) -> list[str]:
    """Unpack an invitation into the folder ``study`` beside the site file, and point the site file to it.

    Parameters
    ----------
    path
        The site file.
    letter
        The invitation.
    force
        Whether to replace a different invitation that was unpacked earlier.

    Returns
    -------
    list of str
        What the operator has to confirm or fill in, in the site file.
    """
    site = load(Site, path)
    invitation = read_letter(Invitation, letter)
    study = _study_in(invitation, letter)
    require_place(site, study)
    folder = path.parent / _FOLDER
    approved = approved_invitation(site, path)
    changes = describe_changes(approved, invitation) if approved else []
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        files = _unpack(invitation, study, Path(scratch))
        had_other_address = (folder / _STUDY).exists() and site.coordinator.address != invitation.address
        had_other_files = any(_differs(file, folder / file.name) for file in files)
        if (had_other_address or had_other_files) and not force:
            advice = f"{folder} holds another invitation. Give --force to replace it, and then approve again."
            raise InputError("\n  ".join([advice, *changes]))
        if approved and changes:
            write_letter(approved, approved_file(path))
        with editing(path) as document:
            document["study"] = f"{_FOLDER}/{_STUDY}"
            table_at(document, "coordinator").update(address=invitation.address, ca=f"{_FOLDER}/{_CA}")
            todo = complete_mapping(document, path, study.variables, is_final=True)
            folder.mkdir(exist_ok=True)
            for file in files:
                file.replace(folder / file.name)
    return todo


def _unpack(invitation: Invitation, study: Study, folder: Path) -> list[Path]:
    """Write the study, the CA and any scaling into an empty folder, and return those files."""
    terms = study.model_dump(mode="json", include=set(study.terms()), exclude_none=True)
    (folder / _STUDY).write_text(_HEADER + tomli_w.dumps(terms), encoding="utf-8")
    (folder / _CA).write_text(invitation.ca, encoding="utf-8")
    if invitation.scaling and study.embedding.scaling_file:
        invitation.scaling.write(folder / study.embedding.scaling_file)
    return list(folder.iterdir())


def _differs(new: Path, old: Path) -> bool:
    return old.exists() and old.read_bytes() != new.read_bytes()


def _study_in(invitation: Invitation, letter: Path) -> Study:
    study = validate(Study, invitation.study, letter)
    local = invitation.study.keys() - study.terms().keys()
    if local:
        raise InputError(f"{letter} is refused: its study has {listing(sorted(local))}, which would name files here.")
    if bool(invitation.scaling) != bool(study.embedding.scaling_file):
        raise InputError(f"{letter} is refused: it must carry a scaling if its study names one, and only then.")
    chosen_analyses(study)  # raises if the study names an analysis that is not installed here
    check_harmonizers(study)
    return study


def require_place(site: Site, study: Study) -> None:
    """The roster must list this node with this key, or the others would trust someone else in its name."""
    roster = {node: parse_public(member.key, node) for node, member in study.nodes.items()}
    if site.name not in roster:
        raise InputError(
            f"{site.name!r} is not on the roster ({listing(roster, 50)}). Ask the coordinator to admit it."
        )
    if roster[site.name] != load_key(site.key).public_key():
        raise InputError(
            f"The roster's key for {site.name} does not belong to {site.key}. "
            "Send your request again, and tell the coordinator by another channel."
        )


def require_code(site: Site, study: Study, typed: str) -> None:
    """Raise ``PolicyError`` unless ``typed`` is the approval code of the files that the site holds."""
    require_place(site, study)
    if not is_same_code(typed, site_approval_code(site, study)):
        raise PolicyError(
            f"Nothing was approved: {typed} is not the approval code of the files here. The code has eight groups of "
            "four letters and digits, and only the coordinator has it. If this is no slip of typing, the invitation "
            "is not the coordinator's latest, or was altered."
        )


def record_approval(path: Path, code: str) -> None:
    """Write the approval code into the site file, with today's version of the list of releases."""
    with editing(path) as document:
        document["approved"] = code
        document["approved_releases"] = latest_version()


def describe_study(study: Study, address: str) -> list[str]:
    """The main terms, as the coordinator and each operator are shown them."""
    lines = [
        f"Study: {study.name}",
        f"Coordinator: {address}",
        f"Feature sets: {', '.join(study.features)}",
        f"Analyses: {', '.join(chosen_analyses(study))}",
    ]
    if study.dp:
        lines.append(f"Differential privacy: ε = {study.dp.epsilon:g}, δ = {study.dp.delta:g} for each run")
        if study.dp.noise == "shared":
            alone = rounded_up(epsilon_without_trust(study.dp, len(study.nodes)))
            lines.append("The nodes share that noise, so each must trust some of the others.")
            lines.append(f"If only a site's own node is honest, a run spends at most ε = {alone}.")
    lines += design_statements(study)
    variables = []
    for name, variable in study.variables.items():
        variables.append(f"{name} ({', '.join(variable.levels)})" if variable.levels else name)
    return [*lines, f"Variables: {', '.join(variables)}", "Nodes and their sites:", *describe_roster(study.nodes)]
