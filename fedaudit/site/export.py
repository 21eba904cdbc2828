"""Rows written for others to have, by the operator's own hand. No node or coordinator imports this module."""

import hashlib
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from fedaudit.config.policy import Budget
from fedaudit.config.site import Site, read_study
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.dp.noise import Noise, noised, strength
from fedaudit.disclosure.ledger import LEDGER, Ledger
from fedaudit.errors import InputError, PolicyError, listing
from fedaudit.files import file_name, replacing
from fedaudit.harmonizers.registry import meant_for_sharing
from fedaudit.inputs.feature_tables import FeatureSet, read_features, write_text
from fedaudit.inputs.groups import one_of_each_group
from fedaudit.inputs.numbers import MISSING_CODES
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.rows import as_text
from fedaudit.protocol.wire import Array
from fedaudit.site.people import load_people
from fedaudit.site.reserves import Reserves, keys_of_groups, whole_groups

_FINAL = "_final"
_SMALLEST_CLIP = 1e-9
_LARGEST_CLIP = 1e9


@dataclass(frozen=True)
class Export:
    """Which rows to write, and how to protect them."""

    features: str
    harmonizer: str | None = None
    """By default the study's ``blend`` if it has one, and otherwise ``combat``."""
    columns: Sequence[str] = (SITE,)
    """What is written beside the features, exactly as it is."""
    clip: float | None = None
    """Rows with a larger Euclidean norm are scaled down to this one."""
    budget: Budget | None = None
    """The differential privacy of each row. Without it there is no noise."""

    def __post_init__(self) -> None:
        if self.clip is not None and not _SMALLEST_CLIP <= self.clip <= _LARGEST_CLIP:
            raise InputError(f"--clip takes a norm from {_SMALLEST_CLIP:g} to {_LARGEST_CLIP:g} (got {self.clip:g}).")
        if self.budget and not self.clip:
            raise InputError("--epsilon needs --clip: a bound on a row's norm, chosen without looking at these rows.")

    @property
    def noise_sd(self) -> float | None:
        """The standard deviation of the noise on each value, if there is a budget."""
        if not (self.clip and self.budget):
            return None
        sensitivity = 2 * self.clip  # the furthest that two clipped rows can be apart
        return sensitivity / strength(self.budget.epsilon, self.budget.delta)


class _Sidecar(BaseModel):
    """For whoever receives the rows. It holds nothing that the settings and the table do not."""

    format_version: Literal[1] = 1
    study: str
    synthetic: bool
    features: str
    harmonizer: str
    rows: int
    columns: Sequence[str]
    clip: float | None
    epsilon: float | None
    delta: float | None
    noise_sd: float | None
    protection: str
    sha256: str


