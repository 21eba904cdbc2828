"""What a ledger adds up to.

This is the only place that counts. ``fedaudit ledger``, the last lines of ``fedaudit node``, the site's report and
the preview of a private study all show a ``Summary``, so they agree.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fedaudit.disclosure.ledger import NOTE, Allowance, Amount, Disclosure, Entry
from fedaudit.protocol.registry import STATISTICS, Release
from fedaudit.protocol.wire import size_of


@dataclass(frozen=True)
class Released:
    """All that left of one statistic in one class of release."""

    statistic: str
    release: Release
    times: int
    numbers: int
    masked: int
    """How many of the times it was masked."""
    fewest: int
    """The fewest people of one site behind an answer. 0 in ``dp`` mode, where that is a secret.

    A node's share of a sum over 13 people at one of its sites and 15 at another counts as 13, and not as 28.
    """
    about: list[str]
    """The feature sets and covariates that it was asked about."""
    allowed: Amount | None
    """What the list of releases has of this statistic, in all classes together."""

    @property
    def description(self) -> str:
        return described(self.statistic)


@dataclass(frozen=True)
class Summary:
    """What left a node in one run."""

    messages: int
    bytes: int
    released: list[Released]
    repeats: int
    """Answers that were sent again. They are not counted among those released."""
    declined: list[str]
    """The objection to each question that was declined."""
    allowance: Allowance | None
    """The most that the run's list of releases allows. A private run has no list."""

    @property
    def total(self) -> Amount:
        return _total(self.released)

    def beyond_the_list(self) -> list[str]:
        """The statistics of which more left than the list has."""
        by_statistic: dict[str, list[Released]] = defaultdict(list)
        for row in self.released:
            by_statistic[row.statistic].append(row)
        beyond = []
        for statistic, rows in by_statistic.items():
            left = _total(rows)
            allowed = rows[0].allowed or Amount()
            if left.times > allowed.times or left.numbers > allowed.numbers:
                beyond.append(statistic)
        return beyond

    def traffic(self) -> str:
        """How much was sent, in a sentence."""
        return f"{self.messages} messages left, with {self.bytes:,} bytes."

    def comparison(self) -> str:
        """How the answers compare with what may leave, in a sentence."""
        total = self.total
        if not self.released:
            return "No statistic left."
        if all(row.release is Release.PRIVATE for row in self.released):
            return f"Noise was added to every statistic: {total.times:,} answers, with {total.numbers:,} numbers."
        if self.allowance is None:
            return "This run was not held to a list of releases."
        version = f"version {self.allowance.version} of the list of releases"
        beyond = self.beyond_the_list()
        if beyond:
            return f"More left than {version} has, of {', '.join(beyond)}."
        most = _total(self.allowance.statistics.values())
        return (
            f"All of it is within {version}: {total.times:,} of at most {most.times:,} answers, "
            f"with {total.numbers:,} of at most {most.numbers:,} numbers."
        )


def by_run(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """The entries of each run, by its name, also if notes or other runs came between. Notes belong to no run."""
    runs: dict[str, list[Entry]] = {}
    for entry in entries:
        if entry.run:
            runs.setdefault(entry.run, []).append(entry)
    return runs


def last_run(entries: Sequence[Entry]) -> list[Entry]:
    """The entries of the run that the node served last. The list is empty if it has served none."""
    for entry in reversed(entries):
        if entry.run:
            return by_run(entries)[entry.run]
    return []


def summarize(entries: Sequence[Entry]) -> Summary:
    """Add up the entries of one run."""
    messages = [entry for entry in entries if entry.message != NOTE]
    allowance = None
    answered = []
    declined = []
    for entry in messages:
        allowance = entry.allowance or allowance
        for disclosure in entry.disclosures:
            if disclosure.declined:
                declined.append(disclosure.declined)
            else:
                answered.append(disclosure)
    distinct = _without_repeats(answered)
    groups: dict[tuple[Release, str], list[Disclosure]] = defaultdict(list)
    for disclosure in distinct:
        groups[disclosure.release, disclosure.statistic].append(disclosure)
    return Summary(
        messages=len(messages),
        bytes=sum(entry.bytes for entry in messages),
        released=[_add_up(groups[key], allowance) for key in sorted(groups)],
        repeats=len(answered) - len(distinct),
        declined=declined,
        allowance=allowance,
    )


def described(statistic: str) -> str:
    """The registry's description of a statistic, on one line."""
    if statistic not in STATISTICS:
        return "(not in this release)"
    return " ".join(STATISTICS[statistic].description.split())


def subjects(disclosures: Iterable[Disclosure]) -> list[str]:
    """The feature sets and covariates that these answers are about, each once."""
    names = []
    for disclosure in disclosures:
        # A view is recorded as its feature set and then its steps, as in "alff > Scale > Linear".
        names += [view.split(" > ")[0] for view in disclosure.views]
        names += disclosure.covariates
    return list(dict.fromkeys(names))


def _without_repeats(disclosures: Sequence[Disclosure]) -> list[Disclosure]:
    """Leave out answers to a query that the same sites have answered before. One without a hash always counts."""
    distinct = []
    seen = set()
    for disclosure in disclosures:
        query_and_sites = (disclosure.query, *disclosure.people)
        if disclosure.query is None or query_and_sites not in seen:
            distinct.append(disclosure)
        seen.add(query_and_sites)
    return distinct


def _add_up(group: Sequence[Disclosure], allowance: Allowance | None) -> Released:
    statistic = group[0].statistic
    head_counts = []
    for disclosure in group:
        head_counts += [n for n in disclosure.people.values() if n]
    return Released(
        statistic=statistic,
        release=group[0].release,
        times=len(group),
        numbers=sum(size_of(disclosure.shapes) for disclosure in group),
        masked=sum(disclosure.masked_with > 0 for disclosure in group),
        fewest=min(head_counts, default=0),
        about=subjects(group),
        allowed=allowance.statistics.get(statistic) if allowance else None,
    )


def _total(amounts: Iterable[Amount | Released]) -> Amount:
    total = Amount()
    for amount in amounts:
        total.times += amount.times
        total.numbers += amount.numbers
    return total
