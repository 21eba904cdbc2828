"""Everyone at a node, from one participants file or from one for each site."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fedaudit.config.site import UNDECIDED, Data
from fedaudit.config.study import SITE, Study
from fedaudit.config.templates import USUAL_VARIABLES
from fedaudit.errors import InputError, Problems, listing
from fedaudit.inputs.joining import shared_ids
from fedaudit.inputs.levels import level_key, levels_in
from fedaudit.inputs.participants import Participant, ParticipantsFile, People
from fedaudit.inputs.repeats import first_repeat


def load_people(study: Study, data: Data, sites: Sequence[str]) -> list[Participant]:
    """Read the people of a node that hosts ``sites``, for work that knows them by their ids alone.

    Raises an ``InputError`` that lists every problem.
    """
    problems = Problems()
    people = gather_people(study, data, sites, problems).everyone
    problems.raise_any()
    require_own_ids(people, "or give each site a node of its own")
    return people


def require_own_ids(people: Sequence[Participant], other_way: str) -> None:
    """Refuse sites that use the same ids, where scans or exported rows could not be told apart."""
    if shared := shared_ids(people):
        raise InputError(
            f"Several sites have the ids {listing(shared, 3)}. Scans, models and exports know a person by the id "
            f"alone. Make the ids differ between sites, {other_way}."
        )


def gather_people(study: Study, data: Data, sites: Sequence[str], problems: Problems) -> People:
    """Read the people of a node that hosts ``sites``, and add what is wrong to ``problems``.

    A file with problems still gives its ids, so that the features can be checked in the same pass.
    """
    return read_people(study, _participants_files(data, sites, problems), sites, problems)


def read_people(study: Study, files: Sequence[ParticipantsFile], sites: Sequence[str], problems: Problems) -> People:
    """Read the ``files`` that list the people of ``sites``, and add what is wrong to ``problems``."""
    with_own_file = {file.site for file in files}
    others = [site for site in sites if site not in with_own_file]
    people = People()
    is_broken = False
    for given in files:
        file = _fitted_to_study(study, given, problems)
        try:
            if file.site:
                people += _read_one_site(study, file, file.site)
            else:
                people += file.read(study.variables, others or sites)
        except InputError as error:
            problems.add(str(error))
            is_broken = True
            people += _ids_alone(file)

    if is_broken and shared_ids(people.everyone):
        return People()  # without their sites, they would only add misleading problems of the features
    placed = [person for person in people.everyone if person.values[SITE] is not None]
    if repeat := first_repeat([person.id for person in placed], [person.values[SITE] for person in placed]):
        person = placed[repeat[1]]
        paths = listing(file.table.path for file in files)
        problems.add(f"Two of the files {paths} list {person.id} at {person.values[SITE]}. Keep one row.")
        return People()
    if shared := shared_ids(placed):
        sentence = f"{len(shared)} ids occur at more than one site, and are taken for different people."
        people += People(account=(sentence,))
    return people


def _participants_files(data: Data, sites: Sequence[str], problems: Problems) -> list[ParticipantsFile]:
    """The file of each site that has one to itself, and the common file for all the others."""
    files = [ParticipantsFile(data.of(site), site) for site in sites if site in data.sites]
    unknown = [site for site in data.sites if site not in sites]
    if unknown:
        problems.add(f"[data.sites] names {listing(unknown)}, but on the roster this node hosts {listing(sites, 50)}.")

    others = [site for site in sites if site not in data.sites]
    # A misspelt site would be looked for in the common file, and that would add a misleading problem.
    if others and not unknown:
        files.append(ParticipantsFile(data))
    if not others and "participants" in data.model_fields_set:
        problems.add("Every site has its own file under [data.sites]. Take participants out of [data].")
    return files


def _fitted_to_study(study: Study, file: ParticipantsFile, problems: Problems) -> ParticipantsFile:
    """The file without settings for the usual variables that this study lacks, and without codes that name no level."""
    data = file.data
    unused = USUAL_VARIABLES.keys() - study.variables.keys()
    columns = {name: header for name, header in data.columns.items() if name not in unused}
    codes = {name: meanings for name, meanings in data.codes.items() if name not in unused}
    for name, meanings in codes.items():
        if name not in study.variables or not study.levels(name):
            continue
        levels = study.levels(name)
        if unclear := _unclear_codes(meanings, levels):
            problems.add(
                f"{file.where.opening}, say what the codes {listing(unclear, 20)} of {name} stand for: "
                f"{listing(levels, 10)}, or n/a to leave those people out."
            )
            codes[name] = meanings | dict.fromkeys(unclear, "n/a")
    if columns == data.columns and codes == data.codes:
        return file
    return replace(file, data=data.model_copy(update={"columns": columns, "codes": codes}))


def _unclear_codes(meanings: Mapping[str, str], levels: Sequence[str]) -> list[str]:
    """The codes whose meaning is undecided, or is neither one of ``levels`` nor a missing value."""
    known = set(map(level_key, levels))
    unclear = []
    for code, meaning in meanings.items():
        is_missing = not levels_in([meaning])
        if meaning == UNDECIDED or not (is_missing or level_key(meaning) in known):
            unclear.append(code)
    return unclear


def _read_one_site(study: Study, file: ParticipantsFile, site: str) -> People:
    """Read a file in which everyone is of ``site``.

    One code throughout its site column, such as 3, means that site. Several codes, or another site's name, are a
    mix-up, and are refused as unknown levels.
    """
    data = file.data
    found = levels_in(file.as_written(SITE))
    if len(found) == 1 and level_key(found[0]) not in map(level_key, study.sites):
        site_codes = {found[0]: site} | data.codes.get(SITE, {})
        file = replace(file, data=data.model_copy(update={"codes": data.codes | {SITE: site_codes}}))

    people = file.read(study.variables, [site])
    with_tr = []
    for person in people.everyone:
        tr = person.values.get("tr") or data.tr
        with_tr.append(Participant(person.id, {**person.values, "tr": tr}))
    return replace(people, everyone=with_tr)


def _ids_alone(file: ParticipantsFile) -> People:
    """The people of a file that cannot be used, if even its ids can be read. Any TR will do for trying their series."""
    try:
        ids = [participant for participant, _ in replace(file).rows]
    except InputError:
        return People()
    return People([Participant(participant, {SITE: None, "tr": 1}) for participant in ids])