def export_rows(site: Site, export: Export, out: Path, say: Callable[[str], None], *, force: bool = False) -> None:
    """Write the table, and a sidecar that describes it. The ledger has the entry before either appears.

    Parameters
    ----------
    site
        The site file. The rows are those that its last run wrote under ``harmonized/``, so no harmonizer runs here.
        Whoever is in a reserve of ``blend`` is left out, whichever harmonizer is asked for.
    export
        Which rows to write, and how to protect them.
    out
        The table to write. The sidecar has the same name, ending in ``.json``.
    say
        Receives each message for the operator.
    force
        Replace the two files if they exist.

    Raises
    ------
    InputError
        If the rows or columns do not exist, or the files to write do.
    PolicyError
        If the site has a privacy budget.
    """
    if out.suffix != ".tsv":
        raise InputError(f"--out takes a file that ends in .tsv (got {out}).")
    sidecar = out.with_suffix(".json")
    for path in (out, sidecar):
        if path.exists() and not force:
            raise InputError(f"{path} exists. Choose another name, or give --force.")
    if site.policy.dp:
        raise PolicyError("This site's policy has [policy.dp], and an export would fall outside that budget.")

    study = read_study(site)
    harmonizer = export.harmonizer or _safest_harmonizer(study)
    names = _variable_names(study, export.columns)
    table = _harmonized_file(site, export.features, harmonizer)
    reserves = Reserves(site)
    reserve = reserves.of(table.stem)
    if reserve is None and harmonizer.removesuffix(_FINAL) in meant_for_sharing(study):
        raise InputError(f"{table} has no fit beside it that names its reserve. Run the study again.")
    listed = [person for person in load_people(study, site.data, study.nodes[site.name].sites) if person.values[SITE]]
    keys_of = keys_of_groups(study, listed)
    reserved_groups = None if reserve is None else whole_groups(reserve, keys_of)
    people = _outside_reserves(listed, keys_of, reserves, say)
    if study.groups:
        people = _one_of_each_group(study, table, people, say)
    rows, variables, exported = _shuffled_rows(table, people, names, say)
    n = len(rows.ids)
    about_the_site = _what_tells_the_site(study, harmonizer, names, reserves, reserved_groups)
    say(about_the_site)
    if export.clip:
        n_clipped = _clip(rows.values, export.clip)
        say(f"{n_clipped} of {n} rows were longer than {export.clip:g}, and are scaled down to it.")
    noise_sd = export.noise_sd
    if noise_sd:
        _add_noise(rows.values, noise_sd)
        say(f"Every value has noise with an SD of {noise_sd:.4g}.")

    protection = _protection(export)
    with replacing(out) as new_table, replacing(sidecar) as new_sidecar:
        with new_table.open("w+b") as file:
            write_text(rows, file, variables)
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        description = _Sidecar(
            study=study.name,
            synthetic=study.synthetic,
            features=export.features,
            harmonizer=harmonizer,
            rows=n,
            columns=list(variables),
            clip=export.clip,
            epsilon=export.budget.epsilon if export.budget else None,
            delta=export.budget.delta if export.budget else None,
            noise_sd=noise_sd,
            protection=protection,
            sha256=digest,
        )
        new_sidecar.write_text(description.model_dump_json(indent=1), encoding="utf-8")
        Ledger(site.out / LEDGER).note(
            f"The operator exported {n} rows of {export.features} after {harmonizer} to "
            f"{out.absolute()} (SHA-256 {digest}). {protection} {about_the_site}"
        )
        exported_keys = {key for row_id in exported for key in keys_of[row_id]}
        reserves.record(exported_keys, {key for keys in reserved_groups or () for key in keys})
    say(f"{protection}\nWrote {n} rows to {out}, and their description to {sidecar}.")


def _safest_harmonizer(study: Study) -> str:
    """The study's first harmonizer that is meant for sharing, with its final fit if there is one; or else ComBat."""
    for name in meant_for_sharing(study):
        return name + _FINAL if study.final_fit else name
    return "combat"


def _outside_reserves(
    listed: Sequence[Participant], keys_of: Mapping[str, set[str]], reserves: Reserves, say: Callable[[str], None]
) -> list[Participant]:
    reserved = reserves.everyone
    people = [person for person in listed if reserved.isdisjoint(keys_of[person.id])]
    if len(people) < len(listed):
        say(f"{len(listed) - len(people)} participants are in a reserve of blend, and are left out of every export.")
    return people


def _one_of_each_group(
    study: Study, table: Path, people: Sequence[Participant], say: Callable[[str], None]
) -> list[Participant]:
    """Under new ids a group's rows would pass for several people, and each would spend the group's ε again."""
    with_row = set(read_features(table, [person.id for person in people]).ids)
    drawn = one_of_each_group(study, [person for person in people if person.id in with_row])
    say(f"One row of each group by {study.groups} is exported: {len(drawn)} of the {len(people)} that are listed.")
    return drawn


def _shuffled_rows(
    table: Path, people: Sequence[Participant], names: Sequence[str], say: Callable[[str], None]
) -> tuple[FeatureSet, dict[str, list[str]], list[str]]:
    """These people's rows of the table, the variables to write beside them, and the ids of those who have a row.

    The rows come in a secret order, under new ids that nothing maps back.
    """
    by_id = {person.id: person for person in people}
    order = list(by_id)
    secrets.SystemRandom().shuffle(order)
    rows = read_features(table, order)
    n_lacking = len(people) - len(rows.ids)
    if n_lacking:
        say(f"{n_lacking} of the listed participants had no row in the last run, and are left out.")

    variables = {}
    for name in names:
        if any(name not in person.values for person in people):
            raise InputError(f"--columns names {name}, which the participants file lacks. Add it there from qc.tsv.")
        variables[name] = [as_text(by_id[participant].values[name]) or "n/a" for participant in rows.ids]
    # The letter keeps spreadsheets from reading an id as a number.
    new_ids = tuple(f"x{secrets.token_hex(12)}" for _ in rows.ids)
    return FeatureSet(new_ids, rows.columns, rows.values), variables, list(rows.ids)


