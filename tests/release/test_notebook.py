"""The example notebook, in a real Jupyter kernel: on ADHD-200, or on its synthetic series where that is absent."""

import os
from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOK = Path(__file__).parents[2] / "examples/adhd200.ipynb"
ADHD200 = Path(__file__).resolve().parents[3] / "shared/data/adhd200"


def run(folder, data):
    """Execute the notebook in ``folder``, and return its cells of code with their outputs."""
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    environment = {**os.environ, "ADHD200_FOLDER": str(data or ""), "IPYTHONDIR": str(folder / "ipython")}
    nbclient.NotebookClient(notebook, timeout=1200).execute(cwd=str(folder), env=environment)
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def shown(cells, code, kind="text/plain"):
    """What the cell with this code displays, of one kind."""
    (cell,) = [cell for cell in cells if code in cell.source]
    return [output.data[kind] for output in cell.outputs if output.get("data", {}).get(kind)]


def check(cells, folder, is_synthetic):
    (display,) = shown(cells, "result = fedaudit.audit", "text/html")  # the progress bar is gone
    assert "Site outweighs diagnosis" in display
    assert ("synthetic" in display.lower()) == is_synthetic
    assert "simulated" not in display.lower()
    for name in ("projections_alff_by_site", "unseen_sites_alff", "confounding_alff"):
        assert len(shown(cells, f'figure("{name}")', "image/png")) == 1
    assert "sessions of" in shown(cells, "sessions = ")[0]
    assert "sessions of" not in shown(cells, '"groups": "person"')[0]
    assert " / new" in shown(cells, "by_scanner = ")[0]
    assert not [output.text for cell in cells for output in cell.outputs if output.get("name") == "stderr"]

    manuscript = folder / "fedaudit-notebook/manuscript"
    assert (manuscript / "figures/projections_alff_by_site.pdf").read_bytes().startswith(b"%PDF")
    assert "spikes" in (manuscript / "tables/variance.tex").read_text()


def test_the_notebook_runs(tmp_path, request):
    if ADHD200.is_dir() or os.environ.get("CI"):
        cells = run(tmp_path, request.getfixturevalue("shared") / "data/adhd200")
        check(cells, tmp_path, is_synthetic=False)
        assert "0.2186" in shown(cells, 'tables["variance"]')[0]  # site's share of ALFF, as scikit-bio has it
    else:
        check(run(tmp_path, None), tmp_path, is_synthetic=True)


@pytest.mark.slow
def test_the_notebook_runs_without_adhd200_and_names_its_planted_motion(tmp_path):
    cells = run(tmp_path, None)
    check(cells, tmp_path, is_synthetic=True)
    assert "spikes" in shown(cells, "result = fedaudit.audit", "text/html")[0]


def test_the_notebook_is_stored_without_outputs():
    assert not any(cell.get("outputs") for cell in nbformat.read(NOTEBOOK, as_version=4).cells)
