"""Findings about what the features, or the audit itself, give away."""

from collections.abc import Iterator

from fedaudit.analyses.leakage.compute import Leakage
from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.leakage.membership import Membership
from fedaudit.analyses.leakage.twins import TwinTest
from fedaudit.analyses.permanova.significance import is_significant, one_way
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE
from fedaudit.harmonizers.study import harmonizations
from fedaudit.results.findings import Observation, finding_rule
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal, p_text, percent
from fedaudit.stats.classifiers.training import TRAINED_ON

_EXPOSED = 0.7
"""A membership AUC."""
_TARGET_EXPOSED = 0.8
"""An AUC for a participant's level of the target."""


@finding_rule(
    "serious",
    title="The audit's own sums show who took part",
    action="Tell each site's data steward: the coordinator, or a site, that holds a person's scan can tell whether it "
    "was in the study. If that matters, leave allow_wide unset and set max_columns_per_person, or use the dp mode.",
    evidence="disclosure",
)
def membership(results: Results) -> Iterator[Observation]:
    if results.is_held:
        return  # The sums went to someone who has the rows.
    for features in results.study.features:
        releases = results.rows(Membership, features=features)
        row = max(releases, key=lambda release: release.auc_low, default=None)
        if row and row.auc_low > _EXPOSED:
            text = (
                f"From the release '{row.release}', participants are told from others with an AUC of "
                f"{decimal(row.auc, 3)} ({row.method}), where 0.5 is guessing."
            )
            worst = max(release.target_auc or 0 for release in releases)
            if worst > _TARGET_EXPOSED:
                text += f" Their {results.study.any_target} is told with an AUC of {decimal(worst, 3)}."
            yield Observation(text, features)


@finding_rule(
    "caution",
    title="The features identify the site",
    action="Assume that any model trained on them can use the site, and that whoever is given a row can tell where it "
    "was scanned.",
)
def identifiable(results: Results) -> Iterator[Observation]:
    for features in results.study.features:
        found = identification(results, features, NONE)
        if found and found.succeeds:
            yield Observation(
                f"The strongest probe, {found.probe}, has a balanced accuracy of {found}.", features, NONE
            )


@finding_rule(
    "caution",
    title="The site is still identifiable after harmonization",
    action="Do not treat harmonized features as free of site: keep site in your models and in your splits. A fit's own "
    "error marks each site, so this does not show that a scanner effect is left: the twin test asks that. Where the "
    "raw features show no site effect, do not harmonize them.",
)
def still_identifiable(results: Results) -> Iterator[Observation]:
    for features in results.study.features:
        raw = identification(results, features, NONE)
        for name in harmonizations(results.study)[1:]:
            found = identification(results, features, name)
            if not (found and found.succeeds):
                continue
            text = f"After {name}, the site is still identified: {found.probe} reaches {found}."
            if raw and not raw.succeeds:
                text += " No probe identified it before."
            yield Observation(text, features, name)


@finding_rule(
    "caution",
    title="PERMANOVA and the probes disagree",
    action="Believe whichever found the site, since neither can show that it is absent. PERMANOVA weighs each column "
    "by its variance and tests the means alone. The probes also see spread and quiet columns, but learn from fewer "
    "people.",
)
def permanova_and_probes_disagree(results: Results) -> Iterator[Observation]:
    if results.study.dp:
        return  # noise weakens both, and their intervals say by how much
    for features in results.study.features:
        site = one_way(results, features, SITE)
        found = identification(results, features, NONE)
        if site is None or site.p_value is None or found is None:
            continue
        share = f"site explains {percent(site.adjusted_r2)} of the variance ({p_text(site.p_value)})"
        if is_significant(site) and not found.succeeds:
            yield Observation(f"No probe told the site: the best has {found}. Yet {share}.", features, NONE)
        elif not is_significant(site) and found.succeeds_clearly:
            yield Observation(f"By PERMANOVA, {share}. Yet {found.probe} tells it with {found}.", features, NONE)


@finding_rule(
    "caution",
    title="The components miss the site",
    action="Do not take the classifiers, the projections or the trade-off of these features as an all-clear: they see "
    "only the components. If the columns are component scores already, set standardize = false in the study. "
    "Otherwise raise components.",
)
def components_miss_the_site(results: Results) -> Iterator[Observation]:
    for features in results.study.features:
        found = identification(results, features, NONE)
        rows = results.rows(Leakage, features=features, harmonization=NONE)
        narrow = [row.balanced_accuracy for row in rows if row.probe in TRAINED_ON]
        if not (found and found.succeeds_clearly and narrow):
            continue
        if max(narrow) - found.chance < (found.low - found.chance) / 3:
            text = (
                f"From the leading components, the best classifier tells the site with {percent(max(narrow))}. "
                f"The strongest probe, {found.probe}, reaches {found}."
            )
            yield Observation(text, features, NONE)


@finding_rule(
    "caution",
    title="The sites differ in more than location and scale",
    action="ComBat leaves this difference, so non-linear models can still use the site. Try a harmonizer that also "
    "adjusts covariances, such as covbat or blend. Scanners can cause it, and so can differences between the sites' "
    "participants.",
)
def effect_beyond_location_and_scale(results: Results) -> Iterator[Observation]:
    for row in results.rows(TwinTest, outcome="remains"):
        text = (
            "With each site's training rows and test rows standardized apart, the site is still told with "
            f"{percent(row.balanced_accuracy)} (chance {percent(row.chance)}; twin test, {p_text(row.p_value)})."
        )
        yield Observation(text, row.features, NONE)


RULES = (
    membership,
    identifiable,
    still_identifiable,
    permanova_and_probes_disagree,
    components_miss_the_site,
    effect_beyond_location_and_scale,
)