def _what_tells_the_site(
    study: Study, harmonizer: str, names: Sequence[str], reserves: Reserves, reserve: Collection[frozenset[str]] | None
) -> str:
    """Say whether the receiver can tell each row's site, for the operator and the ledger."""
    if reserve is None:
        others = meant_for_sharing(study)
        remedy = f"Export {others[0]} instead" if others else 'Run a harmonizer with method = "blend"'
        return (
            f"Warning: rows after {harmonizer} are not made for sharing, and a classifier can probably tell their "
            f"site. {remedy} if the site is to be hidden."
        )
    sentences = [f"Rows after {harmonizer} are made to hide their site, which `fedaudit probe` can check."]
    if handed_out := sum(bool(reserves.exported_among(keys)) for keys in reserve):
        members = "groups" if study.groups else "people"
        sentences.append(
            f"Warning: earlier exports hold {handed_out} of the {len(reserve)} {members} in their reserve. Whoever "
            "has those too may tell the site again."
        )
    if SITE in names:
        sentences.append("The column site names it all the same. Give --columns none to leave that out.")
    return " ".join(sentences)


def _variable_names(study: Study, columns: Sequence[str]) -> list[str]:
    """The study's spelling of the columns that the operator asked for."""
    known = {name.casefold(): name for name in (SITE, *study.variables)}
    unknown = [name for name in columns if name.casefold() not in known]
    if unknown:
        raise InputError(f"--columns names {listing(unknown)}; the choices are {listing(known.values(), 30)}, or none.")
    return [known[name.casefold()] for name in columns]


def _harmonized_file(site: Site, features: str, harmonizer: str) -> Path:
    folder = site.out / "harmonized"
    path = folder / file_name(f"{features}_{harmonizer}.tsv")
    if path.exists():
        return path
    others = sorted(other.name for other in folder.glob("*.tsv"))
    if others:
        hint = f"It has {listing(others, 30)}."
    else:
        hint = "A finished run of `fedaudit node` writes the harmonized rows there."
    raise InputError(f"{folder} has no {features} after {harmonizer}. {hint}")


def _clip(x: Array, bound: float) -> int:
    """Scale rows down to a norm of ``bound`` in place, and return how many were longer.

    Norms are taken from the origin. A centre taken from the data would let one person move every row.
    """
    norms = np.linalg.norm(x, axis=1, keepdims=True)
    x *= bound / np.maximum(norms, bound)
    return int((norms > bound).sum())


def _add_noise(x: Array, sd: float) -> None:
    for row in x:
        row[:] = noised(row, Noise.of(sd))
        # Noised values lie on a grid, so they can hit a number that readers take for a missing value.
        row[np.isin(row, MISSING_CODES)] += 1e-9


def _protection(export: Export) -> str:
    """Say what protects the rows, and what does not, for the operator, the ledger and the sidecar."""
    if export.columns:
        exact = f"The number of rows, {', '.join(export.columns)} are written as they are."
    else:
        exact = "The number of rows is written as it is."
    if not export.budget:
        clipped = f"are clipped to a norm of {export.clip:g}, and " if export.clip else ""
        return (
            f"The rows {clipped}have no noise and no formal guarantee: whoever holds a participant's scan may find "
            f"that row. {exact}"
        )
    return (
        f"Each row has (ε = {export.budget.epsilon:g}, δ = {export.budget.delta:g}) local differential privacy for "
        f"replacing its features, at a norm of {export.clip:g}, given the harmonization fit. The fit was made from "
        f"participants' data without noise, and shapes every row; that is not covered. Nor is who took part. {exact}"
    )
