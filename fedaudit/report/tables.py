"""Results as tab-separated tables."""

from collections.abc import Sequence
from pathlib import Path

from fedaudit.analyses.decoding.compute import Decoded, Decoding
from fedaudit.analyses.projections.compute import Plane
from fedaudit.files import file_name, write_table
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results
from fedaudit.verdicts.findings import Finding, concerns
from fedaudit.verdicts.scorecard import Comparison, comparisons
from fedaudit.verdicts.verdict import Verdict, verdicts


def concluded(results: Results) -> Results:
    """With the verdicts, the findings and the scorecard as tables, worked out afresh from the others."""
    found: dict[str, Sequence[TableRow]] = {
        Verdict.table: verdicts(results),
        Finding.table: concerns(results),
        Comparison.table: comparisons(results),
    }
    tables = {name: [row.model_dump(mode="json") for row in rows] for name, rows in found.items()}
    return results.model_copy(update={"tables": results.tables | tables})


def write_tables(results: Results, folder: Path) -> None:
    for name, rows in results.tables.items():
        if rows and name not in (Decoded.table, Plane.table):
            columns = [column for column, value in rows[0].items() if not isinstance(value, list | dict)]
            cells = ([row[column] for column in columns] for row in rows)
            write_table(folder / file_name(f"{name}.tsv"), [columns, *cells])
    if not results.tables[Finding.table]:
        write_table(folder / f"{Finding.table}.tsv", [Finding.model_fields])
    for decoded in results.rows(Decoded):
        decodings = results.rows(Decoding, target=decoded.target)
        values = {f"{row.features}:{row.harmonization}": row.r2 for row in decodings}
        values |= {f"site only:{row.harmonization}": row.site_only_r2 for row in decodings}
        path = folder / file_name(f"decoding_{decoded.target}.tsv")
        write_table(path, [["column", *values], *zip(decoded.columns, *values.values(), strict=True)])
