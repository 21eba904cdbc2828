"""What all commands have in common: help, verbosity and exit codes."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
import typer
from typer.testing import CliRunner

from fedaudit import __version__, errors
from fedaudit.cli import app
from fedaudit.cli.options import command_line
from fedaudit.terminal import EVENTS, Terminal, set_verbosity
from tests.cli.running import fedaudit

ROOT = typer.main.get_command(app)


def commands(command=ROOT, path=()):
    yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*path, name))


COMMANDS = dict(commands())


def help_of(*path):
    ended = CliRunner().invoke(app, [*path, "--help"])
    assert ended.exit_code == 0
    return click.unstyle(ended.output)


@pytest.fixture(autouse=True)
def wide_help(monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 400)


@pytest.fixture(autouse=True)
def usual_verbosity():
    yield
    set_verbosity(quiet=False, verbose=False)


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_help_explains_every_parameter_and_has_examples_that_parse(path):
    text = help_of(*path)
    for parameter in COMMANDS[path].params:
        assert parameter.help and parameter.help in text, f"the help of {parameter.name} is shown as it is written"
    examples = re.findall(r"^ Example: fedaudit (.*)", text, re.MULTILINE)
    assert examples
    for example in examples:
        words = [word for word in shlex.split(example) if word not in ("--quiet", "--help")]
        named = max((name for name in COMMANDS if tuple(words[: len(name)]) == name), key=len)
        assert named[: len(path)] == path
        if "--help" not in example:
            COMMANDS[named].make_context("fedaudit", words[len(named) :])


def test_help_lists_every_command_and_every_exit_code():
    text, manual = help_of(), (Path(__file__).parents[2] / "docs/running.md").read_text()
    assert all(len(re.findall(rf"^. {name}  ", text, re.MULTILINE)) == 1 for name in ROOT.commands)
    for kind in (errors.FedauditError, *errors.FedauditError.__subclasses__()):
        assert f" {kind.exit_code}: " in text and f"\n| {kind.exit_code} |" in manual


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "fedaudit", "init", "site", "--help"]
    loaded = set(re.findall(r"\| +(\w+)", subprocess.run(command, capture_output=True, text=True, check=True).stderr))
    assert "typer" in loaded and not loaded & {"numpy", "pydantic", "flwr", "torch", "cryptography", "matplotlib"}


def test_version_and_errors(tmp_path):
    assert fedaudit(tmp_path, "--version").stdout == f"fedaudit {__version__}\n"
    assert fedaudit(tmp_path, "chekc").returncode == 2
    quiet = fedaudit(tmp_path, "--quiet", "admit", "absent.toml")
    assert quiet.returncode == 2 and quiet.stderr == "Error: Cannot read absent.toml: No such file or directory.\n"
    command = [sys.executable, "-m", "fedaudit", "--verbose", "admit", "absent.toml"]
    verbose = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert verbose.returncode == 2 and "Traceback" in verbose.stderr and verbose.stderr.endswith(quiet.stderr)


def test_verbosity_may_follow_the_command():
    ended = CliRunner().invoke(app, ["admit", "absent.toml", "-q", "--verbose"])
    assert "not both" in str(ended.exception)
    assert "Cannot read -q" in str(CliRunner().invoke(app, ["admit", "--", "-q"]).exception)


def test_a_locale_that_is_not_utf8_is_no_crash(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    script = "import fedaudit.cli as cli; cli.app = lambda **_: print('ε'); cli.main()"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b"\\u03b5\n"


@pytest.mark.parametrize(
    ("mode", "expected"),
    [({}, r"\[b]note\nWaiting\n"), ({"quiet": True}, ""), ({"verbose": True}, r"\S+ \S+ \[b]note\n\S+ \S+ Waiting\n")],
)
def test_a_log_gets_plain_lines(capsys, monkeypatch, mode, expected):
    monkeypatch.setitem(os.environ, "FORCE_COLOR", "1")
    set_verbosity(**{"quiet": False, "verbose": False, **mode})
    with Terminal() as terminal:
        terminal.say("[b]note")
        terminal.status("Waiting")
        terminal.status("Waiting")
    assert re.fullmatch(expected, capsys.readouterr().err)


def test_a_printed_command_keeps_names_as_text():
    assert shlex.split(command_line("node", Path("-a b; $(c)/site.toml"))) == [
        "fedaudit",
        "node",
        "./-a b; $(c)/site.toml",
    ]


def test_a_parent_process_learns_the_status_and_the_failure_from_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv(EVENTS, str(tmp_path / "events"))
    Terminal(quiet=True).status("Waiting\nfor north")
    ended = fedaudit(tmp_path, "admit", "absent.toml")
    status, failure = map(json.loads, (tmp_path / "events").read_text().splitlines())
    assert status == {"status": "Waiting\nfor north"}
    assert (failure["kind"], failure["exit_code"]) == ("InputError", 2)
    assert ended.stderr == f"Error: {failure['error']}\n"


INTERRUPTED_IMPORT = """
import importlib.abc, os, signal, sys

class Interrupting(importlib.abc.MetaPathFinder):
    def find_spec(self, name, *_):
        if name == "{module}":
            try:
                os.kill(os.getpid(), signal.SIGINT)
            except BaseException:
                {then}

sys.meta_path.insert(0, Interrupting())
sys.argv = ["fedaudit", "demo"]
from fedaudit.__main__ import main
main()
"""


@pytest.mark.parametrize("module", ["typer", "numpy"], ids=["before the command", "in the command"])
@pytest.mark.parametrize("then", ["raise", "raise ImportError('initialization failed')"], ids=["plain", "disguised"])
def test_ctrl_c_during_an_import_prints_one_word(tmp_path, module, then):
    script = INTERRUPTED_IMPORT.format(module=module, then=then)
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "Interrupted.\n")


def test_running_out_of_memory_is_not_called_a_bug(tmp_path):
    script = "import numpy, fedaudit.cli as cli; cli.app = lambda **_: numpy.empty(10**17); cli.main()"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and "out of memory" in done.stderr and "bug" not in done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "simulate --participants p.tsv --out audit --only cohort --only permanova",
        "example --data absent --weights absent --only=cohort --only=permanova",
        "plan 80 120 --epsilon 2 --only permanova --only classifiers",
        "export site.toml x --out x.tsv --columns site --columns age",
    ],
)
def test_a_list_that_is_given_twice_is_pointed_out(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(app, line.split()).stderr.count("once, with commas") == 1
