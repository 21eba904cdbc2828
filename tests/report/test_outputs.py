import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from typer.testing import CliRunner

from fedaudit.cli import app
from fedaudit.config.harmonizers import Harmonizer
from fedaudit.errors import InputError
from fedaudit.report.figures import figures
from fedaudit.report.manuscript import methods
from fedaudit.report.outputs import write_outputs
from fedaudit.report.pages import consortium_page
from fedaudit.report.summary import summary
from fedaudit.results.notes import Note
from tests.report.conftest import FEATURES, LEVELS, SITES


def report(*arguments):
    return CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edited(audit, folder, edit):
    stored = json.loads((audit.out / "results.json").read_text())
    stored["study"]["regions"]["atlas"] = str(folder / "absent.nii")
    edit(stored)
    (folder / "results.json").write_text(json.dumps(stored))
    return folder / "results.json"


def test_everything_is_rebuilt_from_the_results_alone(audit, tmp_path):
    shutil.copy(audit.out / "results.json", tmp_path)
    assert "Site outweighs diagnosis" in report(tmp_path).output
    assert contents(tmp_path) == contents(audit.out)


def test_a_run_without_a_report_gets_one_later_and_keeps_its_tables(audit, tmp_path):
    write_outputs(audit.results, tmp_path, report=False)
    assert {path.name for path in tmp_path.iterdir()} == {"results.json", "tables"}
    (tmp_path / "tables" / "mine.tsv").write_text("kept")
    report(tmp_path)
    assert (tmp_path / "report.html").read_bytes() == (audit.out / "report.html").read_bytes()
    assert (tmp_path / "tables" / "mine.tsv").read_text() == "kept"


def test_nothing_is_replaced_without_force_and_maps_outlive_their_atlas(audit, tmp_path):
    out = shutil.copytree(audit.out, tmp_path / "out")
    edited(audit, out, lambda stored: None)
    (out / "fits").mkdir()
    (out / "fits/kept").write_text("mine")
    before = contents(out)
    with pytest.raises(InputError, match="--force"):
        report(out / "results.json")
    assert contents(out) == before and b"Brain map of" in before["report.html"]
    report(out / "results.json", "--force")
    after = contents(out)
    assert b"atlas was not at hand" in after.pop("report.html") and before.pop("report.html") and after == before


@pytest.mark.parametrize(
    "edit",
    [
        lambda stored: stored.update(format_version=3),
        lambda stored: stored["tables"]["permanova"][0].pop("features"),
        lambda stored: stored["tables"]["classifiers"][0].update(accuracy='"><script>'),
        lambda stored: stored["tables"]["classifiers"][0].update(chance=float("nan")),
    ],
)
def test_damaged_results_are_refused_and_nothing_is_written(audit, tmp_path, edit):
    with pytest.raises(InputError, match=r"results\.json"):
        report(edited(audit, tmp_path, edit))
    assert list(contents(tmp_path)) == ["results.json"]


def test_a_tables_name_is_no_path(audit, tmp_path):
    path = edited(audit, tmp_path, lambda stored: stored["tables"].update({"../../../escaped": [{"a": 1}]}))
    report(path, "--out", tmp_path / "a/b")
    assert [found.parent for found in tmp_path.rglob("*escaped*")] == [tmp_path / "a/b/tables"]


def test_names_stay_text_in_figures_tables_and_file_names(audit):
    assert {len(path.relative_to(audit.out.parent).parts) for path in audit.out.parent.rglob("*.*")} == {2, 3}
    drawn = [*audit.out.rglob("*.svg"), *audit.group.out.glob("*/figures/*.svg")]
    texts = {path.name: "".join(ElementTree.parse(path).getroot().itertext()) for path in drawn}
    assert all("Synthetic data" in text for text in texts.values()) and not any(
        b"<script" in p.read_bytes() for p in drawn
    )
    assert all(name in texts["cohort.svg"] for name in (*SITES[:4], LEVELS[1])) and FEATURES in texts["variance.svg"]
    assert [FEATURES in texts[path.name] for path in audit.out.glob("maps/*.svg")] == [True, True]
    for path in audit.out.glob("tables/*.tsv"):
        cells = pd.read_csv(path, sep="\t", header=None, dtype=str, keep_default_na=False).to_numpy().ravel()
        assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]
    assert "\x1b" not in summary(audit.results) and "tiny" in summary(audit.results)


def test_every_built_in_table_belongs_to_a_section(audit):
    assert "Other tables" not in (audit.out / "report.html").read_text()
    unknown = audit.results.model_copy(update={"tables": audit.results.tables | {"new": [{"<b>": "<i>"}]}})
    page = consortium_page(unknown, [])
    assert "Other tables" in page and "<th>&lt;b&gt;" in page and "<td>&lt;i&gt;" in page


def test_any_table_may_be_missing(audit):
    tables = audit.results.tables
    for kept in [*({name} for name in tables), *(set(tables) - {name} for name in tables)]:
        results = audit.results.model_copy(update={"tables": {name: tables[name] for name in kept}})
        page = consortium_page(results, figures(results) if len(kept) == 1 else [])
        assert ("Site outweighs diagnosis" in page) == ("permanova" in kept) == ('id="permanova"' in page)
        assert ("This run has no results for: cohort" in page) == ("cohort" not in kept)
        assert ("PERMANOVA" in methods(results)[0]) == ("permanova" in kept) and "None" not in page


def test_the_methods_follow_the_settings_and_cite_only_what_was_used(audit):
    text, sources = methods(audit.results)
    assert "277 synthetic participants at 4 sites" in text and "up to 5 principal" in text and "CovBat" not in text
    harmonizers = {"mine": Harmonizer(method="covbat", mean_only=True, empirical_bayes="nonparametric")}
    study = audit.results.study.model_copy(update={"harmonizers": harmonizers, "covariates": ("age",), "folds": 3})
    other, more = methods(audit.results.model_copy(update={"study": study}))
    assert "mine: nonparametric empirical Bayes, location only, then CovBat" in other
    assert "with age preserved" in other and "3 folds" in other
    assert [source[:27] for source in more if source not in sources] == ["Chen, A. A., et al. (2022b)"]


def test_the_summary_stays_short(audit):
    notes = [Note(code="long", text=f"Note {n}. " * 90) for n in range(40)]
    said = summary(audit.results.model_copy(update={"coded_notes": notes}))
    assert "Notes (4 of 40)" in said and len(said) < 3000


def test_only_a_report_imports_matplotlib_and_only_a_map_imports_nilearn(tmp_path):
    script = (
        "import sys, pathlib, numpy\n"
        "from fedaudit.report.outputs import write_outputs\n"
        "from tests.consortium import consortium, embeddings, people\n"
        "out, rng = pathlib.Path(sys.argv[1]), numpy.random.default_rng(0)\n"
        "frame = people(rng)\n"
        "results = consortium(out, frame, embeddings(rng, frame), analyses=['projections']).run()\n"
        "write_outputs(results, out, report=False)\n"
        "assert 'matplotlib' not in sys.modules\n"
        "write_outputs(results, out)\n"
        "assert not {'matplotlib.pyplot', 'nilearn', 'torch'} & set(sys.modules)\n"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=Path(__file__).parents[2])
    assert list(tmp_path.glob("figures/projections_*.svg"))
