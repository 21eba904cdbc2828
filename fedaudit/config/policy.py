"""A site's policy: the limits on what leaves it.

The description at each field is that setting's one definition. The site file's comments and the warnings to an
operator quote it, so a change of meaning is made here and in ``disclosure/``, and nowhere else.
"""

from typing import Literal

from pydantic import Field

from fedaudit.config.base import Settings, added


class Budget(Settings):
    """Differential privacy for each participant, when one is added or removed."""

    epsilon: float = Field(ge=0.01, le=100)
    delta: float = Field(1e-5, ge=1e-10, le=1e-2)


class StudyBudget(Budget):
    """What one run of a private study may spend, and who adds the noise."""

    noise: Literal["local", "shared"] = added("local")
    """With "local", each site adds the whole noise. With "shared", each node adds a share inside a masked sum."""


class Policy(Settings):
    """The site's own limits. A study can tighten them and never loosen them.

    The defaults here are what a site file gets for a key that it leaves out. A new site file is stricter: it sets
    ``max_columns_per_person = 0.05``, ``allow_dominant = false`` and ``max_runs = 5``. Deleting those lines loosens it.

    In a study with ``[dp]``, noise takes the place of most limits. The description of ``dp`` says which still hold.

    ==================  ========================  =====================================================
    ``allow_dominant``  An outlier at the start   A small group under a harmonizer
    ==================  ========================  =====================================================
    false               the node stops            guarded, also against a coordinator who steers it
    unset               the operator is told      guarded only against comparing raw with harmonized
    true                the operator is told      not guarded
    ==================  ========================  =====================================================
    """

    analyses: tuple[str, ...] | None = Field(
        None,
        description="The only analyses that this site takes part in. One that a site forbids is computed for nobody. "
        "Unset, all of the approved study's are allowed.",
    )
    features: tuple[str, ...] | None = Field(
        None,
        description="The only feature sets that this site takes part in. One that a site forbids is audited for "
        "nobody. Unset, all of the approved study's are allowed.",
    )
    min_nodes: int | None = Field(
        None,
        ge=2,
        description="The fewest nodes that must take part in a run, which may then go on without the others. "
        "Unset, no node of the roster may be absent.",
    )
    min_cell: int = Field(
        5,
        ge=2,
        description="The fewest people that a sum of features, or the difference of such sums, may describe. "
        "Head counts have a limit of their own, min_count.",
    )
    min_count: int = Field(
        1,
        ge=1,
        description="The smallest head count by sex, diagnosis and the like that this site tells. If some level has "
        "people but fewer than this, the site withholds that variable's counts, and tells only lower bounds.",
    )
    allow_site_releases: bool = Field(
        True,
        description="Whether sums that can be attributed to this site may leave, such as its means of the principal "
        "components. If false, only head counts and counts of predictions can be attributed to it.",
    )
    max_components: int = Field(
        20,
        ge=1,
        description="The most dimensions of a feature set in a sum that can be attributed to this site.",
    )
    allow_full_width: bool = Field(
        False,
        description="If true, max_components does not apply: means and covariances of every column may leave as this "
        "site's own, where no other site's sums hide them. A consortium of two nodes needs it.",
    )
    max_columns_per_person: float | None = Field(
        None,
        gt=0,
        le=1,
        description="The most columns in which a feature set is audited, for each person in the consortium's smallest "
        "part of the split: 0.05 and 231 test participants give 11 columns. A wider set is audited in a random "
        "projection onto that many. The strictest site's cap holds for all. A site's own sums by diagnosis are held "
        "to the same cap, by its own head count. Unset, there is no cap.",
    )
    allow_wide: bool = Field(
        False,
        description="If true, this site accepts pooled sums that can show who took part, and its "
        "max_columns_per_person does not apply. If every site sets it, two more limits go: a feature set is audited "
        "even if it has as many columns as the smallest part of the split has people, or more; and covariances of "
        "more columns than the study's components may leave for other rows than the training rows.",
    )
    allow_dominant: bool | None = Field(
        None,
        description="Whether this site accepts sums that are nearly the values of one or a few of its people. It "
        "decides two things. First, outliers: where one participant dominates a sum, the node names them to its "
        "operator, and stops if this is false. Unless it is true, the site also declines products with a covariate "
        "in which someone would outweigh the whole consortium. Second, small groups: a dishonest coordinator could "
        "steer a harmonizer until a pooled sum is that of fewer than min_cell people here, such as the site's only "
        "two women. If false, such sums are withheld, or the covariate is held constant. Unset, small groups are "
        "guarded only against a comparison of raw with harmonized totals. If true, not even against that. False also "
        "withholds the clipped form of R², and products that could give away a small test part, and has every unseen "
        "site scored on its test rows alone.",
    )
    max_runs: int | None = Field(
        None,
        ge=1,
        description="The most runs of one approved study. Each may release again all that `fedaudit check` lists. "
        "Unset, there is no limit.",
    )
    max_rounds: int = Field(
        200,
        ge=1,
        description="The most rounds of statistics in a run, those that are repeated after a fault included.",
    )
    max_bytes: int = Field(10_000_000_000, ge=1, description="The most bytes that this node sends in a run.")
    dp: Budget | None = Field(
        None,
        description="If set, this site serves only differentially private studies, and spends no more than this "
        "budget on all of them together. Unset, the limit is the budget that the study itself names. In any "
        "private study, only analyses, features, min_nodes, allow_site_releases, max_rounds, max_bytes and "
        "honest_nodes hold beside the budget: noise takes the place of the other limits.",
    )
    honest_nodes: int | None = added(
        None,
        ge=1,
        description="Allows a private study to share its noise, and says how many nodes of the roster, this one "
        "included, the site trusts to add their share and to keep it and their masks secret. The budget holds only "
        "if that many do. Unset, the site relies on nobody else's noise, and serves no such study.",
    )

    @property
    def column_cap(self) -> float | None:
        """The ``max_columns_per_person`` that applies: none if ``allow_wide`` is set."""
        return None if self.allow_wide else self.max_columns_per_person


