"""A run's output folder."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from fedaudit.analyses.decoding.maps import has_atlas, write_maps
from fedaudit.analyses.projections.points import Scores
from fedaudit.errors import InputError, listing
from fedaudit.files import PAGE, RESULTS, file_name, replacing
from fedaudit.report.figures import Figure, figures
from fedaudit.report.pages import consortium_page
from fedaudit.report.tables import concluded, write_tables
from fedaudit.results.schema import Results, read_results

COORDINATORS = ("tables", "figures", "maps", "fits", PAGE, RESULTS)


def require_free(out: Path, names: Iterable[str], force: bool) -> None:
    """Raise ``InputError`` if ``out`` holds any of these names, unless ``force`` allows replacing them."""
    existing = [name for name in names if (out / name).exists()]
    if existing and not force:
        raise InputError(f"{out} already holds {listing(existing)}. Choose another folder, or give --force.")


@contextmanager
def staged(out: Path, names: tuple[str, ...], force: bool) -> Iterator[Path]:
    """Yield a scratch folder whose ``names`` move into ``out``, in that order, only if the block succeeds."""
    require_free(out, names, force)
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        out.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".unfinished-", dir=out)).absolute()
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}.") from None
    try:
        yield scratch
        for name in reversed(names):
            if (out / name).exists():
                (out / name).rename(scratch / f"old-{name}")
        for name in names:
            if (scratch / name).exists():
                (scratch / name).rename(out / name)
    finally:
        shutil.rmtree(scratch)
        for folder in created:
            if not any(folder.iterdir()):
                folder.rmdir()


def write_outputs(results: Results, folder: Path, report: bool = True) -> None:
    """Write the results file and the tables, and the report unless ``report`` is false."""
    results = concluded(results)
    write_tables(results, folder / "tables")
    (folder / RESULTS).write_text(results.model_dump_json(indent=1), encoding="utf-8")
    if report:
        write_report(results, folder)


def write_report(results: Results, folder: Path, people: Scores | None = None) -> None:
    """Draw the figures and the brain maps, and write them with the page that shows them.

    Whoever holds all the rows gives ``people``, and the projections then have a point for each.
    """
    drawn = figures(results, people)
    write_figures(drawn, folder / "figures")
    maps = write_maps(results, folder / "maps")
    write_text(folder / PAGE, consortium_page(results, drawn, maps))


def rebuild(path: Path, out: Path, *, force: bool = False) -> Results:
    """Make all that follows from a results file again.

    Without their atlas, maps that exist are left alone. So are the tables beside a results file that has no report yet,
    as after ``--no-report``, unless ``force`` is given.
    """
    results = read_results(path)
    names: tuple[str, ...] = ("figures", "maps", PAGE) if has_atlas(results) else ("figures", PAGE)
    has_its_tables = out.resolve() == path.parent.resolve() and (out / "tables").exists()
    if force or not has_its_tables:
        names = ("tables", *names)
    with staged(out, names, force) as stage:
        try:
            write_tables(concluded(results), stage / "tables")
            write_report(results, stage)
        except (KeyError, ValidationError) as error:
            raise InputError(f"A table in {path} lacks a column, or has a value of another kind: {error}") from None
    return results


def write_figures(drawn: Iterable[Figure], folder: Path) -> None:
    for figure in drawn:
        write_text(folder / file_name(f"{figure.name}.svg"), figure.svg)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
