"""Figures and wide tables for a manuscript."""

import csv
import io
import re
import shutil
import subprocess
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import fedaudit
from fedaudit.cli import app
from fedaudit.errors import InputError
from fedaudit.plots.charts import style
from fedaudit.plots.standalone import standalone, write_pdf_and_png
from fedaudit.report.paper.latex import document, escaped, to_latex
from fedaudit.report.paper.tables import paper_tables
from fedaudit.report.paper.wide import WideTable, places
from tests.report.conftest import FEATURES, LEVELS, SITES

OLD_RESULTS = Path(__file__).parents[1] / "formats/v1"
AWKWARD = r"""[a]_b & 50% #1 $x^2$ {c} ~ \input{/etc/passwd} <d> |e| "f" `g --h é χ²"""


@pytest.fixture(scope="module")
def loaded(audit):
    return fedaudit.load(audit.out)


def test_the_cohort_table_is_that_of_the_pooled_rows(audit, loaded):
    wide = loaded.paper_tables["cohort"]
    took_part = audit.frame[audit.frame.site != SITES[-1]]
    by_site = took_part.groupby("site")
    assert wide["", "n"].to_dict() == by_site.size().to_dict()
    assert wide["age", "Mean"].to_dict() == pytest.approx(by_site.age.mean().to_dict())
    assert wide["age", "SD"].to_dict() == pytest.approx(by_site.age.std().to_dict())
    assert wide["diagnosis"].to_dict() == pd.crosstab(took_part.site, took_part.diagnosis).to_dict()


def test_each_number_stands_in_its_row_and_column(loaded):
    wide, long = loaded.paper_tables, loaded.tables
    state = {"none": "raw", "combat": "after combat"}
    for row in long["permanova"].query("adjusted_for == 'none'").itertuples():
        cells = wide["permanova"].loc[row.features, row.harmonization, row.rows][row.term]
        assert (cells["Pseudo-F"], cells["Adj. R² (%)"]) == (row.pseudo_f, 100 * row.adjusted_r2)
    for row in long["classifiers"].query("classifier == 'rbf'").itertuples():
        cells = wide["classifiers"].loc[row.target, row.features, "RBF SVM"][state[row.harmonization]]
        assert (cells["Acc. (%)"], cells["F1 (%)"]) == (100 * row.accuracy, 100 * row.f1)
    for row in long["decoding"].itertuples():
        assert wide["decoding"].loc[row.features, row.target][state[row.harmonization], "Mean"] == row.r2_mean
    for row in long["unseen_sites"].dropna(subset="site").itertuples():
        assert wide["unseen_sites"].loc[row.features, row.site][state[row.harmonization], "AUC"] == row.auc
    for row in long["variance"].itertuples():
        column = "Alone (%)" if row.adjusted_for == "none" else "Given the others (%)"
        assert wide["variance"].loc[row.term, (row.features, column)] == 100 * row.adjusted_r2
    for row in long["ranking"].itertuples():
        assert wide["ranking"].loc[row.features, row.harmonization].iloc[:2].tolist() == [
            row.rank,
            100 * row.site_found,
        ]


def test_the_controlled_settings_keep_every_comparison_apart(loaded):
    wide, long = loaded.paper_tables, loaded.tables["controlled"]
    assert wide["controlled_pairs"].count().sum() == len(long)
    for row in long.query("setting == 'confounded'").itertuples():
        column = "A v. B" if row.first == f"{LEVELS[0]} at {row.site_a}" else "B v. A"
        cells = wide["controlled_pairs"].loc[row.features, row.harmonization, row.site_a, row.site_b]
        assert cells["confounded", column] == 100 * row.accuracy
    within = long.query("setting == 'within-site' and features == 'alff' and harmonization == 'none'")
    cells = wide["controlled"].loc["alff", "none"]["within-site"]
    assert cells["Count"] == 4
    assert cells["Acc. (%)"] == pytest.approx(100 * within.groupby("first").accuracy.first().median())


