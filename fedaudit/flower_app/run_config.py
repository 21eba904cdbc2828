"""The app's folder, which is one file, and the settings in it that ``flwr run --run-config`` overrides."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedaudit import __version__
from fedaudit.errors import InputError

PROJECT_FILE = "pyproject.toml"
_PROJECT = """\
# fedaudit as a Flower app. It holds no code: the SuperLink and each SuperNode run the fedaudit that they have.

[project]
name = "fedaudit"
version = "{version}"
description = "A federated audit of site effects"
license = "Apache-2.0"
# Left empty, so that there is nothing for Flower to install.
dependencies = []

[tool.flwr.app]
publisher = "fedaudit"

[tool.flwr.app.components]
serverapp = "fedaudit.flower_app.server:app"
clientapp = "fedaudit.flower_app.client:app"

# The options of `fedaudit serve`. Paths are absolute, and on the SuperLink's host. SuperNodes can read these settings.
[tool.flwr.app.config]
study = ""       # Required: the study file.
out = ""         # Required: the output folder.
force = false    # Whether to replace the results that it holds.
report = true    # Whether to draw the coordinator's report.
without = ""     # Nodes to go on without, with commas between them.
mailbox = ""     # A mailbox for sites that have neither a SuperNode nor a way to dial.
"""


def write_project(folder: Path) -> Path:
    """Write the app's one file into ``folder``, and return its path. A file that is there is not replaced."""
    path = folder / PROJECT_FILE
    if path.exists():
        raise InputError(f"{path} exists already. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(_PROJECT.format(version=__version__), encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return path


@dataclass(frozen=True)
class RunConfig:
    study: Path
    out: Path
    force: bool
    report: bool
    without: tuple[str, ...]
    mailbox: Path | None

    @classmethod
    def parse(cls, settings: Mapping[str, object]) -> Self:
        without = [name.strip() for name in str(settings.get("without", "")).split(",")]
        return cls(
            study=_path(settings, "study"),
            out=_path(settings, "out"),
            force=_switch(settings, "force", default=False),
            report=_switch(settings, "report", default=True),
            without=tuple(name for name in without if name),
            mailbox=_path(settings, "mailbox") if settings.get("mailbox") else None,
        )

    def arguments_of_serve(self, mailbox: Path) -> list[str]:
        """All but ``--force``, which only the first call may have."""
        arguments = [str(self.study), f"--out={self.out}", f"--mailbox={mailbox}"]
        arguments += [f"--without={node}" for node in self.without]
        if not self.report:
            arguments.append("--no-report")
        return arguments


def _path(settings: Mapping[str, object], key: str) -> Path:
    path = Path(str(settings.get(key, "")))
    if not path.is_absolute():
        raise InputError(
            f"The run config's {key} must be an absolute path on the SuperLink's host. "
            f"Set it in {PROJECT_FILE}, or with --run-config \"{key}='/...'\"."
        )
    return path


def _switch(settings: Mapping[str, object], key: str, default: bool) -> bool:
    value = settings.get(key, default)
    if not isinstance(value, bool):
        raise InputError(f"The run config's {key} must be true or false, without quotes.")
    return value
