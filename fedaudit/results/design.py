"""What the design of a study means for its results, in the sentences that stand above the verdicts."""

from collections.abc import Iterator

from fedaudit.config.study import Study
from fedaudit.errors import listing
from fedaudit.inputs.account import UNDECLARED_GROUPS
from fedaudit.inputs.missing import MANY
from fedaudit.results.schema import Results


def design_statements(study: Study) -> list[str]:
    """A sentence on the study's groups, its batches and what it imputes. They suit a methods paragraph too."""
    sentences = []
    if study.groups:
        sentences.append(
            f"Rows with the same {study.groups} count as one participant. One row of each group is drawn at random "
            "and audited, so further sessions or relatives add no power."
        )
    if study.batch:
        sentences.append(f"Each {study.batch} within a site counts as a site of its own.")
    if study.imputed:
        sentences.append(
            f"Missing values of {listing(study.imputed, 30)} are imputed once at each site, by a random draw from "
            "their distribution in its training rows. That underestimates their effects, and adjusts for them in part."
        )
    return sentences


def heavy_loss(results: Results) -> str | None:
    """A sentence on those who were left out, if they are many."""
    left_out = sum(site.left_out or 0 for site in results.sites)
    everyone = left_out + sum(site.n_train + site.n_test for site in results.sites)
    if not left_out or left_out < MANY * everyone:
        return None
    return (
        f"{left_out} of {everyone} participants ({left_out / everyone:.0%}) lack a study variable or a feature set, "
        "and are left out of every analysis."
    )


def signs_of_undeclared_groups(results: Results) -> list[str]:
    """What suggests that rows are not independent. Only whoever holds all the rows has it in the results."""
    return [note.text for note in results.coded_notes if note.code == UNDECLARED_GROUPS]


def design_warnings(results: Results) -> Iterator[str]:
    """What a reader must know before any verdict."""
    if signs := signs_of_undeclared_groups(results):
        yield f"Do not trust these verdicts yet. {signs[0]}"
    if loss := heavy_loss(results):
        yield loss
