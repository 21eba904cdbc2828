"""A data set in which the participants of all sites are together."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedaudit.config.base import read_toml, validate
from fedaudit.config.embedding import Embedding
from fedaudit.config.policy import Policy
from fedaudit.config.site import Imaging
from fedaudit.errors import InputError
from fedaudit.inputs.in_memory import FeaturesInMemory, TableInMemory
from fedaudit.simulation.mapping import GivenMapping


@dataclass(frozen=True)
class Pooled:
    """Pooled data, in files or in memory, and what the user has said of the study."""

    participants: Path | TableInMemory
    """A path may be a glob, or have ``{site}`` in it."""
    timeseries: str | None = None
    """A glob with ``{id}`` in it."""
    features: Mapping[str, Path | FeaturesInMemory] = field(default_factory=dict)
    study: Path | None = None
    """A study file, in which anything that the data can tell may be left out."""
    only: Sequence[str] = ()
    """The analyses to run, in the place of the study's."""
    imaging: Imaging = field(default_factory=Imaging)
    """The scans, and the settings for embedding that every site gets."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Keys of a study file that take the place of those in ``study``."""
    mapping: GivenMapping = field(default_factory=GivenMapping)
    """What the participants files call their columns, and what their codes mean."""
    policy: Policy | None = None
    """A policy to rehearse at every site. Without one, nothing is withheld."""

    def settings(self) -> dict[str, Any]:
        """The keys of the study that the user has given, as a copy that may be changed."""
        from_file = read_toml(self.study) if self.study else {}
        return from_file | deepcopy(dict(self.overrides))

    def embedding(self) -> Embedding:
        """The study's table ``[embedding]``."""
        return validate(Embedding, self.settings().get("embedding", {}), self.study)


def imaging_of(site: Path | None, scans: str | None, cache: Path | None, device: str | None) -> Imaging:
    """Join the options of ``fedaudit simulate`` that concern scans and models.

    Parameters
    ----------
    site
        A file with the tables ``[scans]`` and ``[embedding]``, and perhaps ``[data]`` and ``[policy]``.
        The other arguments override what it says.
    scans
        A folder of preprocessed scans, or a glob with ``{id}`` in it.
    cache
        The folder in which series and embeddings are kept.
    device
        Where the models run.
    """
    tables = read_toml(site) if site else {}
    if not all(isinstance(table, dict) for table in tables.values()):
        raise InputError(f"{site} may hold the tables [data], [scans], [embedding] and [policy], and nothing else.")
    tables.pop("data", None)
    tables.pop("policy", None)
    if scans and "{id}" in scans:
        tables.setdefault("scans", {}).update(folder=Path.cwd(), pattern=scans)
    elif scans:
        tables.setdefault("scans", {}).update(folder=Path(scans).expanduser().absolute(), pattern=None)
    embedding = tables.setdefault("embedding", {})
    if cache:
        embedding["cache"] = cache.absolute()
    if device:
        embedding["device"] = device
    return validate(Imaging, tables, site)
