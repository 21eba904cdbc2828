"""The policy of a simulated site. Whoever simulates holds all the rows already, so it withholds little."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from fedaudit.config.harmonizers import LEACE
from fedaudit.config.policy import Budget, Policy
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.plan import MIN_NODES
from fedaudit.inputs.participants import Participant
from fedaudit.protocol.design import design_columns


def simulated_policy(study: Study, people: Sequence[Participant], say: Callable[[str], None]) -> Policy:
    """The policy that every simulated site gets. The user is told how it differs from a real site's."""
    if study.dp:
        say("Each simulated site starts with a fresh privacy budget. If you publish several runs, their ε compose.")
        return _private_policy(study, say)
    policy = Policy(
        allow_wide=True,
        allow_full_width=_needs_full_width(study, people),
        max_components=max(Policy().max_components, study.components),
    )
    keys = "allow_wide and allow_full_width" if policy.allow_full_width else "allow_wide"
    say(f"Whoever simulates holds all the rows already, so every site's policy sets {keys}.")
    return policy


def _private_policy(study: Study, say: Callable[[str], None]) -> Policy:
    assert study.dp
    limit = Budget(epsilon=study.dp.epsilon, delta=study.dp.delta)
    if study.dp.noise == "local":
        return Policy(dp=limit)
    honest_nodes = max(study.independent_nodes, 1)
    say(f"Every simulated site sets honest_nodes = {honest_nodes}. Real sites that trust fewer nodes get more noise.")
    return Policy(dp=limit, honest_nodes=honest_nodes)


def _needs_full_width(study: Study, people: Sequence[Participant]) -> bool:
    """Whether some sum of all columns might be attributable to one site, and so be withheld without that key.

    A sum hides a site only if enough other nodes add to it. To be safe, a site counts here only with a group of twice
    ``min_cell`` people, since the split divides the group again.
    """
    if any(harmonizer.reference for harmonizer in study.harmonizers.values()):
        return True  # the moments of the reference site are that site's alone
    if any(harmonizer.method == LEACE for harmonizer in study.harmonizers.values()):
        return True  # it takes every site's own mean

    smallest = 2 * max(study.min_cell, Policy().min_cell)
    node_of: dict[str, str] = {}
    for node, member in study.nodes.items():
        if not member.at_coordinator:
            node_of |= dict.fromkeys(member.sites, node)

    def sites_with_enough(group: Iterable[Participant]) -> set[str]:
        sizes = Counter(person.values[SITE] for person in group)
        return {site for site in node_of if sizes[site] >= smallest}

    def are_too_few_nodes(sites: set[str]) -> bool:
        return len({node_of[site] for site in sites}) < MIN_NODES

    terms = list(study.covariates)
    if study.target:
        terms.append(study.target)
    sizeable = sites_with_enough(people)
    if are_too_few_nodes(sizeable) or len(sizeable) < MIN_NODES + len(design_columns(study.variables, terms)):
        return True

    # A contrast between levels, such as women against men, comes only from the sites that have both.
    for name in terms:
        for level in study.levels(name):
            with_level = sites_with_enough(person for person in people if person.values[name] == level)
            with_others = sites_with_enough(person for person in people if person.values[name] != level)
            if are_too_few_nodes(with_level & with_others):
                return True
    return False