def test_no_cell_of_a_csv_file_is_a_formula_and_numbers_stay_numbers(audit):
    cells = set()
    for table in paper_tables(audit.results).values():
        cells |= {cell for line in csv.reader(io.StringIO(table.to_csv())) for cell in line}
    assert {f"'{SITES[2]}", f"'{FEATURES}"} <= cells
    suspects = [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
    assert suspects and all(re.fullmatch(r"-\d+\.\d+", cell) for cell in suspects)


def test_latex_gets_no_command_from_a_name():
    assert escaped(r"\input{x}_%") == r"\textbackslash{}input\{x\}\_\%"


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
@pytest.mark.parametrize("n_rows", [2, 60])
def test_latex_compiles_and_prints_names_as_they_are(tmp_path, n_rows):
    table = WideTable(AWKWARD, ("Site",))
    for number in range(n_rows):
        table.put((f"{'[*'[number % 2]}{number}]",), r"\bad_%", "#1 (%)", -1.5, places(1))
    (tmp_path / "table.tex").write_text(to_latex(table, "table"), encoding="utf-8")
    (tmp_path / "all.tex").write_text(document(["table"]), encoding="utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, check=True, capture_output=True)
    text = subprocess.run(
        ["pdftotext", "all.pdf", "-"], cwd=tmp_path, check=True, capture_output=True, text=True
    ).stdout
    for printed in (r"\input{/etc/passwd}", "& 50% #1 $x^2$ {c} ~", "--h", "[0]", "*1]", r"\bad_%"):
        assert printed in text


def test_the_command_writes_all_from_a_results_file_and_keeps_an_authors_files(private, tmp_path):
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/mine.pdf").write_text("mine")
    arguments = ["manuscript", str(private.out), "--out", str(tmp_path)]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    stems = {path.stem for path in (private.out / "figures").iterdir()}
    assert {path.stem for path in tmp_path.glob("figures/*.png")} == stems
    assert {path.stem for path in tmp_path.glob("figures/*.pdf")} == {*stems, "mine"}
    for path in tmp_path.glob("tables/*"):
        assert "Differentially private" in path.read_text(encoding="utf-8")
    assert pd.read_csv(tmp_path / "tables/permanova.csv").Features.tolist() == ["x"]
    assert "already holds" in str(CliRunner().invoke(app, arguments).exception)
    with pytest.raises(InputError, match="a run's own"):
        fedaudit.load(private.out).save_manuscript(private.out, force=True)


def test_the_results_of_version_1_have_their_tables():
    tables = fedaudit.load(OLD_RESULTS / "results").paper_tables
    assert {"cohort", "permanova", "classifiers"} <= set(tables)


def test_a_figure_says_what_its_data_are_and_its_pdf_has_editable_fonts(loaded, tmp_path):
    settings = dict(matplotlib.rcParams)
    figure = loaded.figure("cohort")
    assert isinstance(figure, Figure) and figure is not loaded.figure("cohort")
    write_pdf_and_png(figure, tmp_path, "cohort")
    pdf = (tmp_path / "cohort.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf and b"tooltip:" not in pdf
    assert dict(matplotlib.rcParams) == settings
    assert_stamp_is_clear(figure, [*figure.axes, *figure.legends])
    with pytest.raises(InputError, match=r"This audit has: cohort, .*map_alff_from"):
        loaded.figure("nothing")


def test_a_plugins_figure_gets_its_stamp_under_its_own_layout():
    with style():
        figure = Figure()
        figure.add_subplot(xlabel="age")
    assert_stamp_is_clear(standalone(figure, "Synthetic data."), figure.axes)


def assert_stamp_is_clear(figure, others):
    with style():
        figure.draw_without_rendering()
    stamp = figure.texts[-1]
    assert stamp.get_text() == "Synthetic data."
    assert stamp.get_window_extent().y0 >= 0
    assert stamp.get_window_extent().y1 <= min(other.get_tightbbox().y0 for other in others)
