"""Groups: rows that are not independent, because they are one person's sessions or one family.

A site audits one row of each group. Every test, interval and rule of release that counts rows then counts groups,
and none of them has to know of groups. An average would use all rows, but it varies less at a site with more sessions,
and that would be found as a site effect.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, pairwise

from fedaudit.config.study import SITE, Study
from fedaudit.errors import InputError, listing
from fedaudit.inputs.account import GROUPS, Caution
from fedaudit.inputs.batches import whole_site
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.participants import Participant, People
from fedaudit.inputs.sessions import person_of, telling_names

_YEARS_APART = 2
"""Two rows whose ages differ by more are probably not of one travelling subject."""


def grouped(study: Study, people: People) -> People:
    """The people with the name of their group, and each group at one site. The account says what that costs.

    Raises
    ------
    InputError
        If one person's rows are in two groups.
    """
    placed = [person for person in people.everyone if person.values[SITE] is not None]
    if not placed:
        return people
    sentences = list(_on_empty_cells(study, placed))
    everyone = _named(study, people.everyone)

    is_local = _is_numbered_by_each_site(study, everyone)
    if is_local and study.dp:
        raise InputError(
            f"Several sites seem to number {study.groups} alike, and a private study may not guess that from the "
            "data. Make the values differ between sites, as by putting the site's name in front."
        )
    if is_local:
        sentences.append(
            f"Most values of {study.groups} recur at another site, with another sex or age. Each site is taken to "
            "number its own."
        )
    kept = _at_one_site_each(study, everyone, is_local)
    if n_elsewhere := len(everyone) - len(kept):
        sentences.append(
            f"Some groups have rows at several sites. Each is kept at one, drawn by the seed, and {n_elsewhere} rows "
            "at the others are neither audited nor harmonized. If each site numbers its own groups, put the site's "
            "name in front of the values."
        )
    members = _members(kept)
    sentences += _on_divided_groups(study, members)
    cost = Caution(GROUPS, " ".join([_cost(study, members), *sentences]))
    return replace(people, everyone=kept, cautions=(*people.cautions, cost))


def one_of_each_group(study: Study, people: Sequence[Participant]) -> list[Participant]:
    """The row of each group that is audited, in the order given. Without groups, that is everyone.

    It is drawn from the seed and the ids, among the rows with the fewest values to impute. No feature, no label and no
    other group has a say.
    """
    if not study.groups:
        return list(people)

    drawn = {id(_drawn_row(study, rows)) for rows in _members(people)}
    return [person for person in people if id(person) in drawn]


def _drawn_row(study: Study, rows: Sequence[Participant]) -> Participant:
    ranks = []
    for row, name in zip(rows, telling_names([row.id for row in rows]), strict=True):
        gaps = sum(row.values.get(variable) is None for variable in study.imputed)
        ranks.append((gaps, _lot(study, "row", canonical(name))))
    return rows[ranks.index(min(ranks))]


def _lot(study: Study, *names: str) -> bytes:
    return hashlib.sha256(repr((study.seed, *names)).encode()).digest()


def _members(people: Sequence[Participant]) -> list[list[Participant]]:
    """The rows of each group at each site."""
    members = defaultdict(list)
    for person in people:
        if person.values[SITE] is not None:
            members[person.values[SITE], person.unit].append(person)
    return list(members.values())


def _site_of(study: Study, person: Participant) -> str:
    site = str(person.values[SITE])
    return whole_site(site) if study.batch else site


def _named(study: Study, people: Sequence[Participant]) -> list[Participant]:
    """Give all rows of a person the same group, in one spelling. Someone without any is a group alone."""
    spellings: dict[str, str] = {}
    for name in sorted(canonical(person.group) for person in people if person.group):
        spellings.setdefault(name.casefold(), name)

    def who(person: Participant) -> tuple[str, str]:
        return _site_of(study, person), canonical(person_of(person.id))

    group_of: dict[tuple[str, str], str] = {}
    for person in people:
        if person.group and person.values[SITE] is not None:
            name = spellings[canonical(person.group).casefold()]
            first = group_of.setdefault(who(person), name)
            if first != name:
                raise InputError(
                    f"Participant {person_of(person.id)} has rows with the {study.groups} {first} and {name}. "
                    "All of one person's rows must be in one group."
                )
    named = []
    for person in people:
        site, name = who(person)
        named.append(replace(person, group=group_of.get((site, name), f"{name} alone at {site}")))
    return named


def _is_numbered_by_each_site(study: Study, people: Sequence[Participant]) -> bool:
    """Whether values recur between sites because each counts from 1, and not because people travelled.

    That is so if most values of some site recur, and over a third of the recurring ones come with another sex or age.
    """
    first_rows: dict[str, dict[str, Participant]] = defaultdict(dict)
    for person in sorted(people, key=lambda person: canonical(person.id)):
        if person.values[SITE] is not None:
            first_rows[person.unit].setdefault(_site_of(study, person), person)
    n_groups: Counter[str] = Counter()
    n_recurring: Counter[str] = Counter()
    differ = []
    for by_site in first_rows.values():
        n_groups.update(by_site.keys())
        if len(by_site) > 1:
            n_recurring.update(by_site.keys())
            differ += [_seem_two_people(by_site[one], by_site[other]) for one, other in pairwise(sorted(by_site))]
    mostly_recur = any(2 * n_recurring[site] > n_groups[site] for site in n_recurring)
    return mostly_recur and 3 * sum(differ) > len(differ)


def _seem_two_people(one: Participant, other: Participant) -> bool:
    sexes = {one.values.get("sex"), other.values.get("sex")} - {None}
    ages = [age for age in (one.values.get("age"), other.values.get("age")) if isinstance(age, float)]
    return len(sexes) > 1 or any(abs(first - second) > _YEARS_APART for first, second in combinations(ages, 2))


def _at_one_site_each(study: Study, people: Sequence[Participant], is_local: bool) -> list[Participant]:
    """Without the rows that a group has at other sites or batches than the one that is drawn for it."""

    def group(person: Participant) -> tuple[str, str]:
        return _site_of(study, person) if is_local else "", person.unit

    sites_of = defaultdict(set)
    for person in people:
        if person.values[SITE] is not None:
            sites_of[group(person)].add(str(person.values[SITE]))
    home = {}
    for key, sites in sites_of.items():
        _, home[key] = min((_lot(study, "site", key[1], site), site) for site in sites)
    return [person for person in people if person.values[SITE] in (None, home.get(group(person)))]


def _cost(study: Study, members: Sequence[Sequence[Participant]]) -> str:
    sizes = [len(rows) for rows in members]
    return (
        f"By {study.groups}, {sum(sizes)} rows form {len(sizes)} groups, the largest of {max(sizes)}. One row of each "
        f"is audited. The other {sum(sizes) - len(sizes)} enter no statistic, and are only harmonized."
    )


def _on_empty_cells(study: Study, people: Sequence[Participant]) -> Iterator[str]:
    if n_empty := sum(not person.group for person in people):
        yield f"{n_empty} rows have no {study.groups}, and are grouped by their participant's id alone."


def _on_divided_groups(study: Study, members: Sequence[Sequence[Participant]]) -> Iterator[str]:
    is_split_used = not (study.folds or study.dp)
    columns = ["split"] if is_split_used else []
    if study.target:
        columns.append(study.target)
    counts = []
    for name in columns:
        n_divided = sum(len({person.values.get(name) for person in rows} - {None}) > 1 for rows in members)
        if n_divided:
            counts.append(f"{name} differs within {n_divided} groups")
    if counts:
        yield f"The {listing(counts, between=', and the ')}. Each counts with that of its audited row."
