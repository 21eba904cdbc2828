"""The headers under which public data sets and tools give a participant's id, site, age, sex and diagnosis."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from fedaudit.config.study import SITE
from fedaudit.errors import InputError, listing
from fedaudit.inputs.advice import SITE_FILE, MappingPlace
from fedaudit.inputs.tables import folded

ID = "participant_id"
USUAL_HEADERS = {
    SITE: ("site_id", "site_name", "centre", "center"),
    "age": ("age_at_scan", "age_years", "age_in_years", "age_yrs", "age_at_scan_years", "scan_age"),
    "sex": ("gender", "sex_at_birth", "biological_sex", "PTGENDER", "M/F"),
    "diagnosis": ("dx", "dx_group", "diag", "diagnostic_group", "diagnosis_group", "research_group", "group"),
}
_MAY_NAME_A_FEATURE = ("centre", "center", "dx", "diag", "M/F")


def find_column(
    header: Sequence[str], name: str, chosen: Mapping[str, str], source: object, where: MappingPlace = SITE_FILE
) -> int | None:
    """The place of the column for the variable ``name``, or None if the table has none.

    The header that the user has chosen comes first, then the variable's own name, and then its usual headers.

    Parameters
    ----------
    header
        The table's column names.
    name
        The site, or a variable.
    chosen
        The user's ``[data.columns]``. An empty header there says that no column holds the variable.
    source
        What messages call the table.
    where
        Where the user can choose a header.

    Raises
    ------
    InputError
        If two columns could be meant.
    """
    if chosen.get(name) == "":
        return None
    wanted = chosen.get(name, name)
    places = _places(header, [wanted])
    if len(places) > 1:
        raise InputError(f"{source} has {len(places)} columns named {wanted}. Keep one.")
    if not places and name not in chosen:
        # A column that the user has chosen for something else is taken.
        taken = _places(header, chosen.values())
        places = [place for place in _places(header, USUAL_HEADERS.get(name, ())) if place not in taken]
    if len(places) > 1:
        candidates = [header[place] for place in places]
        raise InputError(
            f"In {source}, {name} could be any of the columns {listing(candidates)}. "
            f'Name the right one, or "" for none, {where.showing(["columns"], {name: candidates[0]})}'
        )
    return places[0] if places else None


def never_features() -> list[str]:
    """The usual headers that no feature has. A motion parameter may be called ``dx``, but none ``DX_GROUP``."""
    headers: list[str] = []
    for usual in USUAL_HEADERS.values():
        headers += [header for header in usual if header not in _MAY_NAME_A_FEATURE]
    return headers


def usual_among(header: Sequence[str]) -> list[str]:
    """The columns that have a usual header of any variable."""
    return [header[place] for place in _places(header, chain.from_iterable(USUAL_HEADERS.values()))]


def _places(header: Sequence[str], names: Iterable[str]) -> list[int]:
    wanted = {folded(name) for name in names if name}
    return [place for place, column in enumerate(header) if folded(column) in wanted]
