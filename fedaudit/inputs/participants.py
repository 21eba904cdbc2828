"""The participants file: who there is, at which site, and their study variables."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from fedaudit.config.site import UNDECIDED, Data
from fedaudit.config.study import SITE, Variable
from fedaudit.errors import InputError, listing
from fedaudit.inputs.account import Caution, merged_cautions
from fedaudit.inputs.advice import SITE_FILE, MappingPlace
from fedaudit.inputs.headers import ID, find_column, usual_among
from fedaudit.inputs.ids import canonical
from fedaudit.inputs.in_memory import TableInMemory, open_table
from fedaudit.inputs.levels import decoded, level_key, levels_in
from fedaudit.inputs.numbers import Numbers, is_missing
from fedaudit.inputs.repeats import names_occasion, require_one_row_each
from fedaudit.inputs.rows import Row
from fedaudit.inputs.sessions import Columns, person_of, telling_columns, with_occasions
from fedaudit.inputs.tables import NoIdColumnError, Table, label

TRAIN = "train"
TEST = "test"
_TR = Variable(range=(0.05, 30))
_MOST_PROBLEMS = 12
_MOST_CODES = 20


@dataclass(frozen=True)
class Participant:
    id: str
    values: Mapping[str, str | float | None]
    """The site, each study variable, and ``tr`` and ``split`` if the file has them. None where missing."""
    group: str | None = None
    """The person or family that this row belongs to, if the study has groups."""
    batch: str | None = None
    """The scanner or other batch, if the study has batches and the file tells it."""

    @property
    def unit(self) -> str:
        """What counts as one independent person: the group, or else the row itself."""
        return self.group or canonical(self.id)


@dataclass(frozen=True)
class People:
    """What one or several participants files hold, and how they were read."""

    everyone: list[Participant] = field(default_factory=list)
    """In the order of the files, including those who lack a value."""
    account: tuple[str, ...] = ()
    """Sentences for the operator. They name no participant, and never leave the site."""
    headers: tuple[str, ...] = ()
    """The columns that hold ids or variables. They are no features, if the same table holds features too."""
    cautions: tuple[Caution, ...] = ()

    def __add__(self, other: "People") -> "People":
        """The people of both. What is true of both files is said once."""
        account = tuple(dict.fromkeys(self.account + other.account))
        cautions = merged_cautions(self.cautions + other.cautions)
        return People(self.everyone + other.everyone, account, self.headers + other.headers, cautions)


@dataclass(frozen=True)
class ParticipantsFile:
    """A participants file, with the headers and codes that apply to it. It is read when it is first needed."""

    data: Data
    """Names the file, what it calls its columns, and what its codes mean."""
    site: str | None = None
    """The site that has this file to itself, if one does."""
    where: MappingPlace = SITE_FILE
    """Where refusals tell the user to write headers and codes."""
    in_memory: TableInMemory | None = None
    """Is read in place of ``data.participants``, if given."""

    @cached_property
    def table(self) -> Table:
        """Its header. Go through `rows`, and not through the table, which gives them only once."""
        source = self.in_memory or self.data.participants
        if ID in self.data.columns:
            return open_table(source, self.data.columns[ID])
        try:
            return open_table(source)
        except NoIdColumnError as error:
            raise InputError(
                f"{error} If one of them holds the ids, name it {self.where.showing(['columns'], {ID: 'HEADER'})}"
            ) from None

    @cached_property
    def rows(self) -> list[tuple[str, Row]]:
        """Each participant's id and row."""
        return list(self.table)

    def column(self, name: str) -> int | None:
        """The place of the column for the site or a variable, or None if there is none."""
        return find_column(self.table.header, name, self.data.columns, self.table.path, self.where)

    def as_written(self, name: str) -> list[str]:
        """The column for the site or a variable. Empty if there is none."""
        place = self.column(name)
        return [] if place is None else [row.cell(place) for _, row in self.rows]

    def cells(self, name: str) -> list[str]:
        """The column for the site or a variable, with each code replaced by its meaning. Empty if there is none."""
        codes = self.data.codes.get(name, {})
        return [decoded(cell, codes) for cell in self.as_written(name)]

    def lacks(self, names: Sequence[str]) -> InputError:
        """The refusal of a file that has no column for these variables."""
        headers = sorted({self.data.columns.get(name) or name for name in names})
        return InputError(
            f"{self.table.path} has no column {listing(headers)}. Its columns are {listing(self.table.header, 30)}. "
            f"Rename one, or name it {self.where.showing(['columns'], dict.fromkeys(names, 'HEADER'))}"
        )

    def asking_for_codes(self, name: str, codes: Iterable[str]) -> str:
        """Where and how to say what the ``codes`` of a variable mean, as the end of a sentence."""
        undecided = dict.fromkeys(codes, UNDECIDED)
        if self.site and name in self.data.codes:
            # The codes so far do not fit this file. A site's own take their place, so they must be complete.
            return self.where.of_site(self.site).showing(["codes", name], self.data.codes[name] | undecided)
        return self.where.showing(["codes", name], undecided)

    def columns_named(self, is_wanted: Callable[[str], bool]) -> Columns:
        """The cells of each column, other than that of the ids, whose header is wanted."""
        columns = {}
        for place, header in enumerate(self.table.header):
            if place != self.table.id_column and is_wanted(header):
                columns[header] = [row.cell(place) for _, row in self.rows]
        return columns

    @property
    def occasions(self) -> Columns:
        """The columns that can tell one person's rows apart, such as ``session_id``."""
        return self.columns_named(names_occasion)

    def read(
        self,
        variables: Mapping[str, Variable],
        sites: Sequence[str],
        *,
        optional: Collection[str] = (),
        groups: str | None = None,
        batch: str | None = None,
    ) -> People:
        """Read and check the whole file.

        Parameters
        ----------
        variables
            The study's variables. Each needs a column.
        sites
            The sites that the file may name. With only one, it needs no site column.
        optional
            The variables that need no column.
        groups
            The study's column of groups. With it, an id may have several rows, which a column such as ``session``
            tells apart.
        batch
            The study's column of batches, which is read if the file has it.

        Raises
        ------
        InputError
            A column is absent, a site has an id twice, or cells cannot be used. It lists the first 12 such cells.
        """
        levels = {name: variable.levels for name, variable in variables.items()}
        levels |= {SITE: tuple(sites), "split": (TRAIN, TEST), "tr": None}
        design = [name for name in (groups, batch) if name and name != ID]
        _check_names("columns", self.data.columns, [*levels, *design, ID])
        _check_names("codes", self.data.codes, [*(name for name in levels if levels[name]), *design])
        columns = self._columns(levels, [name for name in variables if name not in optional], sites)
        people = self._people(columns, levels, variables, sites[0])
        if not people:
            raise InputError(f"{self.table.path} has a header and no participants.")

        row_sites = [person.values[SITE] for person in people]
        occasions: Columns = {}
        if groups:
            occasions = telling_columns([person.id for person in people], row_sites, self.occasions)
            people = self._in_groups(people, groups, occasions)
        if batch and (cells := self.cells(batch)):
            people = [replace(person, batch=_text(cell)) for person, cell in zip(people, cells, strict=True)]
        rows = [(person.id, row) for person, (_, row) in zip(people, self.rows, strict=True)]
        require_one_row_each(self.table, rows, row_sites, has_groups=bool(groups))

        columns |= {name: place for name in design if (place := self.column(name)) is not None}
        columns |= {header: self.table.header.index(header) for header in occasions}
        headers = tuple(self.table.header[place] for place in (self.table.id_column, *columns.values()))
        return People(people, self._account(columns), (*headers, *usual_among(self.table.header)))

    def _in_groups(self, people: Sequence[Participant], groups: str, occasions: Columns) -> list[Participant]:
        """The people with their group as the file has it, and with their session in their id."""
        ids = with_occasions([person.id for person in people], occasions)
        if groups == ID or self.column(groups) == self.table.id_column:
            cells = [person_of(row_id) for row_id in ids]
        elif self.data.columns.get(groups) == "":
            cells = [""] * len(ids)
        elif not (cells := self.cells(groups)):
            raise self.lacks([groups])
        rows = zip(people, ids, cells, strict=True)
        return [replace(person, id=row_id, group=_text(cell)) for person, row_id, cell in rows]

    def _columns(self, names: Iterable[str], variables: Iterable[str], sites: Sequence[str]) -> dict[str, int]:
        """The place of each of ``names`` that the table has."""
        columns = {}
        for name in names:
            place = self.column(name)
            if place is not None:
                columns[name] = place
        required = [*variables, *(name for name, header in self.data.columns.items() if header and name != ID)]
        if len(sites) > 1:
            required.append(SITE)
        elif self._is_site_beside_the_point():
            del columns[SITE]
        if absent := [name for name in required if name not in columns]:
            raise self.lacks(absent)
        return columns

    def _is_site_beside_the_point(self) -> bool:
        """Whether a column such as ``centre``, which only looks like the site's, has one value throughout."""
        if SITE in self.data.columns or SITE in self.data.codes or self.table.column(SITE) is not None:
            return False
        return self.column(SITE) is not None and len(levels_in(self.cells(SITE))) <= 1

    def _people(
        self,
        columns: Mapping[str, int],
        levels: Mapping[str, Sequence[str] | None],
        variables: Mapping[str, Variable],
        default_site: str,
    ) -> list[Participant]:
        # Each column may have a decimal mark of its own.
        numbers = {name: Numbers(self.table.path) for name in columns}
        levels_by_key = {name: _by_key(levels[name] or ()) for name in columns}
        people = []
        problems = []
        unknown_codes = defaultdict(list)
        for participant, row in self.rows:
            values: dict[str, str | float | None] = {SITE: default_site}
            for name, place in columns.items():
                cell = row.cell(place)
                try:
                    if allowed := levels_by_key[name]:
                        values[name] = _level(decoded(cell, self.data.codes.get(name, {})), allowed)
                    else:
                        values[name] = _number(cell, variables.get(name, _TR), numbers[name])
                except ValueError as problem:
                    problems.append(f"line {row.line}, participant {participant}: {name} is {cell!r}, {problem}")
                    if levels[name]:
                        unknown_codes[name].append(cell)
            people.append(Participant(participant, values))
        if problems:
            raise self._unusable(problems, unknown_codes)
        for reader in numbers.values():
            reader.check()
        return people

    def _unusable(self, problems: Sequence[str], unknown_codes: Mapping[str, Sequence[str]]) -> InputError:
        lines = [f"{self.table.path} cannot be used:", *problems[:_MOST_PROBLEMS]]
        if len(problems) > _MOST_PROBLEMS:
            lines.append(f"and {len(problems) - _MOST_PROBLEMS} more")
        for name, cells in unknown_codes.items():
            how = self.asking_for_codes(name, levels_in(cells)[:_MOST_CODES])
            lines.append(f"Correct {name}, or put a level, or n/a to leave those people out, for each ? {how}")
        return InputError("\n  ".join(lines))

    def _account(self, columns: Mapping[str, int]) -> tuple[str, ...]:
        header = self.table.header
        taken = [f"the id from {header[self.table.id_column]}"]
        for name, place in columns.items():
            taken.append(name if header[place] == name else f"{name} from {header[place]}")
        whose = f", all taken to be of {self.site}" if self.site else ""
        sentences = [
            f"{self.table.path.name} has {len(self.rows)} rows{whose}.",
            f"Read: {', '.join(taken)}.",
        ]
        for name in columns:
            if codes := self.data.codes.get(name):
                meanings = [f"{code} is {meaning}" for code, meaning in codes.items()]
                sentences.append(f"Codes of {name}: {listing(meanings, _MOST_CODES)}.")
        used = {self.table.id_column, *columns.values()}
        if unused := [name for place, name in enumerate(header) if name and place not in used]:
            sentences.append(f"Columns not used as variables: {listing(unused, 25)}.")
        return tuple(sentences)


def _check_names(setting: str, names: Iterable[str], known: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"[data.{setting}] names {listing(unknown)}; the choices are {listing(known, 30)}.")


def _text(cell: str) -> str | None:
    return None if is_missing(cell) else label(cell)


def _by_key(levels: Sequence[str]) -> dict[str, str]:
    """Each level under its `level_key`."""
    found: dict[str, str] = {}
    for level in levels:
        found.setdefault(level_key(level), level)
    return found


def _level(text: str, levels: Mapping[str, str]) -> str | None:
    level = levels.get(level_key(text))
    if level is not None or is_missing(text):
        return level
    raise ValueError(f"which is none of {listing(levels.values())}")


def _number(cell: str, variable: Variable, numbers: Numbers) -> float | None:
    if is_missing(cell):
        return None
    value = float(numbers.read([cell])[0])
    if not math.isfinite(value):
        raise ValueError("which is not a number. Give one, or n/a to leave this person out")
    if variable.range and not variable.range[0] <= value <= variable.range[1]:
        raise ValueError(f"outside the range {variable.range[0]:g} to {variable.range[1]:g}. Check its unit")
    return value
