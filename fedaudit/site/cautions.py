"""How a simulated node in a process of its own hands its cautions to whoever simulates. They are in no message."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from fedaudit.files import replacing
from fedaudit.inputs.account import Caution
from fedaudit.inputs.cohort import Cohort, account_of

_FILE = "cautions.json"
"""In the node's state folder, which a simulation removes when it ends."""
_CAUTIONS = TypeAdapter(list[Caution])


def leave_cautions(state: Path, cohorts: Sequence[Cohort]) -> None:
    """Keep those on the features. Whoever simulates has read the participants files already."""
    cautions = []
    for caution in account_of(cohorts).cautions:
        if caution.features:
            cautions.append(caution._replace(example=""))
    if cautions:
        with replacing(state / _FILE) as scratch:
            scratch.write_bytes(_CAUTIONS.dump_json(cautions))


def cautions_left_in(state: Path) -> list[Caution]:
    path = state / _FILE
    return _CAUTIONS.validate_json(path.read_bytes()) if path.exists() else []
