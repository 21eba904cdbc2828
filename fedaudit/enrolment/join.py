"""A site's side of an invitation: unpacking it, and approving what it holds."""

import tempfile
from pathlib import Path

import tomli_w

from fedaudit.analyses.registry import chosen_analyses
from fedaudit.config.base import load, validate
from fedaudit.config.editing import editing, table_at
from fedaudit.config.site import Site, read_study
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import latest_version
from fedaudit.enrolment.approval import is_same_code, site_approval_code
from fedaudit.enrolment.letters import Invitation, read_letter
from fedaudit.enrolment.mapping import complete_mapping
from fedaudit.enrolment.roster import describe_roster
from fedaudit.errors import InputError, PolicyError, listing
from fedaudit.harmonizers.registry import check_harmonizers
from fedaudit.protocol.keys import load_key, parse_public

# An invitation chooses one file name, that of the scaling. In a folder of its own, that can replace nothing.
_FOLDER, _STUDY, _CA = "study", "study.toml", "ca.pem"
_HEADER = "# The study's terms, as `fedaudit join` unpacked them. Any change of a value needs a new approval.\n"


def join_study(path: Path, letter: Path, *, force: bool = False) -> list[str]:
    """Unpack an invitation beside the site file and point that to it. Returns what the operator has to fill in."""
    site, invitation = load(Site, path), read_letter(Invitation, letter)
    study = _study_in(invitation, letter)
    require_place(site, study)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        unpacked, folder = Path(scratch), path.parent / _FOLDER
        terms = study.model_dump(mode="json", include=set(study.terms()), exclude_none=True)
        (unpacked / _STUDY).write_text(_HEADER + tomli_w.dumps(terms), encoding="utf-8")
        (unpacked / _CA).write_text(invitation.ca, encoding="utf-8")
        if invitation.scaling and (name := study.embedding.scaling_file):
            invitation.scaling.write(unpacked / name)
        moves = {new: folder / new.name for new in unpacked.iterdir()}
        is_joined = (folder / _STUDY).exists()
        if not force and (
            (is_joined and site.coordinator.address != invitation.address)
            or any(old.exists() and old.read_bytes() != new.read_bytes() for new, old in moves.items())
        ):
            raise InputError(f"{folder} holds another invitation. Give --force to replace it, and then approve again.")
        with editing(path) as document:
            document["study"] = f"{_FOLDER}/{_STUDY}"
            table_at(document, "coordinator").update(address=invitation.address, ca=f"{_FOLDER}/{_CA}")
            todo = complete_mapping(document, path, study.variables, is_final=True)
            folder.mkdir(exist_ok=True)
            for new, old in moves.items():
                new.replace(old)
    return todo


def _study_in(invitation: Invitation, letter: Path) -> Study:
    study = validate(Study, invitation.study, letter)
    if local := invitation.study.keys() - study.terms().keys():
        raise InputError(f"{letter} is refused: its study has {listing(sorted(local))}, which would name files here.")
    if bool(invitation.scaling) != bool(study.embedding.scaling_file):
        raise InputError(f"{letter} is refused: it must carry a scaling if its study names one, and only then.")
    chosen_analyses(study)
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


def approve_study(path: Path, typed: str) -> Study:
    site = load(Site, path)
    study = read_study(site)
    require_place(site, study)
    if not is_same_code(typed, actual := site_approval_code(site, study)):
        raise PolicyError(
            f"Nothing was approved. The files here have the fingerprint {actual}, and you gave {typed}. "
            "If that is no slip of typing, the invitation is not the coordinator's latest, or was altered."
        )
    with editing(path) as document:
        document["approved"] = actual
        document["approved_releases"] = latest_version()
    return study


def describe_study(study: Study, address: str) -> list[str]:
    variables = (f"{name} ({', '.join(own.levels)})" if own.levels else name for name, own in study.variables.items())
    return [
        f"Study: {study.name}",
        f"Coordinator: {address}",
        f"Feature sets: {', '.join(study.features)}",
        f"Analyses: {', '.join(chosen_analyses(study))}",
        *([f"Differential privacy: ε = {study.dp.epsilon:g}, δ = {study.dp.delta:g} for each run"] if study.dp else []),
        f"Variables: {', '.join(variables)}",
        "Nodes and their sites:",
        *describe_roster(study.nodes),
    ]
