"""What the results and the report say about a study's harmonizers."""

from collections import defaultdict
from typing import NamedTuple

from fedaudit.config.study import Study
from fedaudit.errors import listing
from fedaudit.harmonizers.registry import HARMONIZERS
from fedaudit.harmonizers.study import method_of
from fedaudit.results.words import joined

_FITTED_ON = {
    "inductive": "the training participants",
    "transductive": "all participants, test participants included",
    "disjoint": "a part of the training participants that trained no classifier",
}


class MethodsText(NamedTuple):
    sentences: list[str]
    references: list[str]
    """The sources that the sentences cite, in alphabetical order."""


def describe_harmonizers(study: Study) -> MethodsText:
    """The study's harmonizers, for the methods paragraph. Those with the same description share a sentence.

    No plug-in is imported. One that has not been loaded is named, and said to be undescribed.
    """
    entries: dict[str, list[str]] = defaultdict(list)
    references: set[str] = set()
    for name, settings in study.harmonizers.items():
        if settings.method not in HARMONIZERS:
            entries[_undescribed(settings.method)].append(name)
            continue
        method = method_of(study, name)
        entries[method.description].append(f"{name}: {', '.join(method.details(settings))}")
        references.update(method.references)
    sentences = [
        f"Features were harmonized by {description}, with {_preserved(study)}, fitted on {_FITTED_ON[study.protocol]} "
        f"[{'; '.join(harmonizers)}]."
        for description, harmonizers in entries.items()
    ]
    return MethodsText(sentences, sorted(references))


def exactness_of_files(study: Study) -> str:
    """Whether the sites' harmonized files and fits are exact, in a run whose sums hold a covariate constant.

    A site writes its files from its real covariates. So they are exact unless a stage was fitted on those sums.
    """
    methods = {name: method_of(study, name) for name in study.harmonizers}
    titles = dict.fromkeys(method.title for method in methods.values())
    sentences = [f"{title}'s files and fits are exact." for title in titles]
    approximate = [name for name, method in methods.items() if method.refits_harmonized]
    if approximate:
        sentences.append(
            f"Those of {listing(approximate)} are approximate, the more so the more the features depend on it."
        )
    return " ".join(sentences)


def _undescribed(method: str) -> str:
    lack = "loaded" if method in HARMONIZERS.installed() else "installed"
    return f"the plug-in {method} (not described here, because it was not {lack} where this report was built)"


def _preserved(study: Study) -> str:
    preserved = f"{joined(study.covariates)} preserved" if study.covariates else "no covariates"
    if not study.nuisance:
        return preserved
    return f"{preserved} and the linear effect of {joined(study.nuisance)} within sites removed"
