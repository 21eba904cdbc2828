"""The closing words in the terminal."""

import textwrap

from fedaudit.errors import listing
from fedaudit.results.labels import privacy_label
from fedaudit.results.notes import NOT_COMPUTED
from fedaudit.results.schema import Results
from fedaudit.results.words import printable
from fedaudit.verdicts.findings import concerns
from fedaudit.verdicts.verdict import verdicts

_MOST_NOTES = 4


def summary(results: Results) -> str:
    absent = [site.site for site in results.sites if site.sat_out]
    lines = [
        f"{'SYNTHETIC DATA. ' * results.study.synthetic}{'About ' * bool(results.study.dp)}{results.n_participants} "
        f"participants at {len(results.sites) - len(absent)} sites, {results.rounds} rounds.",
        *[f"Sat out: {listing(absent)}."] * bool(absent),
        *filter(None, [privacy_label(results.study)]),
    ]
    for verdict in verdicts(results):
        own = filter(None, [verdict.control, *verdict.alarms, *verdict.details])
        lines += ["", f"{verdict.features}: {verdict.headline}", *(f"  {sentence}" for sentence in own)]
    if found := concerns(results):
        lines += ["", "Findings (the report says what to do about each):"]
        for title in dict.fromkeys(concern.title for concern in found):
            alike = [concern for concern in found if concern.title == title]
            names = dict.fromkeys(filter(None, (concern.site or concern.features for concern in alike)))
            is_all = all(concern.site or concern.features for concern in alike)
            lines.append(f"  {title}: {listing(names, 4)}." if is_all else f"  {title}. {alike[0].statement}")
    if notes := sorted(results.coded_notes, key=lambda note: note.code != NOT_COMPUTED):
        lines += ["", "Notes:" if len(notes) <= _MOST_NOTES else f"Notes ({_MOST_NOTES} of {len(notes)}):"]
        lines += [f"  {textwrap.shorten(note.text, 230, placeholder=' …')}" for note in notes[:_MOST_NOTES]]
    return "\n".join(map(printable, lines)).replace("\N{NO-BREAK SPACE}", " ")
