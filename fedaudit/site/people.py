"""Everyone at a node, from one participants file or from one for each site."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fedaudit.config.policy import HolderPolicy
from fedaudit.config.site import UNDECIDED, Data, Site
from fedaudit.config.study import SITE, Study
from fedaudit.config.templates import USUAL_VARIABLES
from fedaudit.errors import InputError, Problems, listing
from fedaudit.inputs.account import MISSING_VALUES, Caution
from fedaudit.inputs.batches import in_batches, sites_in_files, whole_site
from fedaudit.inputs.cohort import without_site
from fedaudit.inputs.groups import grouped
from fedaudit.inputs.headers import ID
from fedaudit.inputs.joining import shared_ids
from fedaudit.inputs.levels import level_key, levels_in
from fedaudit.inputs.missing import costs_of_missing
from fedaudit.inputs.participants import Participant, ParticipantsFile, People
from fedaudit.inputs.repeats import first_repeat
from fedaudit.inputs.undeclared import may_group, signs_in_column, signs_in_ids
from fedaudit.protocol.keys import derived_key, load_key


def load_people(study: Study, data: Data, sites: Sequence[str]) -> list[Participant]:
    """Read the people of a node that hosts ``sites``, for work that knows them by their ids alone.

    Raises an ``InputError`` that lists every problem.
    """
    problems = Problems()
    people = gather_people(study, data, sites, problems).everyone
    problems.raise_any()
    require_own_ids(people, "or give each site a node of its own")
    return people


def secret_for_imputing(site: Site, study: Study) -> bytes:
    """What keeps others from repeating a node's draws. The holder of all rows has none, so that runs repeat."""
    if not study.imputed or isinstance(site.policy, HolderPolicy):
        return b""
    return derived_key(load_key(site.key), b"fedaudit imputation")


def as_in_a_file(study: Study, person: Participant) -> dict[str, str | float | None]:
    """The cells of a row that `read_people` reads back as this person, by their headers."""
    cells = {ID: person.id, **person.values}
    if study.groups and study.groups != ID:
        cells[study.groups] = person.group
    if study.batch:
        cells[SITE] = whole_site(str(person.values[SITE]))
        cells[study.batch] = person.batch
    return cells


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
    files = _participants_files(data, sites_in_files(study, sites), problems)
    return read_people(study, files, sites, problems)


def read_people(study: Study, files: Sequence[ParticipantsFile], sites: Sequence[str], problems: Problems) -> People:
    """Read the ``files`` that list the people of ``sites``, and add what is wrong to ``problems``."""
    with_own_file = {file.site for file in files}
    whole_sites = sites_in_files(study, sites)
    others = [site for site in whole_sites if site not in with_own_file]
    people = People()
    grouping_columns: dict[str, dict[tuple[object, str], str]] = defaultdict(dict)
    is_broken = False
    for given in files:
        file = _fitted_to_study(study, given, problems)
        try:
            read = _read_one_site(study, file, file.site) if file.site else _read(study, file, others or whole_sites)
            people += read
            for header, cells in file.columns_named(may_group).items():
                grouping_columns[header] |= zip(map(_row_key, read.everyone), cells, strict=True)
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
    if not is_broken:
        try:
            people = _in_the_design(study, people, sites)
        except InputError as error:
            problems.add(str(error))
            return People()
        people += People(cautions=tuple(_cautions(study, people.everyone, grouping_columns)))
    if shared := shared_ids([person for person in people.everyone if person.values[SITE] is not None]):
        sentence = f"{len(shared)} ids occur at more than one site, and are taken for different people."
        people += People(account=(sentence,))
    return people


def _read(study: Study, file: ParticipantsFile, sites: Sequence[str]) -> People:
    return file.read(study.variables, sites, optional=study.scan_measures, groups=study.groups, batch=study.batch)


def _row_key(person: Participant) -> tuple[object, str]:
    """It is the same before and after people are put in their batches."""
    return whole_site(str(person.values[SITE])), person.id


def _in_the_design(study: Study, people: People, sites: Sequence[str]) -> People:
    """The people in their batches and groups, if the study has any."""
    if study.batch:
        placed = in_batches(study.batch, people.everyone, sites)
        n_lost = len(without_site(placed)) - len(without_site(people.everyone))
        people = replace(people, everyone=placed)
        if n_lost:
            text = f"{n_lost} of {len(placed)} lack {study.batch} at a site that has several, and are left out."
            people += People(cautions=(Caution(MISSING_VALUES, text),))
    return grouped(study, people) if study.groups else people


def _cautions(
    study: Study, people: Sequence[Participant], grouping_columns: Mapping[str, Mapping[tuple[object, str], str]]
) -> Iterator[Caution]:
    """What missing values cost, and the signs of undeclared groups that the participants files hold."""
    yield from costs_of_missing(study, people)
    yield from signs_in_ids(people)
    for header, cell_of in grouping_columns.items():
        yield from signs_in_column(header, [cell_of.get(_row_key(person), "") for person in people], people)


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
    if len(found) == 1 and level_key(found[0]) not in map(level_key, sites_in_files(study, study.sites)):
        site_codes = {found[0]: site} | data.codes.get(SITE, {})
        file = replace(file, data=data.model_copy(update={"codes": data.codes | {SITE: site_codes}}))

    return with_tr(_read(study, file, [site]), data.tr)


def with_tr(people: People, stated: float | None) -> People:
    """Everyone with an entry ``tr``: their own, or else the ``stated`` one."""
    everyone = []
    for person in people.everyone:
        tr = person.values.get("tr") or stated
        everyone.append(replace(person, values={**person.values, "tr": tr}))
    return replace(people, everyone=everyone)


def _ids_alone(file: ParticipantsFile) -> People:
    """The people of a file that cannot be used, if even its ids can be read. Any TR will do for trying their series."""
    try:
        ids = [participant for participant, _ in replace(file).rows]
    except InputError:
        return People()
    return People([Participant(participant, {SITE: None, "tr": 1}) for participant in ids])
