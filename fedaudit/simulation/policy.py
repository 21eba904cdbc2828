"""The policy of the sites in a simulation: the holder's, which withholds nothing, or one that is rehearsed."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fedaudit.config.base import Settings, read_toml, validate
from fedaudit.config.policy import Budget, HolderPolicy, Policy, warnings
from fedaudit.config.study import Study


class _PolicyTable(Settings):
    """Lets a message name a key as ``policy.min_cell``, as it does for a site file."""

    policy: Policy


def policy_from(table: Mapping[str, Any], source: Path | None = None) -> Policy:
    """The keys of a site file's ``[policy]``, checked. Those that are left out have a real site's defaults."""
    return validate(_PolicyTable, {"policy": table}, source).policy


def policy_in(site_file: Path) -> Policy | None:
    """A file's ``[policy]``, or None if it has no such table."""
    tables = read_toml(site_file)
    return policy_from(tables["policy"], site_file) if "policy" in tables else None


def simulated_policy(study: Study, rehearsed: Policy | None, say: Callable[[str], None]) -> Policy:
    """The policy that every simulated site gets. Whoever rehearses one is warned as a site's operator would be."""
    if study.dp:
        say("Each simulated site starts with a fresh privacy budget. If you publish several runs, their ε compose.")
    if rehearsed is not None:
        say("This is a rehearsal: every site keeps to the policy that you gave, and withholds what it forbids.")
        for warning in warnings(rehearsed):
            say(warning)
        return rehearsed
    if study.dp:
        return _private_policy(study, say)
    return HolderPolicy.for_components(study.components)


def _private_policy(study: Study, say: Callable[[str], None]) -> Policy:
    assert study.dp
    limit = Budget(epsilon=study.dp.epsilon, delta=study.dp.delta)
    if study.dp.noise == "local":
        return Policy(dp=limit)
    honest_nodes = max(study.independent_nodes, 1)
    say(f"Every simulated site sets honest_nodes = {honest_nodes}. Real sites that trust fewer nodes get more noise.")
    return Policy(dp=limit, honest_nodes=honest_nodes)
