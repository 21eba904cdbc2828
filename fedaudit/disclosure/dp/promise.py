"""What a private study promises, in numbers and in words."""

import math

from fedaudit.config.policy import Budget, Policy
from fedaudit.config.study import Study
from fedaudit.disclosure.dp.calibration import run_strength, trusted_nodes
from fedaudit.disclosure.dp.noise import epsilon_of
from fedaudit.disclosure.plan import Plan
from fedaudit.errors import PolicyError
from fedaudit.results.labels import rounded_up
from fedaudit.results.schema import SharedNoise


class SharedNoiseNotAllowed(PolicyError):
    """The study shares its noise, and the site's policy does not accept that from this roster."""


def require_trust(study: Study, policy: Policy) -> None:
    """Keep a node out of a study with shared noise, unless its site trusts a number of nodes that the roster has."""
    if not (study.dp and study.dp.noise == "shared"):
        return
    if policy.honest_nodes is None:
        raise SharedNoiseNotAllowed(
            "The study shares its noise among the nodes, and this site's policy does not allow that. To allow it, set "
            f"honest_nodes under [policy]. What the setting means: {Policy.definition('honest_nodes')}"
        )
    # The coordinator knows the share of a node that its own institution runs.
    independent = study.independent_nodes
    if policy.honest_nodes > max(independent, 1):
        raise SharedNoiseNotAllowed(
            f"This site's policy assumes {policy.honest_nodes} honest nodes, but the roster has only {independent} "
            "that the coordinator's institution does not run. Lower honest_nodes under [policy]."
        )


def epsilon_without_trust(budget: Budget, trusted: int) -> float:
    """The ε of a run that relies on ``trusted`` nodes' shares, if only a site's own node adds its share."""
    return epsilon_of(run_strength(budget) * math.sqrt(trusted), budget.delta)


def shared_noise(plan: Plan) -> SharedNoise | None:
    """What the results say of the run's shared noise, if it has any."""
    budget = plan.study.dp
    if budget is None or budget.noise == "local":
        return None
    trusted = trusted_nodes(plan)
    return SharedNoise(honest_nodes=trusted, epsilon_without_trust=epsilon_without_trust(budget, trusted))


def promise(study: Study, policy: Policy) -> list[str]:
    """Sentences for a site's steward on what one run of a private study can tell about one participant."""
    budget = study.dp
    assert budget
    spends = f"One run spends ε = {budget.epsilon:g}, at δ = {budget.delta:g}"
    if budget.noise == "local":
        return [f"{spends}, whatever the coordinator and the other sites do. Each site adds the whole noise itself."]
    if policy.honest_nodes is None:
        return ["The study shares its noise among the nodes. The policy has no honest_nodes, so nothing leaves."]
    alone = rounded_up(epsilon_without_trust(budget, policy.honest_nodes))
    return [
        f"{spends}, if at least {policy.honest_nodes} of the {len(study.nodes)} nodes, a site's own included, add "
        "their share of the noise and keep it secret.",
        f"If only a site's own node does, one run spends at most ε = {alone}.",
    ]
