"""The folder for a manuscript."""

from pathlib import Path

from pydantic import ValidationError

from fedaudit.analyses.projections.points import Scores
from fedaudit.errors import InputError
from fedaudit.files import RESULTS, file_name
from fedaudit.report.outputs import require_free, staged, write_text
from fedaudit.report.paper.latex import document, to_latex
from fedaudit.report.paper.tables import paper_tables
from fedaudit.results.labels import stamp
from fedaudit.results.schema import Results

MANUSCRIPT = "manuscript"
"""Its name in a run's output folder."""
_DOCUMENT = "tables.tex"


def save_manuscript(results: Results, out: Path, people: Scores | None = None, *, force: bool = False) -> None:
    """Write ``figures/`` as PDF and PNG, ``tables/`` as LaTeX and CSV, and a document that shows those tables.

    A failure leaves ``out`` as it was. Files of the same names are replaced only with ``force``, and others stay.
    """
    if (out / RESULTS).exists():
        raise InputError(
            f"{out} holds a run's own tables and figures. Choose another folder, such as {out / MANUSCRIPT}."
        )
    with staged(out, (), force) as stage:
        try:
            _write_files(results, stage, people)
        except (KeyError, ValidationError) as error:
            raise InputError(
                f"A table of the results lacks a column, or has a value of another kind: {error}"
            ) from None
        _move_files(stage, out, force)


def _move_files(stage: Path, out: Path, force: bool) -> None:
    """One by one, since an author's own files may lie in folders of the same names."""
    names = [path.relative_to(stage) for path in sorted(stage.rglob("*")) if path.is_file()]
    require_free(out, map(str, names), force)
    for name in names:
        (out / name).parent.mkdir(exist_ok=True)
        (stage / name).replace(out / name)


def _write_files(results: Results, folder: Path, people: Scores | None) -> None:
    # Imported here because they import matplotlib, which a run without a report never needs.
    from fedaudit.plots.standalone import write_pdf_and_png
    from fedaudit.report.paper.figures import Gallery

    tables = paper_tables(results)
    for name, table in tables.items():
        write_text(folder / "tables" / f"{name}.tex", to_latex(table, name))
        write_text(folder / "tables" / f"{name}.csv", table.to_csv(stamp(results)))
    write_text(folder / _DOCUMENT, document([f"tables/{name}" for name in tables]))
    for name, figure in Gallery(results, people):
        write_pdf_and_png(figure, folder / "figures", file_name(name))
