"""A methods paragraph that says what this run did, and the sources that it cites."""

import re
from collections.abc import Iterator

from fedaudit.analyses.classifiers.compute import Classification
from fedaudit.analyses.classifiers.labels import used_stand_ins
from fedaudit.analyses.cohort.compute import CohortTest
from fedaudit.analyses.controlled.compute import Controlled
from fedaudit.analyses.decoding.compute import Decoding
from fedaudit.analyses.leakage.compute import Leakage
from fedaudit.analyses.leakage.membership import Membership
from fedaudit.analyses.permanova.compute import BORROWED_SPECTRUM, Permanova
from fedaudit.analyses.permanova.dispersion import Dispersion
from fedaudit.analyses.permanova.significance import ALPHA
from fedaudit.harmonizers.wording import describe_harmonizers
from fedaudit.results.labels import control_label, guarantee, projection_label
from fedaudit.results.schema import Results

_SOURCES = {
    "Anderson 2001": "Anderson, M. J. (2001). A new method for non-parametric multivariate analysis of variance. "
    "Austral Ecology, 26, 32–46.",
    "Anderson 2006": "Anderson, M. J. (2006). Distance-based tests for homogeneity of multivariate dispersions. "
    "Biometrics, 62, 245–253.",
    "Kazi-Aoual et al. 1995": "Kazi-Aoual, F., et al. (1995). Refined approximations to permutation tests for "
    "multivariate inference. Computational Statistics & Data Analysis, 20, 643–656.",
    "Kim et al. 2023": "Kim, P. Y., et al. (2023). SwiFT: Swin 4D fMRI Transformer. Advances in Neural Information "
    "Processing Systems, 36.",
    "Ortega Caro et al. 2024": "Ortega Caro, J., et al. (2024). BrainLM: A foundation model for brain activity "
    "recordings. International Conference on Learning Representations.",
    "Tao et al. 2026": "Tao et al. (2026). Batch Effects in Brain Foundation Model Embeddings.",
    "Yousefpour et al. 2021": "Yousefpour, A., et al. (2021). Opacus: User-friendly differential privacy library in "
    "PyTorch. arXiv:2109.12298.",
}
_CLASSIFIERS = {
    "lda": "linear discriminant analysis (LDA)",
    "logistic": "logistic regression",
    "rbf": "a least-squares approximation of an RBF-kernel machine",
    "qda": "quadratic discriminant analysis",
}


def methods(results: Results) -> tuple[str, list[str]]:
    """The paragraph, and its references."""
    study = results.study
    analyses = _private_analyses(results) if study.dp else _analyses(results)
    harmonizers = describe_harmonizers(study)
    text = " ".join([*_setting(results), *_features(results), *harmonizers.sentences, *analyses])
    text += f" The study's random seed was {study.seed}{', which the noise does not depend on' * bool(study.dp)}."
    cited = [source for key, source in _SOURCES.items() if re.search(re.escape(key) + r"[;)]", text)]
    return text, sorted({*cited, *harmonizers.references})


