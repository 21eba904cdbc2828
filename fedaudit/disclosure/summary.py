"""What a ledger adds up to. The ``ledger`` command, the site's report and a private study's preview show this."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fedaudit.disclosure.ledger import Allowance, Amount, Disclosure, Entry
from fedaudit.protocol.registry import STATISTICS, Release
from fedaudit.protocol.wire import size_of


@dataclass(frozen=True)
class Released:
    """All that left of one statistic in one class."""

    statistic: str
    release: Release
    times: int
    numbers: int
    masked: int
    """How many of the times."""
    fewest: int
    """The smallest group of one site's participants behind it. 0 in ``dp`` mode, where that is a secret."""
    about: list[str]
    """Feature sets and covariates."""
    allowed: Amount | None
    """What the list of releases has of this statistic, in all classes together."""

    @property
    def description(self) -> str:
        return described(self.statistic)


@dataclass(frozen=True)
class Summary:
    released: list[Released]
    repeats: int
    """Answers that were sent again. They are not among those released."""
    declined: list[str]
    """The objection to each question that was declined."""
    allowance: Allowance | None

    @property
    def total(self) -> Amount:
        return _added(Amount(times=row.times, numbers=row.numbers) for row in self.released)

    def beyond_the_list(self) -> list[str]:
        """The statistics of which more left than the list has."""
        beyond = []
        for statistic in dict.fromkeys(row.statistic for row in self.released):
            rows = [row for row in self.released if row.statistic == statistic]
            allowed = rows[0].allowed or Amount()
            if sum(row.times for row in rows) > allowed.times or sum(row.numbers for row in rows) > allowed.numbers:
                beyond.append(statistic)
        return beyond

    def comparison(self) -> str:
        """With the list of releases, in a sentence."""
        if self.allowance is None:
            return "This run was not held to a list of releases."
        version = f"version {self.allowance.version} of the list of releases"
        if beyond := self.beyond_the_list():
            return f"More left than {version} has, of {', '.join(beyond)}."
        most, total = _added(self.allowance.statistics.values()), self.total
        return (
            f"All of it is within {version}: {total.times:,} of at most {most.times:,} answers, "
            f"with {total.numbers:,} of at most {most.numbers:,} numbers."
        )


def summarize(entries: Sequence[Entry]) -> Summary:
    """Of the entries of one run."""
    allowance = next((entry.allowance for entry in reversed(entries) if entry.allowance), None)
    disclosures = [disclosure for entry in entries for disclosure in entry.disclosures]
    sent = [disclosure for disclosure in disclosures if not disclosure.declined]
    groups: dict[tuple[Release, str], list[Disclosure]] = defaultdict(list)
    seen = set()
    for disclosure in sent:
        answer = (disclosure.query, *disclosure.people)
        if disclosure.query is None or answer not in seen:
            groups[disclosure.release, disclosure.statistic].append(disclosure)
        seen.add(answer)
    released = [_released(groups[key], allowance) for key in sorted(groups)]
    return Summary(
        released=released,
        repeats=len(sent) - sum(row.times for row in released),
        declined=[disclosure.declined for disclosure in disclosures if disclosure.declined],
        allowance=allowance,
    )


def described(statistic: str) -> str:
    return " ".join(STATISTICS[statistic].description.split()) if statistic in STATISTICS else "(not in this release)"


def subjects(disclosures: Iterable[Disclosure]) -> list[str]:
    names = []
    for disclosure in disclosures:
        names += [view.split(" > ")[0] for view in disclosure.views]
        names += disclosure.covariates
    return list(dict.fromkeys(names))


def _released(group: Sequence[Disclosure], allowance: Allowance | None) -> Released:
    statistic = group[0].statistic
    return Released(
        statistic=statistic,
        release=group[0].release,
        times=len(group),
        numbers=sum(size_of(disclosure.shapes) for disclosure in group),
        masked=sum(disclosure.masked_with > 0 for disclosure in group),
        fewest=min((n for disclosure in group for n in disclosure.people.values() if n), default=0),
        about=subjects(group),
        allowed=allowance.statistics.get(statistic) if allowance else None,
    )


def _added(amounts: Iterable[Amount]) -> Amount:
    total = Amount()
    for amount in amounts:
        total.times += amount.times
        total.numbers += amount.numbers
    return total
