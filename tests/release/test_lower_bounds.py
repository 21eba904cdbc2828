"""The oldest typer that ``pyproject.toml`` allows works with the click that is installed."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest


@pytest.mark.slow  # It downloads that typer.
def test_help_and_usage_errors_work_with_the_oldest_typer(tmp_path):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (oldest,) = [line.replace(">=", "==") for line in project["dependencies"] if line.startswith("typer>=")]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path, oldest], check=True
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}

    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)

    assert python("-c", "import typer; print(typer.__file__)").stdout.startswith(str(tmp_path))
    for arguments in (["--help"], ["simulate", "--help"], ["init", "site", "--help"]):
        assert python("-m", "fedaudit", *arguments).returncode == 0
    without_its_file = python("-m", "fedaudit", "node")
    assert without_its_file.returncode == 2 and "Missing argument" in without_its_file.stderr