def _and(items: list[str] | tuple[str, ...]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _setting(results: Results) -> Iterator[str]:
    study, members = results.study, [site for site in results.sites if not site.sat_out]
    yield (
        f"Site effects were audited with fedaudit {results.provenance.versions['fedaudit']}, following the design of "
        f"an earlier pooled study (Tao et al. 2026), in {'about ' * bool(study.dp)}{results.n_participants} "
        f"{'synthetic ' * study.synthetic}participants at {len(members)} sites."
    )
    if absent := [site.site for site in results.sites if site.sat_out]:
        yield f"{_and(absent)} did not take part."
    if left_out := sum(site.left_out or 0 for site in results.sites):
        yield f"Participants who lacked a study variable or a feature set were excluded (n = {left_out})."
    if study.dp:
        yield (
            f"The analysis was federated over {len(study.nodes)} nodes, under differential privacy for each "
            f"participant ({guarantee(study.dp)}): each site added Gaussian noise to every sum and count that it "
            "released, and accounted for it with Opacus (Yousefpour et al. 2021). All reported numbers, sample sizes "
            "included, carry this noise."
        )
    elif nodes := results.provenance.nodes:
        cell = max(study.min_cell, min(node.policy.min_cell for node in nodes.values()))
        yield (
            f"The analysis was federated over {len(nodes)} nodes, which released sums and counts and no individual "
            f"rows, with a minimum cell size of {cell}."
        )
    if study.simulated:
        yield "The nodes were simulated on one machine, from pooled data."
    if n_test := sum(site.n_test for site in members):
        yield (
            f"Each site's participants were dealt into {study.folds} folds. Classifiers were "
            "cross-validated, and the other analyses tested on one fold."
            if study.folds
            else f"Participants were split into {'about ' * bool(study.dp)}{sum(site.n_train for site in members)} "
            f"for training and {n_test} for testing."
        )


def _features(results: Results) -> Iterator[str]:
    study, settings = results.study, results.study.embedding
    widths = [f"{name} ({about.width:,} features)" for name, about in results.provenance.features.items()]
    yield f"The feature set{'s were' if len(widths) > 1 else ' was'} {_and(widths)}."
    yield from filter(None, (projection_label(results, name) for name in study.features))
    for name, model in settings.models.items():
        source = {"swift": "SwiFT (Kim et al. 2023)", "plugin": "a plug-in encoder"}.get(
            model.name, f"BrainLM {model.name} (Ortega Caro et al. 2024)"
        )
        yield f"{name} came from {source}."
        yield from filter(None, [control_label(study, name)])
    if settings.models:
        steps = settings.preprocessing
        yield (
            f"Encoders were given {f'the first {settings.length}' if settings.length else 'all'} frames of each run "
            f"(atlas {settings.atlas}; scaling: {settings.scaling}; confound regression: {steps.confounds}"
            f"{' with the global signal' * steps.global_signal}; {steps.dummy_frames} dummy frames dropped)."
        )


def _analyses(results: Results) -> Iterator[str]:
    study = results.study
    terms = _and(["site", *filter(None, [study.target])])
    components = f"up to {study.components} principal components of the standardized features"
    if results.rows(CohortTest):
        yield "Sites were compared by ANOVA and χ² tests, and in pairs by Welch's t and χ², Bonferroni-corrected."
    if results.rows(Permanova):
        yield (
            f"The variance explained by {terms} was measured by PERMANOVA on Euclidean distances (Anderson 2001), and "
            "compared by adjusted R². P-values were approximated from the exact moments of the permutation "
            f"distribution (Kazi-Aoual et al. 1995), and judged at α = {ALPHA}."
        )
    if results.rows(Permanova, p_method=BORROWED_SPECTRUM):
        yield "The eigenvalues that enter those moments were estimated from the training participants."
    if results.rows(Dispersion):
        yield "Unequal spread was tested by an ANOVA of distances from each site's mean (Anderson 2006)."
    if rows := results.rows(Classification):
        known = _CLASSIFIERS | {"rbf": "an RBF-kernel SVM"} if used_stand_ins(results) else _CLASSIFIERS
        names = [known.get(name, name) for name in dict.fromkeys(row.classifier for row in rows)]
        yield (
            f"From {components}, {terms} {'were' if study.target else 'was'} predicted by {_and(names)}, and scored "
            "on test participants with 95 % Wilson intervals"
            + (f", beside {study.target} predicted from the site label alone." if study.target else ".")
        )
    if results.rows(Controlled):
        yield (
            "For pairs of sites, LDA was repeated within sites, across both, with the groups confounded with site, and "
            "between sites within one group, in the consortium's components."
        )
    if targets := list(dict.fromkeys(row.target for row in results.rows(Decoding))):
        yield f"Ridge regression from the components decoded {_and(targets)}, with R² taken on test participants."
    if probes := results.rows(Leakage):
        protocols = _and(list(dict.fromkeys(row.protocol for row in probes)))
        yield (
            "Site identifiability is the balanced accuracy of the strongest of the probes "
            f"{_and(list(dict.fromkeys(row.probe for row in probes)))} (protocol: {protocols}), with an interval that "
            "allows for that choice."
            + " Under the disjoint protocol, separate participants fitted harmonizers, trained probes and scored them."
            * ("disjoint" in protocols and bool(study.harmonizers))
        )
    if used_stand_ins(results):
        yield (
            "Logistic regression and the RBF-kernel SVM were fitted with scikit-learn on synthetic stand-ins, drawn "
            "from the released means and covariances of the training participants, and scored on real participants."
        )
    if risks := results.rows(Membership):
        yield (
            "The audit's own disclosure is given as the AUC with which its releases tell participants from others, "
            f"{risks[0].method}."
        )


def _private_analyses(results: Results) -> Iterator[str]:
    terms = _and(["site", *filter(None, [results.study.target])])
    yield "Each participant's features were mapped to a unit vector in at most 32 dimensions by a seeded projection."
    if results.rows(Permanova):
        yield (
            f"The variance of these vectors explained by {terms} was measured by PERMANOVA (Anderson 2001), less the "
            "known contribution of the noise, and compared by 95 % intervals of adjusted R² that cover the noise. "
            f"P-values were simulated under a conservative null that includes the noise, and judged at α = {ALPHA}."
        )
    if {Classification.table, Leakage.table} & results.tables.keys():
        yield (
            "Classifiers were linear discriminant analysis (LDA) from noisy moments and logistic regression by "
            "federated DP-SGD, scored on test participants with 95 % intervals that cover sampling and noise. LDA was "
            "repeated after subtracting each site's noisy mean, as estimated from half of the training participants."
        )
    if results.rows(Leakage):
        yield (
            "Site identifiability is the balanced accuracy of the strongest of them, with an interval that allows for "
            "that choice."
        )
