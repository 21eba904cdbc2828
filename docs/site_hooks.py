"""Hooks for MkDocs, which add to the built manual the pages that are not in docs/.

The links of the manual are written for a repository browser, where they reach files such as ``../sites/site.toml``.
Here each such file becomes a page, and the links are changed to match. The command reference is made from the commands.
"""

import re
from pathlib import Path

import typer
from mkdocs.structure.files import File, InclusionLevel

from fedaudit.cli import app

ROOT = Path(__file__).parents[1]
TOP_PAGES = ["README.md", "CONTRIBUTING.md", "SECURITY.md"]
NOTEBOOK = "examples/adhd200.ipynb"
"""It is offered as a download."""
SHOWN_FILES = {
    "CITATION.cff": "yaml",
    "LICENSE": "text",
    "NOTICE": "text",
    "coordinator/fedaudit-serve@.service": "ini",
    "coordinator/study.toml": "toml",
    "sites/embed.sbatch": "sh",
    "sites/fedaudit-node@.service": "ini",
    "sites/fedaudit.def": "text",
    "sites/site.toml": "toml",
}
"""The other files that the manual links to, each with the language in which it is highlighted."""


def on_files(files, config):
    for name in (*TOP_PAGES, NOTEBOOK):
        files.append(File.generated(config, name, abs_src_path=str(ROOT / name)))
    for name, language in SHOWN_FILES.items():
        text = (ROOT / name).read_text(encoding="utf-8")
        page = f"# {name}\n\n```{language}\n{text}```\n"
        files.append(File.generated(config, f"{name}.md", content=page, inclusion=InclusionLevel.NOT_IN_NAV))
    files.append(File.generated(config, "commands.md", content=_command_reference()))
    return files


def on_page_markdown(markdown, **_):
    """In the built manual, docs/ and the top of the repository are one folder."""
    markdown = re.sub(r"\]\((\.\./|docs/)", "](", markdown)
    for name in SHOWN_FILES:
        markdown = markdown.replace(f"]({name})", f"]({name}.md)")
    return markdown


def _command_reference():
    sections = ["# Commands", "This page is made from the commands' own `--help`."]
    sections += _sections(typer.main.get_command(app), "fedaudit")
    return "\n\n".join(sections)


def _sections(command, name):
    """The paragraphs that describe a command, and then those of the commands under it."""
    yield f"## {name}"
    yield re.sub(r"^Example: (.*)$", r"```sh\n\1\n```", command.help, flags=re.MULTILINE)
    rows = [_row(parameter) for parameter in command.params]
    if rows:
        yield "\n".join(["| Argument or option | Meaning |", "|---|---|", *rows])
    for word, inner in getattr(command, "commands", {}).items():
        yield from _sections(inner, f"{name} {word}")


def _row(parameter):
    if parameter.param_type_name == "argument":
        usage = parameter.metavar or parameter.name.upper()
    elif parameter.is_flag:
        usage = parameter.opts[0]
    else:
        usage = f"{parameter.opts[0]} {parameter.metavar or parameter.name.upper()}"

    meaning = parameter.help or ""
    if parameter.required:
        meaning += " Required."
    elif parameter.default:
        meaning += f" Default: `{parameter.default}`."
    return f"| `{usage}` | {meaning} |"
