"""Putting the sites' cautions into the results, for whoever holds all the rows. A real coordinator never has them."""

from collections.abc import Iterable
from pathlib import Path

from fedaudit.config.base import load
from fedaudit.config.site import Site
from fedaudit.inputs.account import Account, Caution, merged_cautions
from fedaudit.report.outputs import RESULTS, write_outputs
from fedaudit.results.notes import Note
from fedaudit.results.schema import Results, read_results
from fedaudit.site.cautions import cautions_left_in


def with_cautions(results: Results, cautions: Iterable[Caution]) -> Results:
    """The results with a note for each caution, before all others. No note names a participant."""
    notes = [Note(code=each.code, text=each.without_ids, sites=each.sites) for each in merged_cautions(cautions)]
    notes += results.coded_notes
    return results.model_copy(update={"coded_notes": notes, "notes": [note.text for note in notes]})


def results_with_cautions(folder: Path, account: Account, site_files: Iterable[Path], report: bool) -> Results:
    """Read the results of a run of processes. If there are cautions, write the outputs again with them."""
    results = read_results(folder / RESULTS)
    cautions = list(account.cautions)
    for path in site_files:
        cautions += cautions_left_in(load(Site, path).state)
    if not cautions:
        return results
    results = with_cautions(results, cautions)
    write_outputs(results, folder, report)
    return results
