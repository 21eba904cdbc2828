"""A methods paragraph that says what this run did, and the sources that it cites."""

import re
from collections.abc import Iterator

from fedaudit.analyses.private_form import PrivateAnalysis
from fedaudit.analyses.registry import analyses_in, has_rows
from fedaudit.harmonizers.wording import describe_harmonizers
from fedaudit.results.design import design_statements
from fedaudit.results.encoders import REFERENCES as ENCODER_REFERENCES
from fedaudit.results.encoders import encoder_sentences
from fedaudit.results.labels import control_label, guarantee_of_run, projection_label
from fedaudit.results.schema import Results
from fedaudit.results.words import joined
from fedaudit.stats.private.space import MOST_COLUMNS

_SOURCES = {
    **ENCODER_REFERENCES,
    "Tao et al. 2026": "Tao et al. (2026). Batch Effects in Brain Foundation Model Embeddings.",
    "Yousefpour et al. 2021": "Yousefpour, A., et al. (2021). Opacus: User-friendly differential privacy library in "
    "PyTorch. arXiv:2109.12298.",
}


def methods(results: Results) -> tuple[str, list[str]]:
    """The paragraph, and the references that it cites in alphabetical order."""
    study = results.study
    harmonizers = describe_harmonizers(study)
    sentences = [*_participants(results), *_federation(results), *_split(results), *_features(results)]
    sentences += harmonizers.sentences
    sentences += _private_analyses(results) if study.dp else _analyses(results)
    sentences += _plugins(results)
    if study.dp:
        sentences.append(f"The study's random seed was {study.seed}, which the noise does not depend on.")
    else:
        sentences.append(f"The study's random seed was {study.seed}.")
    # Two analyses that share their models say the same about them.
    text = " ".join(dict.fromkeys(sentences))

    sources = dict(_SOURCES)
    for analysis in analyses_in(results).values():
        sources.update(analysis.references)
    cited = [source for citation, source in sources.items() if re.search(re.escape(citation) + r"[;)]", text)]
    return text, sorted({*cited, *harmonizers.references})


def _count(results: Results, n_people: int) -> str:
    """A number of people, which in ``dp`` mode is noisy."""
    return f"about {n_people}" if results.study.dp else str(n_people)


def _participants(results: Results) -> Iterator[str]:
    absent = [site.site for site in results.sites if site.sat_out]
    participants = "synthetic participants" if results.study.synthetic else "participants"
    yield (
        f"Site effects were audited with fedaudit {results.provenance.versions['fedaudit']}, following the design of "
        f"an earlier pooled study (Tao et al. 2026), in {_count(results, results.n_participants)} {participants} at "
        f"{len(results.sites) - len(absent)} sites."
    )
    if absent:
        yield f"{joined(absent)} did not take part."
    left_out = sum(site.left_out or 0 for site in results.sites)
    if left_out:
        yield f"Participants who lacked a study variable or a feature set were excluded (n = {left_out})."
    yield from design_statements(results.study)


def _federation(results: Results) -> Iterator[str]:
    study = results.study
    nodes = results.provenance.nodes
    if results.is_held:
        yield "All data were held on one machine, where the statistics were computed from each site's sums and counts."
        return
    if study.dp:
        yield (
            f"The analysis was federated over {len(study.nodes)} nodes, under differential privacy for each "
            f"participant ({guarantee_of_run(results)}): each site added Gaussian noise to every sum and count that it "
            "released, and accounted for it with Opacus (Yousefpour et al. 2021). All reported numbers, sample sizes "
            "included, carry this noise."
        )
    elif nodes:
        most_lenient = min(node.policy.min_cell for node in nodes.values())
        yield (
            f"The analysis was federated over {len(nodes)} nodes, which released sums and counts and no individual "
            f"rows, with a minimum cell size of {max(study.min_cell, most_lenient)}."
        )
    if study.simulated:
        yield "The nodes were simulated on one machine, from pooled data."


def _split(results: Results) -> Iterator[str]:
    members = [site for site in results.sites if not site.sat_out]
    n_train = sum(site.n_train for site in members)
    n_test = sum(site.n_test for site in members)
    if not n_test:
        return
    if results.study.folds:
        yield (
            f"Each site's participants were dealt into {results.study.folds} folds. Classifiers were "
            "cross-validated, and the other analyses tested on one fold."
        )
    else:
        yield f"Participants were split into {_count(results, n_train)} for training and {n_test} for testing."


def _features(results: Results) -> Iterator[str]:
    study = results.study
    widths = [f"{name} ({about.width:,} features)" for name, about in results.provenance.features.items()]
    if len(widths) > 1:
        yield f"The feature sets were {joined(widths)}."
    else:
        yield f"The feature set was {joined(widths)}."
    for name in study.features:
        if projection := projection_label(results, name):
            yield projection
    for name in study.embedding.models:
        yield from encoder_sentences(results, name)
        if control := control_label(study, name):
            yield control
    if study.embedding.models:
        yield _what_encoders_were_given(results)


def _what_encoders_were_given(results: Results) -> str:
    settings = results.study.embedding
    steps = settings.preprocessing
    frames = f"the first {settings.length}" if settings.length else "all"
    confounds = f"{steps.confounds} with the global signal" if steps.global_signal else steps.confounds
    return (
        f"Encoders were given {frames} frames of each run (atlas {settings.atlas}; scaling: {settings.scaling}; "
        f"confound regression: {confounds}; {steps.dummy_frames} dummy frames dropped)."
    )


def _analyses(results: Results) -> Iterator[str]:
    for analysis in analyses_in(results).values():
        if has_rows(analysis, results):
            yield from analysis.methods(results)


def _private_analyses(results: Results) -> Iterator[str]:
    yield (
        f"Features were reduced to at most {MOST_COLUMNS} columns by a seeded orthonormal projection. Each "
        "participant's deviation from a privately estimated centre was clipped at a radius near the median "
        "distance."
    )
    for analysis in analyses_in(results).values():
        if isinstance(analysis, PrivateAnalysis):
            yield from analysis.private_methods(results)


def _plugins(results: Results) -> Iterator[str]:
    """Name the code that was not fedaudit's, whether or not it describes itself."""
    plugins = results.provenance.plugins
    if plugins:
        yield f"Besides fedaudit itself, the study called for {joined(map(str, plugins))}."
