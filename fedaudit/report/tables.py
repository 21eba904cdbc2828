"""Results as tab-separated tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedaudit.analyses.decoding.compute import Decoded, Decoding
from fedaudit.analyses.leakage.pairs import PairedTest
from fedaudit.analyses.projections.compute import Plane
from fedaudit.files import file_name, write_table
from fedaudit.results.findings import Finding
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results
from fedaudit.verdicts.choices import Choice, choices
from fedaudit.verdicts.comparison import Evidence
from fedaudit.verdicts.differences import Difference
from fedaudit.verdicts.findings import findings_in
from fedaudit.verdicts.order import Order
from fedaudit.verdicts.ranking import Place, ranking
from fedaudit.verdicts.scorecard import Comparison, comparisons
from fedaudit.verdicts.verdict import Verdict, verdicts


def concluded(results: Results) -> Results:
    """With the verdicts, the ranking and the other conclusions as tables, worked out afresh from the rest."""
    order = Order(Evidence(results))
    conclusions: dict[str, Sequence[TableRow]] = {
        Verdict.table: verdicts(results),
        Finding.table: findings_in(results),
        Comparison.table: comparisons(results),
        Choice.table: choices(results),
        Place.table: ranking(results, order),
        Difference.table: order.evidence.differences,
    }
    tables = dict(results.tables)
    for name, rows in conclusions.items():
        tables[name] = [row.model_dump(mode="json") for row in rows]
    return results.model_copy(update={"tables": tables})


def cells_of(rows: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    """A table's header and then its rows, without the columns that hold lists. Nothing if it has no rows."""
    if not rows:
        return []
    columns = [column for column, value in rows[0].items() if not isinstance(value, list | dict)]
    cells: list[list[Any]] = [columns]
    for row in rows:
        cells.append([row[column] for column in columns])
    return cells


def write_tables(results: Results, folder: Path) -> None:
    """Write a file for each table of results that have been `concluded`."""
    only_lists = (Decoded.table, Plane.table)
    for name, rows in results.tables.items():
        # The paired tests stand in the table of comparisons, with their adjusted p-values.
        if rows and name not in (*only_lists, PairedTest.table):
            write_table(folder / file_name(f"{name}.tsv"), cells_of(rows))
    if not results.tables[Finding.table]:
        write_table(folder / f"{Finding.table}.tsv", [Finding.model_fields])
    for decoded in results.rows(Decoded):
        _write_r2_by_column(results, decoded, folder)


def _write_r2_by_column(results: Results, decoded: Decoded, folder: Path) -> None:
    decodings = results.rows(Decoding, target=decoded.target)
    r2 = {f"{row.features}:{row.harmonization}": row.r2 for row in decodings}
    r2 |= {f"site only:{row.harmonization}": row.site_only_r2 for row in decodings}
    header = ["column", *r2]
    rows = zip(decoded.columns, *r2.values(), strict=True)
    write_table(folder / file_name(f"decoding_{decoded.target}.tsv"), [header, *rows])