class HolderPolicy(Policy):
    """The policy of the nodes of someone who holds every site's rows, as in ``simulate`` and ``audit``.

    It hides nothing, since there is nobody to hide it from. No site file can give it, because a ``Policy`` has a
    ``min_cell`` of 2 or more, and no node takes part beside one that has it unless it has it too.
    """

    min_cell: Literal[1] = 1
    allow_full_width: Literal[True] = True
    allow_wide: Literal[True] = True
    allow_dominant: Literal[True] = True

    @classmethod
    def for_components(cls, components: int) -> "HolderPolicy":
        """That for a study with so many principal components."""
        return cls(max_components=max(Policy().max_components, components))


def warnings(policy: Policy) -> list[str]:
    """What an operator should know of this policy before a run: each loose setting, its risk and its definition."""
    if isinstance(policy, HolderPolicy):
        return []
    found = []
    if policy.allow_wide:
        risk = (
            "The coordinator, or a site, that holds someone's scan can tell from the sums whether "
            "that person took part, and their diagnosis. With more columns than people, as in fnc, it is almost never "
            "wrong. With about as many, a participant whose values stand out can be read from the sums without their "
            "scan. The leakage analysis estimates the first risk, and puts it in your report."
        )
        found.append(_warning("allow_wide", "is set", risk))
    elif policy.max_columns_per_person is None:
        risk = (
            "The more columns a feature set has for each participant, the more surely someone who holds a person's "
            "scan can tell that they took part, and their diagnosis. New site files set it to 0.05."
        )
        found.append(_warning("max_columns_per_person", "is not set", risk))
    if policy.allow_dominant is None and not policy.dp:
        risk = (
            "The coordinator could read an outlier's values from a sum, and a dishonest one could get the mean of a "
            "small group. Even in an honest run, the clipped form of R² in version 2 of the list of releases can "
            "show how far out one extreme person lies, and their diagnosis. New site files set it to false, which "
            "guards against all three. The check for outliers is a rule of thumb, and can miss one."
        )
        found.append(_warning("allow_dominant", "is not set", risk))
    if policy.allow_full_width:
        risk = "The coordinator may see this site's own sums of every feature."
        found.append(_warning("allow_full_width", "is set", risk))
    return found


def _warning(key: str, state: str, risk: str) -> str:
    return f"{key} {state}. {risk} What the setting means: {Policy.definition(key)}"
