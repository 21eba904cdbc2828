"""Everyone at a node, from one participants file or from one for each site."""

from collections.abc import Sequence
from contextlib import suppress

from fedaudit.config.site import UNDECIDED, Data
from fedaudit.config.study import SITE, Study
from fedaudit.config.templates import USUAL_VARIABLES
from fedaudit.errors import InputError, Problems, listing
from fedaudit.inputs.ids import positions
from fedaudit.inputs.participants import Participant, level_key, levels_in, read_participants
from fedaudit.inputs.tables import Table


def load_people(study: Study, data: Data, sites: Sequence[str]) -> list[Participant]:
    problems = Problems()
    people = gather_people(study, data, sites, problems)
    problems.raise_any()
    return people


def gather_people(study: Study, data: Data, sites: Sequence[str], problems: Problems) -> list[Participant]:
    """A file with problems gives its ids alone, so that the features can be checked too."""
    if unknown := [site for site in data.sites if site not in sites]:
        problems.add(f"[data.sites] names {listing(unknown)}, but on the roster this node hosts {listing(sites, 50)}.")
    files = [(data.of(site), [site], True) for site in sites if site in data.sites]
    if rest := [site for site in sites if site not in data.sites]:
        files += [(data, rest, False)] * (not unknown)
    elif "participants" in data.model_fields_set:
        problems.add("Every site has its own file under [data.sites]. Take participants out of [data].")
    people: list[Participant] = []
    for own, hosted, is_own_file in files:
        try:
            people += _read(study, _for_study(study, own, problems), hosted, is_own_file)
        except InputError as error:
            problems.add(str(error))
            with suppress(InputError):
                table = Table(own.participants, own.columns.get("participant_id"))
                # Any TR will do for trying their series.
                people += [Participant(participant, {SITE: None, "tr": 1}) for participant, _ in table]
    try:
        positions([person.id for person in people], " with ".join(str(own.participants) for own, *_ in files))
    except InputError as error:
        problems.add(str(error))
        return []
    return people


def _for_study(study: Study, data: Data, problems: Problems) -> Data:
    """The mapping without the usual variables that this study lacks, and without codes that name no level."""
    unused = USUAL_VARIABLES.keys() - study.variables.keys()
    columns = {name: header for name, header in data.columns.items() if name not in unused}
    codes = {name: own for name, own in data.codes.items() if name not in unused}
    for name, own in codes.items():
        if name in study.variables and (levels := study.levels(name)):
            known = set(map(level_key, levels))
            if wrong := [code for code, to in own.items() if to == UNDECIDED or _is_other(to, known)]:
                problems.add(
                    f"In the site file, say what the codes {listing(wrong, 20)} of {name} stand for: "
                    f"{listing(levels, 10)}, or n/a to leave those people out."
                )
                codes[name] = own | dict.fromkeys(wrong, "n/a")
    return data.model_copy(update={"columns": columns, "codes": codes})


def _is_other(text: str, known: set[str]) -> bool:
    return any(level_key(level) not in known for level in levels_in([text]))


def _read(study: Study, data: Data, sites: Sequence[str], is_own_file: bool) -> list[Participant]:
    if not is_own_file:
        return read_participants(data, study.variables, sites)
    # One code throughout a site's own file means that site. Several codes, or another site's name, are a mix-up.
    table = Table(data.participants, data.columns.get("participant_id"))
    if (place := table.column(data.columns.get(SITE, SITE))) is not None:
        found = levels_in(row.cells[place] for _, row in table)
        if len(found) == 1 and level_key(found[0]) not in map(level_key, study.sites):
            codes = {found[0]: sites[0]} | data.codes.get(SITE, {})
            data = data.model_copy(update={"codes": data.codes | {SITE: codes}})
    people = read_participants(data, study.variables, sites)
    return [Participant(p.id, {**p.values, "tr": p.values.get("tr") or data.tr}) for p in people]
