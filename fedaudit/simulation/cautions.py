"""Putting the sites' cautions into the results, for whoever holds all the rows. A real coordinator never has them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from fedaudit.files import RESULTS
from fedaudit.inputs.account import Caution, merged_cautions
from fedaudit.report.outputs import write_outputs
from fedaudit.results.notes import Note
from fedaudit.results.schema import Results, read_results


def with_cautions(results: Results, cautions: Iterable[Caution]) -> Results:
    """The results with a note for each caution, before all others. No note names a participant."""
    notes = [Note(code=each.code, text=each.without_ids, sites=each.sites) for each in merged_cautions(cautions)]
    notes += results.coded_notes
    return results.model_copy(update={"coded_notes": notes, "notes": [note.text for note in notes]})


def add_cautions(folder: Path, cautions: Sequence[Caution]) -> None:
    """Put cautions into the results and tables that a coordinator has written to ``folder``."""
    if cautions:
        write_outputs(with_cautions(read_results(folder / RESULTS), cautions), folder, report=False)
