"""A run's output folder."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedaudit.errors import InputError, listing
from fedaudit.report.pages import consortium_page
from fedaudit.report.results import Results
from fedaudit.report.tables import write_maps, write_tables

RESULTS = "results.json"
COORDINATORS = ("tables", "maps", "fits", "report.html", RESULTS)


@contextmanager
def staged(out: Path, names: tuple[str, ...], force: bool) -> Iterator[Path]:
    """Yield a scratch folder whose ``names`` move into ``out``, in that order, only if the block succeeds."""
    if not force and (existing := [name for name in names if (out / name).exists()]):
        raise InputError(f"{out} already holds {listing(existing)}. Choose another folder, or give --force.")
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


def write_outputs(results: Results, folder: Path) -> None:
    write_tables(results, folder / "tables")
    write_maps(results, folder / "maps")
    (folder / "report.html").write_text(consortium_page(results), encoding="utf-8")
    (folder / RESULTS).write_text(results.model_dump_json(indent=1), encoding="utf-8")
