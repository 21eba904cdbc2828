"""The analyses by name: those that come with fedaudit, and those of plug-ins that have been loaded."""

from fedaudit.analyses.base import Analysis, BuiltInAnalysis
from fedaudit.analyses.private_form import PrivateAnalysis
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import releases_of
from fedaudit.errors import InputError, listing
from fedaudit.plugins import Registry
from fedaudit.results.schema import Results

ANALYSES: Registry[Analysis] = Registry("analysis", "fedaudit.analyses", Analysis)  # type: ignore[type-abstract]


def add_built_in(name: str, analysis: BuiltInAnalysis) -> None:
    """Register an analysis of fedaudit's own, and put its entries on the list of releases."""
    ANALYSES.add_built_in(name, analysis)
    releases_of(name, version=analysis.list_version)(analysis.releases)


def private_forms() -> dict[str, PrivateAnalysis]:
    """The analyses that ``dp`` mode has, in the order of their names."""
    return {name: analysis for name, analysis in sorted(ANALYSES.items()) if isinstance(analysis, PrivateAnalysis)}


def chosen_analyses(study: Study) -> list[str]:
    """The names of the analyses that a study runs. One that names none runs all built-in ones that suit it.

    Raises
    ------
    InputError
        If the study names an analysis that is neither built in nor installed, or is private and names one that has
        no private form.
    """
    unknown = [name for name in study.analyses if name not in ANALYSES and name not in ANALYSES.installed()]
    if unknown:
        raise InputError(f"There is no analysis {listing(unknown)}. The choices are {listing(ANALYSES.choices(), 20)}.")
    if not study.dp:
        return sorted(set(study.analyses or _usual_analyses(study)))
    private = private_forms()
    exact_only = [name for name in study.analyses if name not in private]
    if exact_only:
        raise InputError(
            f"The analysis {listing(exact_only)} has no private form. With [dp], choose among {listing(private)}."
        )
    return sorted(set(study.analyses or private))


def _usual_analyses(study: Study) -> list[str]:
    built_in = {name: ANALYSES[name] for name in ANALYSES.built_in}
    return [name for name, each in built_in.items() if isinstance(each, BuiltInAnalysis) and each.suits(study)]


def analyses_in(results: Results) -> dict[str, Analysis]:
    """The analyses that have a say in a report, in its order: every built-in one, and the study's loaded plug-ins."""
    names = [*ANALYSES.built_in, *sorted(results.study.analyses)]
    return {name: ANALYSES[name] for name in names if name in ANALYSES}


def has_rows(analysis: Analysis, results: Results) -> bool:
    """Whether any table of an analysis has rows in these results."""
    return any(results.tables.get(kind.table) for kind in analysis.tables)
