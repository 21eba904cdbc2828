"""Dividing pooled data among the nodes of a consortium. Nothing is written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fedaudit.analyses.loading import load_study_plugins
from fedaudit.config.base import validate
from fedaudit.config.policy import Policy
from fedaudit.config.site import Data
from fedaudit.config.study import SITE, Study
from fedaudit.errors import InputError, Problems, listing, printable
from fedaudit.inputs.account import Account
from fedaudit.inputs.cohort import without_site
from fedaudit.inputs.joining import BySite, features_by_site, ids_by_site, require_site_in
from fedaudit.inputs.participants import Participant, ParticipantsFile, People
from fedaudit.protocol.keys import PrivateKey
from fedaudit.simulation.consortium import with_new_keys
from fedaudit.simulation.defaults import completed_study, with_batch_as_site
from fedaudit.simulation.measures import with_scan_measures
from fedaudit.simulation.one_kind import require_one_kind_at_all_sites
from fedaudit.simulation.policy import simulated_policy
from fedaudit.simulation.pooled import Pooled
from fedaudit.site.loading import not_features
from fedaudit.site.people import read_people, require_own_ids, with_tr


@dataclass(frozen=True)
class Partition:
    """A study, and what each of its nodes gets of the pooled data."""

    pooled: Pooled
    study: Study
    policy: Policy
    """Every node's."""
    keys: Mapping[str, PrivateKey]
    everyone: Sequence[Participant]
    """In the order of the participants files."""
    people: Mapping[str, list[Participant]]
    """By node."""
    tables: Mapping[str, BySite]
    """The feature sets that came as tables."""
    account: Account
    """How the participants files and the tables were read, and who has no site."""

    def tables_of(self, node: str) -> dict[str, BySite]:
        """One node's rows of each table, by site. They are copied only now, so that they need not all be held twice."""
        tables = {}
        for name, by_site in self.tables.items():
            tables[name] = {site: by_site[site].of(ids) for site, ids in ids_by_site(self.people[node]).items()}
            if not any(rows.ids for rows in tables[name].values()):
                raise InputError(
                    f"{self.pooled.features[name]} has no row for anyone at {node}. "
                    "Add their rows, or take them out of the participants file."
                )
        return tables


def partition_by_site(pooled: Pooled, say: Callable[[str], None]) -> Partition:
    """Complete the study, check the participants and the tables, and give each node its people.

    Parameters
    ----------
    pooled
        The data, and what the user has said of the study.
    say
        It is told what was assumed.

    Raises
    ------
    InputError
        If the study, the participants or a table cannot be used.
    """
    data, as_given = pooled.mapping.participants_files(pooled.participants)
    files = with_batch_as_site(pooled, as_given)
    settings = completed_study(pooled, files, say)
    settings["simulated"] = True
    settings["nodes"], keys = with_new_keys(settings["nodes"])
    settings.pop("coordinator", None)  # a real study's address and certificate play no part
    study = validate(Study, settings, pooled.study)
    load_study_plugins(study)

    listed = _read_people(study, files, data)
    everyone = listed.everyone
    if pooled.timeseries or pooled.imaging.scans:
        # The account has these too, but only once every run has been read.
        for caution in listed.cautions:
            say(f"Caution: {printable(str(caution))}")
    if pooled.imaging.scans or study.embedding.models:
        require_own_ids(everyone, "or embed each site by itself and give the features as tables")
    if pooled.timeseries:
        require_site_in(pooled.timeseries, everyone)
    variables = [*not_features(data, list(study.variables)), *listed.headers]
    tables = {}
    accounts = [Account(participants=listed.account, left_out=without_site(everyone), cautions=listed.cautions)]
    for name, source in pooled.features.items():
        if name in study.features:
            tables[name] = features_by_site(source, everyone, variables, data)
            for rows in tables[name].values():
                accounts.append(Account(features={name: rows.account}))

    people = _people_by_node(study, everyone)
    require_one_kind_at_all_sites(pooled, people)
    study = with_scan_measures(study, pooled, files, everyone, say)
    policy = simulated_policy(study, pooled.policy, say)
    return Partition(pooled, study, policy, keys, everyone, people, tables, Account.merged(accounts))


def _people_by_node(study: Study, everyone: Sequence[Participant]) -> dict[str, list[Participant]]:
    people: dict[str, list[Participant]] = {node: [] for node in study.nodes}
    host_of = {site: node for node, member in study.nodes.items() for site in member.sites}
    for person in everyone:
        if person.values[SITE] is not None:
            people[host_of[str(person.values[SITE])]].append(person)
    for node, member in study.nodes.items():
        if not people[node]:
            raise InputError(
                f"The study's node {node} hosts {listing(member.sites)}, and no participant is from there."
            )
    return people


def _read_people(study: Study, files: Sequence[ParticipantsFile], data: Data) -> People:
    """Everyone in the files. All get the same variables, since each node's people may be written to one file."""
    problems = Problems()
    people = read_people(study, files, study.sites, problems)
    problems.raise_any()

    has_split = ["split" in person.values for person in people.everyone]
    if any(has_split) and not all(has_split):
        raise InputError("Only some of the participants files have a column split. Give it to all, or to none.")
    if not data.tr and not any("tr" in person.values for person in people.everyone):
        return people
    return with_tr(people, data.tr)
