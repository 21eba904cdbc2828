"""``fedaudit example``. Its publishers are stood in for by a server on loopback."""

import gzip
import io
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pandas as pd
import pytest
from typer.testing import CliRunner

from fedaudit.cli import app
from fedaudit.config.models import ACTION_MODELS
from fedaudit.embedding.encoders import fetch
from fedaudit.errors import InputError
from fedaudit.results.schema import read_results
from fedaudit.simulation import simulate
from fedaudit.simulation.adhd200 import prepare

ARCHIVE = "ADHD200_AAL_TCs_filtfix.tar.gz"
NO_WEIGHTS = dict.fromkeys(ACTION_MODELS, fetch.default_folder())


def write_archive(path, members):
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def first_of_each_site(shared):
    """Members in the published layout: every site's table, and its first participant's run."""
    data = shared / "data/adhd200"
    people = pd.read_csv(data / "participants.tsv", sep="\t", dtype=str).groupby("site").head(1)
    members = {}
    for person in people.itertuples():
        folder = f"ADHD200_AAL_TCs_filtfix/{person.site}"
        table = f"{person.site}_phenotypic.csv"
        (run,) = data.glob(f"timeseries/sfnwmrda{person.participant_id}_*")
        members[f"{folder}/{table}"] = (data / "phenotypes" / table).read_bytes()
        members[f"{folder}/{person.participant_id}/{run.stem}"] = gzip.decompress(run.read_bytes())
    return members


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The folder that the catalogue's addresses now lead to. The user's cache is empty."""
    folder = tmp_path / "published"
    folder.mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        for name in (*ACTION_MODELS, "adhd200"):
            item = fetch.CATALOGUE[name]
            files = tuple(replace(f, url=f"http://127.0.0.1:{server.server_port}/{f.name}") for f in item.files)
            monkeypatch.setitem(fetch.CATALOGUE, name, replace(item, files=files))
        monkeypatch.setattr(fetch, "default_folder", lambda: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder
        server.shutdown()


def test_the_sites_tables_give_the_table_of_participants(shared, tmp_path):
    pooled = prepare(shared / "data/adhd200", NO_WEIGHTS, tmp_path)
    found, expected = (
        pd.read_csv(path, sep="\t", dtype={"participant_id": str}).set_index("participant_id").sort_index()
        for path in (pooled.participants, shared / "data/adhd200/participants.tsv")
    )
    agreed = ["site", "diagnosis", "tr"]
    pd.testing.assert_frame_equal(found[agreed], expected[agreed])

    # The tidy table gives a few people another age or sex than their site's own table does.
    tables = pd.concat(pd.read_csv(path, index_col=0) for path in shared.glob("data/adhd200/phenotypes/*.csv"))
    as_published = tables.loc[found.index.astype(int)]
    assert list(found.age) == pytest.approx(list(as_published.Age))
    assert list(found.sex.fillna("")) == list(as_published.Gender.map({0: "F", 1: "M"}).fillna(""))


def test_everything_is_downloaded_and_only_first_filtered_runs_are_audited(shared, published, monkeypatch):
    class Reached(Exception):
        pass

    def audit(pooled, *arguments, **keywords):
        runs = sorted(path.name for path in pooled.participants.with_name("timeseries").iterdir())
        raise Reached(runs, pooled.imaging.embedding.models)

    members = first_of_each_site(shared)
    expected = sorted(name.rpartition("/")[2] for name in members if name.endswith(".1D"))
    for other in (
        "snwmrda1018959_session_1_rest_1",
        "sfnwmrda1018959_session_1_rest_2",
        "sfnwmrda1018959_session_2_rest_1",
    ):
        members[f"ADHD200_AAL_TCs_filtfix/KKI/1018959/{other}_aal_TCs.1D"] = b"another run"
    write_archive(published / ARCHIVE, members)
    for checkpoint in shared.glob("models/action/*.pth.tar"):
        (published / checkpoint.name).symlink_to(checkpoint)
    monkeypatch.setattr(simulate, "simulate", audit)

    ended = CliRunner().invoke(app, ["example"])
    assert isinstance(ended.exception, Reached), ended.output
    runs, models = ended.exception.args
    assert runs == expected
    assert models["gcn"].weights.read_bytes() == (shared / "models/action/Pretrained_GCN_039.pth.tar").read_bytes()
    assert "non-commercial" in ended.output and "North Carolina" in ended.output


def test_a_login_page_in_place_of_the_data_says_how_to_go_on(published):
    (published / ARCHIVE).write_text("<html>Please log in</html>")
    with pytest.raises(InputError, match=r"is a web page.*log in.*fedaudit example --data FILE"):
        fetch.fetch("adhd200")


def test_an_incomplete_copy_is_refused(shared, tmp_path_factory):
    members = first_of_each_site(shared)
    folder = tmp_path_factory.mktemp("archives")
    cut = write_archive(folder / "cut", members)
    cut.write_bytes(cut.read_bytes()[:200_000])
    cases = {
        "Cannot unpack": cut,
        "lacks NYU_phenotypic": write_archive(folder / "a", {k: v for k, v in members.items() if "NYU_" not in k}),
        "anyone at KKI": write_archive(folder / "b", {k: v for k, v in members.items() if "1018959" not in k}),
    }
    for message, archive in cases.items():
        with pytest.raises(InputError, match=message):
            prepare(archive, NO_WEIGHTS, tmp_path_factory.mktemp("work"))


@pytest.mark.slow
def test_the_example_over_flower_finds_the_known_site_effects(shared, tmp_path):
    local = ["--data", str(shared / "data/adhd200"), "--weights", str(shared / "models/action")]
    ended = CliRunner().invoke(app, ["example", *local, "--only", "permanova", "--no-report", "--out", str(tmp_path)])
    assert ended.exit_code == 0, ended.output
    results = read_results(tmp_path / "results.json")
    rows = pd.DataFrame(results.tables["permanova"]).query(
        "term == 'site' and rows == 'all' and adjusted_for == 'none'"
    )
    shares = (100 * rows.set_index("features").adjusted_r2).round(1)
    assert (results.n_participants, shares["transformer"], shares["gcn"]) == (767, 7.7, 21.2)
