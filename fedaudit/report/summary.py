"""The closing words in the terminal."""

import textwrap
from collections.abc import Iterator

from fedaudit.errors import listing, printable
from fedaudit.results.design import design_statements, design_warnings
from fedaudit.results.findings import Finding
from fedaudit.results.labels import privacy_label
from fedaudit.results.notes import NOT_COMPUTED
from fedaudit.results.schema import Results
from fedaudit.results.words import decimal, percent
from fedaudit.verdicts.choices import choices, sharing_warning
from fedaudit.verdicts.comparison import Evidence
from fedaudit.verdicts.details import about_the_variance
from fedaudit.verdicts.findings import findings_in
from fedaudit.verdicts.order import Order
from fedaudit.verdicts.ranking import best_in_words, ranking
from fedaudit.verdicts.scores import Score
from fedaudit.verdicts.verdict import verdicts

_MOST_NOTES = 4
_MOST_PLACES = 8


def summary(results: Results) -> str:
    """Who took part, the ranking, each verdict, which harmonizer to use, the findings' titles, and the first notes."""
    lines: list[str] = []
    for part in (_attendance, _ranking, _verdicts, _choices, _findings, _notes):
        lines += part(results)
    return "\n".join(map(printable, lines)).replace("\N{NO-BREAK SPACE}", " ")


def _attendance(results: Results) -> Iterator[str]:
    absent = [site.site for site in results.sites if site.sat_out]
    line = (
        f"{results.n_participants} participants at {len(results.sites) - len(absent)} sites, {results.rounds} rounds."
    )
    if results.study.dp:
        line = f"About {line}"
    if results.study.synthetic:
        line = f"SYNTHETIC DATA. {line}"
    yield line
    left_out = {site.site: site.left_out for site in results.sites if site.left_out}
    if left_out:
        by_site = listing([f"{count} at {site}" for site, count in left_out.items()], 20)
        yield f"Left out for lack of a study variable or a feature set: {sum(left_out.values())} ({by_site})."
    yield from design_warnings(results)
    yield from design_statements(results.study)
    if absent:
        yield f"Sat out: {listing(absent)}."
    if privacy := privacy_label(results):
        yield privacy


def _ranking(results: Results) -> Iterator[str]:
    order = Order(Evidence(results))
    if len(order.ranks) < 2:
        return
    places = ranking(results, order)[: len(order.ranks)]
    yield ""
    yield f"Ranking, by biology kept and then by site found: {best_in_words(order)}"
    for place in places[:_MOST_PLACES]:
        scores = order.evidence.counted(place.space).values()
        told = ", ".join(map(_score, scores))
        yield f"  {place.rank}. {order.name(place.space)}: {told}."
    if places[_MOST_PLACES:]:
        yield f"  {len(places) - _MOST_PLACES} more are in tables/ranking.tsv."
    if not (order.evidence.variables and all(row.is_paired for row in order.evidence.differences)):
        yield f"  {places[0].rests_on}"  # it rests on less than usual


def _score(score: Score) -> str:
    if score.metric == "accuracy":
        return f"{score.variable} {percent(score.value)}"
    return f"{score.variable} {score.metric} {decimal(score.value)}"


def _verdicts(results: Results) -> Iterator[str]:
    """With several feature sets, each gets its shares of the variance alone. The ranking has the main other numbers."""
    for verdict in verdicts(results):
        details = verdict.details
        if len(results.study.features) > 1:
            details = [*about_the_variance(results, verdict.features), verdict.caveat or ""]
        yield ""
        yield f"{verdict.features}: {verdict.headline}"
        for sentence in [verdict.control, verdict.advice, *verdict.alarms, *details]:
            if sentence:
                yield f"  {sentence}"


def _choices(results: Results) -> Iterator[str]:
    lines = []
    rows = choices(results)
    for features in results.study.features:
        chosen = [choice for choice in rows if choice.features == features]
        if any(choice.harmonization for choice in chosen):
            uses = [f"for {choice.purpose_in_words}, {choice.name}" for choice in chosen]
            lines.append(f"{features}: {'; '.join(uses)}.")
    if warning := sharing_warning(results.study):
        lines.append(warning)
    if lines:
        yield ""
        yield "Harmonizers:"
        yield from (f"  {line}" for line in lines)


def _findings(results: Results) -> Iterator[str]:
    by_title: dict[str, list[Finding]] = {}
    for finding in findings_in(results):
        by_title.setdefault(finding.title, []).append(finding)
    if by_title:
        yield ""
        yield "Findings (the report says what to do about each):"
    for title, findings in by_title.items():
        subjects = [finding.site or finding.features or "" for finding in findings]
        if all(subjects):
            yield f"  {title}: {listing(dict.fromkeys(subjects), 4)}."
        else:
            yield f"  {title}. {findings[0].statement}"


def _notes(results: Results) -> Iterator[str]:
    """Those about what was not computed come first."""
    notes = sorted(results.coded_notes, key=lambda note: note.code != NOT_COMPUTED)
    if not notes:
        return
    yield ""
    yield "Notes:" if len(notes) <= _MOST_NOTES else f"Notes ({_MOST_NOTES} of {len(notes)}):"
    for note in notes[:_MOST_NOTES]:
        yield f"  {textwrap.shorten(note.text, 230, placeholder=' …')}"
