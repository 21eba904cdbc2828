"""An audit in a real Jupyter kernel."""

from html.parser import HTMLParser
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import fedaudit
from tests.consortium import embeddings, people

NAME = "<script>$x$</script>"
CELLS = {
    "setup": f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
import numpy as np, fedaudit
from tests.consortium import embeddings, people
rng = np.random.default_rng(0)
frame = people(rng)
features = {{{NAME!r}: embeddings(rng, frame, 6), "plain": embeddings(rng, frame, 6)}}
""",
    "audit": "result = fedaudit.audit(frame, features, analyses=['permanova'], study={'synthetic': True})",
    "silent": "_ = fedaudit.audit(frame, features, analyses=['cohort'], progress=False)",
    "display": "result",
    "figure": "figure = result.figure('variance')\nassert 'matplotlib.pyplot' not in sys.modules\nfigure",
    "pyplot": "import matplotlib.pyplot as plt\nplt.close(plt.figure())",
    "figure beside pyplot": "result.figure('variance')",
    "kept figure": "figure = result.figure('variance')",
}


class RecordingClient(NotebookClient):
    """A notebook keeps only the last state of an output. This keeps the others."""

    def process_message(self, message, cell, index):
        if message["msg_type"] == "update_display_data":
            cell.metadata.setdefault("updates", []).append(message["content"]["data"]["text/plain"])
        return super().process_message(message, cell, index)


@pytest.fixture(scope="module")
def cells():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in CELLS.values()])
    RecordingClient(notebook, timeout=300, kernel_name="python3").execute()
    return dict(zip(CELLS, notebook.cells, strict=True))


def test_progress_is_one_output_that_counts_the_rounds_and_ends_empty(cells):
    updates = cells["audit"].metadata["updates"]
    assert updates[0] == "Reading the data" and any(text.startswith("Round 3 of up to") for text in updates)
    assert [output.data for output in cells["audit"].outputs] == [{"text/plain": ""}]
    assert not cells["silent"].outputs


@pytest.mark.parametrize("name", ["figure", "figure beside pyplot"])
def test_a_figure_shows_once(cells, name):
    assert ["image/png" in output.data for output in cells[name].outputs] == [True]
    assert not cells["kept figure"].outputs


def test_the_display_has_names_as_text_and_leaves_the_colours_to_the_theme(cells):
    class Reader(HTMLParser):
        def __init__(self):
            super().__init__()
            self.tags, self.styles, self.text = set(), "", ""

        def handle_starttag(self, tag, attrs):
            self.tags.add(tag)
            self.styles += dict(attrs).get("style", "")

        def handle_data(self, data):
            self.text += data

    (output,) = cells["display"].outputs
    reader = Reader()
    reader.feed(output.data["text/html"])
    assert f"{NAME}: Site outweighs diagnosis." in reader.text and "Synthetic data." in reader.text
    assert "details" in reader.tags and not reader.tags & {"script", "style"}
    assert "color" not in reader.styles and "background" not in reader.styles


def test_a_script_whose_output_goes_to_a_file_prints_no_progress(rng, capfd):
    frame = people(rng)
    fedaudit.audit(frame, {"x": embeddings(rng, frame, 4)}, analyses=["cohort"])
    assert tuple(capfd.readouterr()) == ("", "")
