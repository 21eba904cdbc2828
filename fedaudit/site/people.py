"""Everyone at a node, from one participants file or from one for each site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedaudit.config.site import UNDECIDED, Data
from fedaudit.config.study import SITE, Study
from fedaudit.config.templates import USUAL_VARIABLES
from fedaudit.errors import InputError, Problems, listing
from fedaudit.inputs.ids import positions
from fedaudit.inputs.participants import Participant, level_key, levels_in, read_participants
from fedaudit.inputs.tables import Table


@dataclass(frozen=True)
class _ParticipantsFile:
    data: Data
    """The settings that apply to it."""
    sites: Sequence[str]
    """The sites whose people it lists."""
    is_one_sites: bool
    """The site file names it under ``[data.sites]``, for one site alone."""


def load_people(study: Study, data: Data, sites: Sequence[str]) -> list[Participant]:
    """Read the people of a node that hosts ``sites``, or raise an ``InputError`` that lists every problem."""
    problems = Problems()
    people = gather_people(study, data, sites, problems)
    problems.raise_any()
    return people


def gather_people(study: Study, data: Data, sites: Sequence[str], problems: Problems) -> list[Participant]:
    """Read the people of a node that hosts ``sites``, and add what is wrong to ``problems``.

    A file with problems still gives its ids, so that the features can be checked in the same pass.
    """
    files = _participants_files(data, sites, problems)
    people: list[Participant] = []
    for file in files:
        settings = _fitted_to_study(study, file.data, problems)
        try:
            if file.is_one_sites:
                people += _read_one_site(study, settings, file.sites[0])
            else:
                people += read_participants(settings, study.variables, file.sites)
        except InputError as error:
            problems.add(str(error))
            people += _ids_alone(settings)

    all_files = " with ".join(str(file.data.participants) for file in files)
    try:
        positions([person.id for person in people], all_files)
    except InputError as error:
        problems.add(str(error))
        return []
    return people


def _participants_files(data: Data, sites: Sequence[str], problems: Problems) -> list[_ParticipantsFile]:
    """The file of each site that has one to itself, and the common file for all the others."""
    files = [_ParticipantsFile(data.of(site), [site], is_one_sites=True) for site in sites if site in data.sites]
    unknown = [site for site in data.sites if site not in sites]
    if unknown:
        problems.add(f"[data.sites] names {listing(unknown)}, but on the roster this node hosts {listing(sites, 50)}.")

    others = [site for site in sites if site not in data.sites]
    # A misspelt site would be looked for in the common file, and that would add a misleading problem.
    if others and not unknown:
        files.append(_ParticipantsFile(data, others, is_one_sites=False))
    if not others and "participants" in data.model_fields_set:
        problems.add("Every site has its own file under [data.sites]. Take participants out of [data].")
    return files


def _fitted_to_study(study: Study, data: Data, problems: Problems) -> Data:
    """The settings without the usual variables that this study lacks, and without codes that name no level."""
    unused = USUAL_VARIABLES.keys() - study.variables.keys()
    columns = {name: header for name, header in data.columns.items() if name not in unused}
    codes = {name: meanings for name, meanings in data.codes.items() if name not in unused}
    for name, meanings in codes.items():
        if name not in study.variables or not study.levels(name):
            continue
        levels = study.levels(name)
        if unclear := _unclear_codes(meanings, levels):
            problems.add(
                f"In the site file, say what the codes {listing(unclear, 20)} of {name} stand for: "
                f"{listing(levels, 10)}, or n/a to leave those people out."
            )
            codes[name] = meanings | dict.fromkeys(unclear, "n/a")
    return data.model_copy(update={"columns": columns, "codes": codes})


def _unclear_codes(meanings: Mapping[str, str], levels: Sequence[str]) -> list[str]:
    """The codes whose meaning is undecided, or is neither one of ``levels`` nor a missing value."""
    known = set(map(level_key, levels))
    unclear = []
    for code, meaning in meanings.items():
        is_missing = not levels_in([meaning])
        if meaning == UNDECIDED or not (is_missing or level_key(meaning) in known):
            unclear.append(code)
    return unclear


def _read_one_site(study: Study, data: Data, site: str) -> list[Participant]:
    """Read a file in which everyone is of ``site``.

    One code throughout its site column, such as 3, means that site. Several codes, or another site's name, are a
    mix-up, and are refused as unknown levels.
    """
    table = Table(data.participants, data.columns.get("participant_id"))
    site_column = table.column(data.columns.get(SITE, SITE))
    if site_column is not None:
        found = levels_in(row.cells[site_column] for _, row in table)
        if len(found) == 1 and level_key(found[0]) not in map(level_key, study.sites):
            site_codes = {found[0]: site} | data.codes.get(SITE, {})
            data = data.model_copy(update={"codes": data.codes | {SITE: site_codes}})

    people = []
    for person in read_participants(data, study.variables, [site]):
        tr = person.values.get("tr") or data.tr
        people.append(Participant(person.id, {**person.values, "tr": tr}))
    return people


def _ids_alone(data: Data) -> list[Participant]:
    """The people of a file that cannot be used, if even its ids can be read. Any TR will do for trying their series."""
    try:
        table = Table(data.participants, data.columns.get("participant_id"))
        return [Participant(participant, {SITE: None, "tr": 1}) for participant, _ in table]
    except InputError:
        return []
