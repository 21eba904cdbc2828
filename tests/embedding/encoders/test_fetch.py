import hashlib
import io
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from typer.testing import CliRunner

from fedaudit.cli import app
from fedaudit.embedding.encoders.fetch import CATALOGUE, File, Item, fetch, locate
from fedaudit.errors import InputError

CONTENT = b"hello\n"
GIT_BLOB = "ce013625030ba8dba906f756967f9e9ca394464a"  # echo hello | git hash-object --stdin


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        status, length, body = self.server.answers.get(self.path, (200, len(CONTENT), CONTENT))
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def publisher(monkeypatch):
    """A loopback server, and the item ``toy`` on it: one file for each kind of check."""
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.asked, server.answers = [], {}
        url = f"http://127.0.0.1:{server.server_port}"
        files = (
            File("a", f"{url}/a", sha256=hashlib.sha256(CONTENT).hexdigest()),
            File("b", f"{url}/b", git_blob=GIT_BLOB),
            File("c", f"{url}/c"),
        )
        monkeypatch.setitem(CATALOGUE, "toy", Item("Toy", "CC0", files))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_files_are_fetched_once_and_the_folder_can_be_moved(publisher, tmp_path):
    fetch("toy", tmp_path / "online", progress=True)
    (tmp_path / "online").rename(tmp_path / "offline")
    folder = locate("toy", tmp_path / "offline")
    assert fetch("toy", tmp_path / "offline") == folder
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == dict.fromkeys("abc", CONTENT)
    assert publisher.asked == ["/a", "/b", "/c"]


@pytest.mark.parametrize(
    ("name", "answer", "message"),
    [
        ("a", (200, 5, b"other"), "discarded"),
        ("b", (200, 5, b"other"), "discarded"),
        ("c", (200, 99, CONTENT), "Cannot download"),
        ("c", (403, 0, b""), "403.*copy the folder"),
    ],
)
def test_a_failed_download_leaves_nothing(publisher, tmp_path, name, answer, message):
    publisher.answers[f"/{name}"] = answer
    with pytest.raises(InputError, match=message):
        fetch("toy", tmp_path)
    assert {path.name for path in (tmp_path / "toy").iterdir()} == {done for done in "abc" if done < name}
    with pytest.raises(InputError, match=f"{name} is missing. Run `fedaudit fetch toy`"):
        locate("toy", tmp_path)


def test_a_damaged_file_is_noticed_and_replaced(publisher, tmp_path):
    (fetch("toy", tmp_path) / "b").write_bytes(b"other")
    with pytest.raises(InputError, match=f"instead of {GIT_BLOB}"):
        locate("toy", tmp_path)
    assert (fetch("toy", tmp_path) / "b").read_bytes() == CONTENT
    assert publisher.asked == ["/a", "/b", "/c", "/b"]


def checkpoint():
    stream = io.BytesIO()
    torch.save({"weight": torch.ones(1)}, stream)
    return stream.getvalue()


@pytest.mark.parametrize("page", [b"\xef\xbb\xbf\n<!DOCTYPE html><h1>Blocked</h1>", b'{"error": "blocked"}', b""])
@pytest.mark.parametrize("name", ["config.json", "pytorch_model.bin"])
def test_a_web_filters_page_is_never_kept_in_place_of_a_file_without_a_hash(publisher, tmp_path, name, page):
    CATALOGUE["toy"] = Item("Toy", "CC0", (File(name, f"http://127.0.0.1:{publisher.server_port}/file"),))
    stored = tmp_path / "toy" / name
    publisher.answers["/file"] = (200, len(page), page)
    with pytest.raises(InputError, match="discarded"):
        fetch("toy", tmp_path)
    assert not stored.exists()

    # An earlier release stored such pages.
    stored.write_bytes(page)
    with pytest.raises(InputError, match="Run `fedaudit fetch toy`"):
        locate("toy", tmp_path)
    real = b'{"hidden_size": 8}' if name == "config.json" else checkpoint()
    publisher.answers["/file"] = (200, len(real), real)
    fetch("toy", tmp_path)
    assert stored.read_bytes() == real


def test_other_weights_than_the_known_ones_of_vitmae_111m_are_refused(tmp_path):
    (folder := tmp_path / "vitmae_111M").mkdir()
    (folder / "config.json").write_text('{"hidden_size": 768}')
    (folder / "pytorch_model.bin").write_bytes(checkpoint())
    with pytest.raises(InputError, match="instead of 25f5b52178f7409d"):
        locate("vitmae_111M", tmp_path)


def test_the_atlas_hashes_are_those_of_the_published_files(shared, tmp_path):
    (tmp_path / "atlas").mkdir()
    for file in CATALOGUE["atlas"].files:
        assert file.sha256
        shutil.copyfile(shared / "models/atlas" / file.name, tmp_path / "atlas" / file.name)
    assert locate("atlas", tmp_path) == tmp_path / "atlas"


def test_an_unknown_item_lists_the_known(tmp_path):
    with pytest.raises(InputError, match=r"'brainlm'.*atlas, old_13M, vitmae_111M, vitmae_650M, swift"):
        locate("brainlm", tmp_path)


def test_the_command_shows_licences_and_fetches_only_what_is_named(publisher, tmp_path):
    listed = CliRunner().invoke(app, ["fetch"]).output
    assert "non-commercial" in listed and "GPL-3.0" in listed and not publisher.asked
    assert "Licence: CC0" in CliRunner().invoke(app, ["fetch", "toy", "--to", str(tmp_path)]).output
    assert locate("toy", tmp_path) == tmp_path / "toy"
