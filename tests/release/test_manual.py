"""The manual's links, and the lists in it that must match the code."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

import fedaudit
from fedaudit.extend import analyses, harmonizers
from fedaudit.inputs.account import GROUPS, MISSING_VALUES, UNDECLARED_GROUPS
from fedaudit.results.notes import NOT_COMPUTED, UNKNOWN
from tests.release.test_surface import EXTENSION_MEMBERS

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def anchors_of(page):
    """As a repository browser makes them. ``mkdocs build --strict`` checks those of the built manual."""
    headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def names_in_first_column(page, heading):
    """The names in backticks, in the first column of the tables under a heading."""
    section = read(page).split(f"\n## {heading}\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return re.findall(r"`(\w+)`", " ".join(cells))


def note_codes_in(module):
    """The codes in its calls of ``federation.note(code, text)`` and ``Note(code=...)``."""
    for call in ast.walk(ast.parse(read(module))):
        if not isinstance(call, ast.Call):
            continue
        called = ast.unparse(call.func)
        if called.endswith("federation.note"):
            yield ast.literal_eval(call.args[0])
        elif called == "Note":
            for keyword in call.keywords:
                if keyword.arg == "code" and isinstance(keyword.value, ast.Constant):
                    yield keyword.value.value


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            assert anchor in anchors_of(file), target


def test_the_architecture_lists_the_packages_in_the_order_of_their_layers():
    layers = tomllib.loads(read("pyproject.toml"))["tool"]["importlinter"]["contracts"][0]["layers"]
    packages = re.findall(r"\w+", " ".join(layers))
    packages.remove("__main__")
    assert names_in_first_column("docs/architecture.md", "The packages") == packages


def test_the_files_that_the_architecture_names_exist():
    paths = re.findall(r"`(\w+/[\w/.]*)`", read("docs/architecture.md"))
    assert "disclosure/gate.py" in paths
    assert [path for path in paths if not (ROOT / "fedaudit" / path).exists()] == []


def test_the_reference_has_every_public_name_and_only_the_public_members():
    page = read("docs/api.md")
    members = dict(re.findall(r"^::: (\S+)\n(?: +options:\n +members: \[(.*)\])?", page, re.MULTILINE))
    for name in fedaudit.__all__:
        assert f"fedaudit.{name}" in members
    assert set(members["fedaudit.Audit"].split(", ")) == {name for name in vars(fedaudit.Audit) if name[0] != "_"}
    for module in (analyses, harmonizers):
        for name in module.__all__:
            if name.isupper():
                assert f"| `{name}` |" in page
            else:
                assert members[f"{module.__name__}.{name}"] == ", ".join(EXTENSION_MEMBERS.get(name, ()))


def test_the_manual_has_every_code_of_a_note_and_no_other():
    codes = {NOT_COMPUTED, UNKNOWN, GROUPS, MISSING_VALUES, UNDECLARED_GROUPS}
    for module in ROOT.glob("fedaudit/**/*.py"):
        codes.update(note_codes_in(module))
    assert set(names_in_first_column("docs/report.md", "Notes")) == codes


def test_the_citation_has_the_packages_version():
    assert f"\nversion: {fedaudit.__version__}\n" in read("CITATION.cff")
