"""Packages outside the tree, installed for the length of one test."""

import importlib
import os
import re
import sys
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def code_of(page, number=0):
    """A block of Python on a page of the manual, by default the first."""
    return re.findall(r"^```python[^\n]*\n(.*?)^```$", (DOCS / page).read_text(encoding="utf-8"), re.M | re.S)[number]


def install(tmp_path, monkeypatch, code, group, name, attribute):
    """Install ``code`` as the package fedaudit-NAME 1.0, which offers its ``attribute`` as an entry point.

    Child processes find it too. Nothing is imported here, and after the test the module and all plug-ins that were
    loaded are forgotten. Returns the module's name.
    """
    module = f"fedaudit_{name}"
    folder = tmp_path / f"installed-{name}"
    about = folder / f"{module}-1.0.dist-info"
    about.mkdir(parents=True)
    (folder / f"{module}.py").write_text(code, encoding="utf-8")
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: fedaudit-{name}\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text(f"[{group}]\n{name} = {module}:{attribute}\n")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)

    # Setting the entry before deleting it makes monkeypatch remove whatever the test imports under this name.
    monkeypatch.setitem(sys.modules, module, None)
    del sys.modules[module]
    for registry in _registries():
        monkeypatch.setattr(registry, "_loaded", dict(registry._loaded))
    return module


def _registries():
    from fedaudit.plugins import Registry

    for module in ("fedaudit.harmonizers.registry", "fedaudit.analyses.registry"):
        for value in vars(importlib.import_module(module)).values():
            if isinstance(value, Registry):
                yield value
