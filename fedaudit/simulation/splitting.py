"""Turning one pooled data set into the files that a consortium would have: a study, and a folder for each node."""

import csv
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedaudit.analyses.registry import chosen_analyses
from fedaudit.config.base import save, validate
from fedaudit.config.policy import Policy
from fedaudit.config.site import Connection, Data, Site
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.plan import MIN_NODES
from fedaudit.disclosure.releases import latest_version
from fedaudit.embedding.scaling import Scaling
from fedaudit.enrolment.approval import site_approval_code
from fedaudit.errors import InputError, listing
from fedaudit.files import file_name
from fedaudit.harmonizers.registry import check_harmonizers
from fedaudit.inputs.feature_tables import read_features, write_features
from fedaudit.inputs.participants import Participant, read_participants
from fedaudit.processes import free_port
from fedaudit.protocol.design import design_columns
from fedaudit.protocol.keys import new_key, public_line, save_key
from fedaudit.simulation.pooled import Pooled, completed_study
from fedaudit.site.loading import not_features
from fedaudit.transport.flower.certificates import issue


@dataclass(frozen=True)
class Consortium:
    study: Study
    study_file: Path
    site_files: dict[str, Path]


def split_by_site(pooled: Pooled, folder: Path, outs: Path, say: Callable[[str], None]) -> Consortium:
    settings = completed_study(pooled, say)
    settings["simulated"] = True
    keys = {node: new_key() for node in settings["nodes"]}
    tls, port = issue(folder, "127.0.0.1"), free_port()
    settings["nodes"] = {node: {**settings["nodes"][node], "key": public_line(key)} for node, key in keys.items()}
    settings["coordinator"] = {
        "host": "127.0.0.1",
        "port": port,
        "certificate": tls.certificate,
        "key": tls.key,
    }
    study = validate(Study, settings, pooled.study)
    chosen_analyses(study)
    check_harmonizers(study)
    save(study, folder / "study.toml")
    if pooled.study and (name := study.embedding.scaling_file):
        Scaling.read(pooled.study.with_name(name)).write(folder / name)
    local = pooled.imaging.embedding

    data = Data(participants=pooled.participants)
    people = read_participants(data, study.variables, study.sites)
    if nowhere := [person.id for person in people if person.values[SITE] is None]:
        say(f"Left out for lack of a site: {listing(nowhere)}.")
    ids, skipped = [person.id for person in people], not_features(data, list(study.variables))
    tables = {
        name: read_features(path, ids, skipped) for name, path in pooled.features.items() if name in study.features
    }
    policy = _policy(study, people, say)

    site_files: dict[str, Path] = {}
    for number, (node, member) in enumerate(study.nodes.items()):
        home = folder / f"node-{number}"
        home.mkdir()
        own = [person for person in people if person.values[SITE] in member.sites]
        _write_participants(own, list(people[0].values), home / "participants.tsv")
        files = {name: home / f"features-{place}.npz" for place, name in enumerate(tables)}
        for name, table in tables.items():
            if not (rows := table.of([person.id for person in own])).ids:
                raise InputError(
                    f"{pooled.features[name]} has no row for anyone at {node}. "
                    "Add their rows, or take them out of the participants file."
                )
            write_features(rows, files[name])
        save_key(keys[node], home / "node.key")
        site = Site(
            name=node,
            key=home / "node.key",
            study=folder / "study.toml",
            out=outs / file_name(node),
            coordinator=Connection(address=f"127.0.0.1:{port}", ca=tls.ca),
            data=Data(
                participants=home / "participants.tsv",
                features=files,
                timeseries=pooled.timeseries,
                folder=Path.cwd(),
            ),
            scans=pooled.imaging.scans,
            embedding=local.model_copy(update={"cache": local.cache or folder / "cache"}),
            policy=policy,
            approved_releases=latest_version(),
        )
        site = site.model_copy(update={"approved": site_approval_code(site, study)})
        save(site, site_files.setdefault(node, home / "site.toml"))
    return Consortium(study, folder / "study.toml", site_files)


def _policy(study: Study, people: Sequence[Participant], say: Callable[[str], None]) -> Policy:
    if study.dp:
        say("Each simulated site starts with a fresh privacy budget. If you publish several runs, their ε compose.")
        return Policy(dp=study.dp)
    policy = Policy(
        allow_wide=True,
        allow_full_width=_has_thin_sums(study, people),
        max_components=max(20, study.components),
    )
    say(
        f"Whoever simulates holds all the rows already, so every site's policy sets allow_wide"
        f"{' and allow_full_width' * policy.allow_full_width}."
    )
    return policy


def _has_thin_sums(study: Study, people: Sequence[Participant]) -> bool:
    """Whether some sum at full width might be attributable to a site. Only sizeable groups count against that."""
    smallest = 2 * max(study.min_cell, Policy().min_cell)
    node_of = {site: node for node, m in study.nodes.items() if not m.at_coordinator for site in m.sites}

    def sites_with(variable: str, level: str | None, present: bool = True) -> set[str]:
        chosen = Counter(p.values[SITE] for p in people if level is None or (p.values[variable] == level) == present)
        return {site for site in node_of if chosen[site] >= smallest}

    terms = [*study.covariates, *filter(None, [study.target])]
    mixed = [sites_with(name, at) & sites_with(name, at, False) for name in terms for at in study.levels(name)]
    return (
        any(own.reference for own in study.harmonizers.values())
        or len(sites_with(SITE, None)) < MIN_NODES + len(design_columns(study.variables, terms))
        or any(len({node_of[site] for site in sites}) < MIN_NODES for sites in (sites_with(SITE, None), *mixed))
    )


def _write_participants(people: Sequence[Participant], columns: list[str], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = ([person.id, *(person.values[column] for column in columns)] for person in people)
        csv.writer(file, delimiter="\t").writerows([["participant_id", *columns], *rows])
