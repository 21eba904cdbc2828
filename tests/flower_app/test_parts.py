"""The app's folder, its ClientApp and its courier, without a SuperLink."""

import tomllib
from types import SimpleNamespace

import pytest
from flwr.app import Context, Error, Message, MessageType, RecordDict
from flwr.common.config import validate_config
from flwr.supercore.task_identity import TaskIdentity

from fedaudit.errors import InputError
from fedaudit.flower_app import client, courier, doorstep
from fedaudit.flower_app.courier import Courier
from fedaudit.flower_app.parcel import Parcel
from fedaudit.flower_app.run_config import RunConfig, write_project
from fedaudit.transport.letters import path_of
from tests.transport.conftest import Network
from tests.transport.test_network import deploy

SECRET = "sub-P00007X"


@pytest.fixture(autouse=True)
def within_a_run(monkeypatch):
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)


def test_the_folder_is_a_valid_app_without_code_or_dependencies(tmp_path):
    path = write_project(tmp_path / "app")
    project = tomllib.loads(path.read_text())
    assert validate_config(project, project_dir=path.parent)[:2] == (True, [])
    assert project["project"]["dependencies"] == [] and list(path.parent.iterdir()) == [path]
    path.write_text("edited")
    with pytest.raises(InputError, match="exists already"):
        write_project(path.parent)
    assert path.read_text() == "edited"


def test_the_run_config_becomes_the_arguments_of_serve(tmp_path):
    defaults = tomllib.loads(write_project(tmp_path).read_text())["tool"]["flwr"]["app"]["config"]
    settings = defaults | {"study": "/a b/study.toml", "out": "/out", "without": "north, -x", "report": False}
    arguments = RunConfig.parse(settings).arguments_of_serve(tmp_path)
    assert arguments == [
        "/a b/study.toml",
        "--out=/out",
        f"--mailbox={tmp_path}",
        "--without=north",
        "--without=-x",
        "--no-report",
    ]
    for key, value in (("study", ""), ("out", "relative"), ("force", "false")):
        with pytest.raises(InputError, match=f"run config's {key}"):
            RunConfig.parse(settings | {key: value})


def reply_of_client_app(parcel, **node_config):
    message = Message(parcel.packed(), 7, MessageType.QUERY)
    reply = client.app(message, Context(1, 7, node_config, RecordDict(), {}))
    assert not reply.has_error()
    return reply.content


@pytest.mark.parametrize("error", [KeyError(SECRET), InputError(SECRET)])
def test_the_text_of_an_exception_stays_in_the_supernodes_log(monkeypatch, capsys, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(doorstep, "hand_in", fail)
    assert reply_of_client_app(Parcel(b"letter"), **{client.SITE_KEY: "site.toml"}) == Parcel().packed()
    assert SECRET in capsys.readouterr().err


def test_a_supernode_without_a_site_says_nothing():
    assert reply_of_client_app(Parcel()) == Parcel().packed()


def test_a_forged_letter_gets_no_answer(tmp_path, rng, capfd):
    site = {client.SITE_KEY: str(deploy(tmp_path, rng).site_files["S0"])}
    asked = Parcel.unpacked(reply_of_client_app(Parcel(), **site))
    assert asked.address.startswith("to-S0-") and not asked.letter
    assert Parcel.unpacked(reply_of_client_app(Parcel(b"no letter"), **site)) == asked
    assert "Ignored" in capfd.readouterr().err


class FakeGrid:
    """One SuperNode, whose replies the test writes."""

    def __init__(self):
        self.sent = []
        self._replies = []

    def get_node_ids(self):
        return [7]

    def push_messages(self, messages):
        (message,) = messages
        message.metadata.__dict__["_message_id"] = f"message {len(self.sent)}"
        self.sent.append(message)
        return [message.metadata.message_id]

    def pull_messages(self, _):
        replies, self._replies = self._replies, []
        return replies

    def reply(self, content, to=-1):
        self._replies.append(
            Message(content if isinstance(content, Error) else content.packed(), reply_to=self.sent[to])
        )

    def letters(self):
        return [Parcel.unpacked(message.content).letter for message in self.sent]


@pytest.fixture
def post(tmp_path, monkeypatch):
    """A courier that has found the SuperNode of A, and has sent it the letter ``first``."""
    network = Network(tmp_path)
    post = SimpleNamespace(grid=FakeGrid(), said=[], now=0)
    monkeypatch.setattr(courier, "time", SimpleNamespace(monotonic=lambda: post.now))
    post.letter, post.answer = (
        path_of(tmp_path, by, "A", network.keys["A"].public_key()) for by in ("coordinator", "node")
    )
    post.letter.write_bytes(b"first")
    post.courier = Courier(post.grid, network.study, tmp_path, post.said.append)
    post.courier.do_rounds(["A"])
    post.grid.reply(Parcel(address=post.letter.name))
    post.courier.do_rounds(["A"])
    assert post.grid.letters() == [b"", b"first"] and not post.courier.is_idle
    return post


def test_a_letter_that_is_answered_is_not_sent_again(post):
    post.grid.reply(Parcel(b"answer", post.letter.name))
    post.courier.do_rounds(["A"])
    assert post.answer.read_bytes() == b"answer" and post.courier.is_idle
    post.now = 10**6
    post.courier.do_rounds(["B"])
    assert post.grid.letters() == [b"", b"first"]


@pytest.mark.parametrize("reply", [None, Parcel(), Error(2, SECRET)], ids=["lost", "empty", "error"])
def test_a_letter_is_sent_again_after_a_while_if_its_node_is_still_awaited(post, reply):
    if reply:
        post.grid.reply(reply)
    post.courier.do_rounds(["A"])
    assert post.grid.letters() == [b"", b"first"]
    post.now = 20 if reply else 600
    post.courier.do_rounds(["A"])
    assert post.grid.letters() == [b"", b"first", b"first"]
    assert not post.answer.exists() and SECRET not in " ".join(post.said)


def test_a_link_in_a_shared_mailbox_sends_no_file_of_the_coordinators_host(post, tmp_path):
    (tmp_path / "private").write_text(SECRET)
    post.letter.unlink()
    post.letter.symlink_to(tmp_path / "private")
    post.courier.do_rounds(["A"])
    assert post.grid.letters() == [b"", b"first"]


def test_a_late_answer_does_not_replace_the_present_one(post):
    post.letter.write_bytes(b"the second")
    post.courier.do_rounds(["A"])
    post.grid.reply(Parcel(b"present", post.letter.name), to=2)
    post.grid.reply(Parcel(b"late", post.letter.name), to=1)
    post.courier.do_rounds(["A"])
    assert post.answer.read_bytes() == b"present"
