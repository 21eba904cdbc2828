"""Dividing pooled data among the nodes of a consortium. Nothing is written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from fedaudit.analyses.loading import load_study_plugins
from fedaudit.config.base import validate
from fedaudit.config.policy import Policy
from fedaudit.config.site import Data
from fedaudit.config.study import SITE, Study
from fedaudit.errors import InputError, listing
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.in_memory import features_from, open_table
from fedaudit.inputs.participants import Participant, read_participants
from fedaudit.protocol.keys import PrivateKey
from fedaudit.simulation.consortium import with_new_keys
from fedaudit.simulation.defaults import completed_study
from fedaudit.simulation.one_kind import require_one_kind_at_all_sites
from fedaudit.simulation.policy import simulated_policy
from fedaudit.simulation.pooled import Pooled
from fedaudit.site.loading import not_features


@dataclass(frozen=True)
class Partition:
    """A study, and what each of its nodes gets of the pooled data."""

    pooled: Pooled
    study: Study
    policy: Policy
    """Every node's."""
    keys: Mapping[str, PrivateKey]
    people: Mapping[str, list[Participant]]
    """By node."""
    tables: Mapping[str, FeatureSet]
    """Everyone's rows of the feature sets that came as tables."""

    def tables_of(self, node: str) -> dict[str, FeatureSet]:
        """One node's rows of each table. They are copied only now, so that they need not all be held twice."""
        ids = [person.id for person in self.people[node]]
        tables = {}
        for name, table in self.tables.items():
            tables[name] = table.of(ids)
            if not tables[name].ids:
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
        It is told what was assumed, and who is left out.

    Raises
    ------
    InputError
        If the study, the participants or a table cannot be used.
    """
    settings = completed_study(pooled, say)
    settings["simulated"] = True
    settings["nodes"], keys = with_new_keys(settings["nodes"])
    settings.pop("coordinator", None)  # a real study's address and certificate play no part
    study = validate(Study, settings, pooled.study)
    load_study_plugins(study)

    everyone = read_participants(Data(), study.variables, study.sites, open_table(pooled.participants))
    if without_site := [person.id for person in everyone if person.values[SITE] is None]:
        say(f"Left out for lack of a site: {listing(without_site)}.")
    ids = [person.id for person in everyone]
    variables = not_features(Data(), list(study.variables))
    tables = {}
    for name, source in pooled.features.items():
        if name in study.features:
            tables[name] = features_from(source, ids, variables)

    people = {}
    for node, member in study.nodes.items():
        people[node] = [person for person in everyone if person.values[SITE] in member.sites]
        if not people[node]:
            raise InputError(
                f"The study's node {node} hosts {listing(member.sites)}, and no participant is from there."
            )
    require_one_kind_at_all_sites(pooled, people)
    return Partition(pooled, study, simulated_policy(study, everyone, say), keys, people, tables)
