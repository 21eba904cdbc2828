"""The manual's list of what the default node takes from inside Flower is true, and the stock app takes nothing."""

import ast
import importlib
import re
from pathlib import Path

import fedaudit

PACKAGE = Path(fedaudit.__file__).parent
PUBLIC = ("flwr.app", "flwr.clientapp", "flwr.serverapp")


def syntax_in(folder):
    return [node for path in (PACKAGE / folder).glob("*.py") for node in ast.walk(ast.parse(path.read_text()))]


def imports_in(folder):
    """Each module of Flower or uvicorn, with each name that is taken from it."""
    found = set()
    for node in syntax_in(folder):
        if isinstance(node, ast.ImportFrom):
            found |= {(node.module, alias.name) for alias in node.names}
        elif isinstance(node, ast.Import):
            found |= {(alias.name, "*") for alias in node.names}
    return {(module, name) for module, name in found if module.partition(".")[0] in ("flwr", "uvicorn")}


def is_public(module, name):
    return module in PUBLIC and name in importlib.import_module(module).__all__


def foreign_attributes(nodes):
    """The attributes that are set on another object than ``self``, and its hidden ones that are used at all."""
    found = set()
    for node in nodes:
        if isinstance(node, ast.Attribute) and not ast.unparse(node).startswith("self."):
            if isinstance(node.ctx, ast.Store) or re.match(r"_[a-z]", node.attr):
                found.add(node.attr)
        elif isinstance(node, ast.Subscript) and ast.unparse(node.value).endswith(".__dict__"):
            found.add(node.slice.value)
    return found


def rows_of(header):
    """The names in backticks, for each cell of each row of the manual's table with this header."""
    table = (PACKAGE.parent / "docs/flower.md").read_text().partition(f"| {header} |")[2].partition("\n\n")[0]
    return [[re.findall(r"`(.+?)`", cell) for cell in line.split("|")[1:]] for line in table.splitlines()[2:]]


def test_the_manual_lists_every_private_name_and_no_other():
    used = {entry for entry in imports_in("transport/flower") if not is_public(*entry)}
    assert used == {(row[0][0], name) for row in rows_of("Module") for name in row[1]} != set()


def test_the_manual_lists_every_patch_and_no_other():
    listed = {name for row in rows_of("What is set from outside") for name in row[0]}
    assert foreign_attributes(syntax_in("transport/flower")) == listed != set()


def test_the_stock_app_uses_the_public_api_alone():
    used = imports_in("flower_app")
    assert used and all(is_public(*entry) for entry in used)
    assert not [name for name in foreign_attributes(syntax_in("flower_app")) if name.startswith("_")]
