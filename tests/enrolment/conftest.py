"""A study and three nodes with synthetic feature tables, set up by the commands themselves."""

import re
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from fedaudit.cli import app
from fedaudit.config.editing import editing, table_at
from fedaudit.processes import free_port
from tests.consortium import column_names, embeddings, people

STUDY, INVITATION, SITE = "trial/study.toml", "trial/invitation.json", "n0/site.toml"
NODES = ("n0", "n1", "n2")


def fedaudit(*arguments):
    ended = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert ended.exit_code == 0, ended.output
    return ended.output


def edit(path, *table, **settings):
    with editing(Path(path)) as document:
        table_at(document, *table).update(settings)


def approval_code_in(output):
    return re.search(r"Approval code: (\S+)", output)[1]


def files_here():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def write_data(rng, sizes=(60, 66, 72), width=12):
    frame = people(rng, sizes)
    x = embeddings(rng, frame, width)
    pd.DataFrame(x, index=frame.participant_id, columns=column_names(x)).to_csv("x.tsv", sep="\t")
    for site, rows in frame.groupby("site"):
        rows.drop(columns="site").to_csv(f"{site}.csv", index=False)


def invite_again(*options):
    code = approval_code_in(fedaudit("invite", STUDY, "--force", *options))
    for node in NODES:
        fedaudit("join", f"{node}/site.toml", INVITATION, "--force")
    return code


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def joined(here, rng):
    """Every node has unpacked the invitation, and none has approved. Gives the approval code."""
    write_data(rng)
    fedaudit("init", "study", "trial", f"127.0.0.1:{free_port()}")
    edit(STUDY, features=["x"], analyses=["permanova"])
    for number, node in enumerate(NODES):
        fedaudit("init", "site", node, f"S{number}=S{number}.csv")
        edit(f"{node}/site.toml", "data", "features", x="../x.tsv")
        fedaudit("admit", STUDY, f"{node}/{node}.request.json")
    return invite_again()
