"""Rows written for others to have, by the operator's own hand. No node or coordinator imports this module."""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from fedaudit.config.policy import Budget
from fedaudit.config.site import Site, read_study
from fedaudit.config.study import SITE, Study
from fedaudit.disclosure.dp.noise import noised, strength
from fedaudit.disclosure.ledger import LEDGER, Ledger
from fedaudit.errors import InputError, PolicyError, listing
from fedaudit.files import file_name, replacing
from fedaudit.inputs.feature_tables import FeatureSet, read_features, write_text
from fedaudit.inputs.numbers import MISSING_CODES
from fedaudit.inputs.rows import as_text
from fedaudit.protocol.wire import Array
from fedaudit.site.people import load_people

_BOUNDS = (1e-9, 1e9)


@dataclass(frozen=True)
class Export:
    features: str
    harmonizer: str = "combat"
    columns: Sequence[str] = (SITE,)
    """What is written beside the features, exactly as it is."""
    clip: float | None = None
    budget: Budget | None = None

    def __post_init__(self) -> None:
        if self.clip is not None and not _BOUNDS[0] <= self.clip <= _BOUNDS[1]:
            raise InputError(f"--clip takes a norm from {_BOUNDS[0]:g} to {_BOUNDS[1]:g} (got {self.clip:g}).")
        if self.budget and not self.clip:
            raise InputError("--epsilon needs --clip: a bound on a row's norm, chosen without looking at these rows.")

    @property
    def noise_sd(self) -> float | None:
        """Any two clipped rows are at most twice the bound apart."""
        return 2 * self.clip / strength(self.budget.epsilon, self.budget.delta) if self.clip and self.budget else None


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
    """Write the table and its sidecar. The ledger has the entry before either appears."""
    sidecar = out.with_suffix(".json")
    if out.suffix != ".tsv":
        raise InputError(f"--out takes a file that ends in .tsv (got {out}).")
    if not force and (existing := [path for path in (out, sidecar) if path.exists()]):
        raise InputError(f"{existing[0]} exists. Choose another name, or give --force.")
    if site.policy.dp:
        raise PolicyError("This site's policy has [policy.dp], and an export would fall outside that budget.")
    study = read_study(site)
    rows, beside = _shuffled_rows(site, study, export, say)
    if export.clip:
        over = _clip(rows.values, export.clip)
        say(f"{over} of {len(rows.ids)} rows were longer than {export.clip:g}, and are scaled down to it.")
    if sd := export.noise_sd:
        _add_noise(rows.values, sd)
        say(f"Every value has noise with an SD of {sd:.4g}.")

    protection = _protection(export)
    with replacing(out) as table, replacing(sidecar) as about:
        with table.open("w+b") as file:
            write_text(rows, file, beside)
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        described = _Sidecar(
            study=study.name,
            synthetic=study.synthetic,
            features=export.features,
            harmonizer=export.harmonizer,
            rows=len(rows.ids),
            columns=list(beside),
            clip=export.clip,
            epsilon=export.budget.epsilon if export.budget else None,
            delta=export.budget.delta if export.budget else None,
            noise_sd=sd,
            protection=protection,
            sha256=digest,
        )
        about.write_text(described.model_dump_json(indent=1), encoding="utf-8")
        Ledger(site.out / LEDGER).note(
            f"The operator exported {len(rows.ids)} rows of {export.features} after {export.harmonizer} to "
            f"{out.absolute()} (SHA-256 {digest}). {protection}"
        )
    say(f"{protection}\nWrote {len(rows.ids)} rows to {out}, and their description to {sidecar}.")


def _shuffled_rows(
    site: Site, study: Study, export: Export, say: Callable[[str], None]
) -> tuple[FeatureSet, dict[str, list[str]]]:
    """The last run's rows of those who are still in the participants file, under ids that nothing maps back."""
    known = {name.casefold(): name for name in (SITE, *study.variables)}
    if unknown := [name for name in export.columns if name.casefold() not in known]:
        raise InputError(f"--columns names {listing(unknown)}; the choices are {listing(known.values(), 30)}, or none.")
    folder = site.out / "harmonized"
    if not (path := folder / file_name(f"{export.features}_{export.harmonizer}.tsv")).exists():
        held = listing(sorted(own.name for own in folder.glob("*.tsv")), 30)
        raise InputError(
            f"{folder} has no {export.features} after {export.harmonizer}. "
            + (f"It has {held}." if held else "A finished run of `fedaudit node` writes the harmonized rows there.")
        )
    people = {p.id: p for p in load_people(study, site.data, study.nodes[site.name].sites) if p.values[SITE]}
    order = list(people)
    secrets.SystemRandom().shuffle(order)
    rows = read_features(path, order)
    if lacking := len(people) - len(rows.ids):
        say(f"{lacking} of the listed participants had no row in the last run, and are left out.")
    names = [known[name.casefold()] for name in export.columns]
    beside = {name: [as_text(people[own].values[name]) or "n/a" for own in rows.ids] for name in names}
    # The letter keeps spreadsheets from reading an id as a number.
    return FeatureSet(tuple(f"x{secrets.token_hex(12)}" for _ in rows.ids), rows.columns, rows.values), beside


def _clip(x: Array, bound: float) -> int:
    """In place, and about the origin: a centre taken from the data would let one person move every row."""
    norms = np.linalg.norm(x, axis=1, keepdims=True)
    x *= bound / np.maximum(norms, bound)
    return int((norms > bound).sum())


def _add_noise(x: Array, sd: float) -> None:
    for row in x:
        row[:] = noised(row, sd)
        # Noised values lie on a grid, so they can hit a number that readers take for a missing value.
        row[np.isin(row, MISSING_CODES)] += 1e-9


def _protection(export: Export) -> str:
    exact = f"The number of rows{''.join(f', {name}' for name in export.columns)}"
    exact += " are written as they are." if export.columns else " is written as it is."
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
