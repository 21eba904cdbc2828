"""Help as plain text. It starts quickly, keeps [brackets], and leaves examples on one line to be copied."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, get_args, get_type_hints

from typer.core import TyperCommand, TyperGroup, TyperOption
from typer.models import ArgumentInfo

if TYPE_CHECKING:
    import click

ROLES = {
    "To try it on one machine": ("demo", "simulate"),
    "To start": ("init",),
    "For the coordinator": ("admit", "invite", "serve", "report"),
    "For a site": ("join", "fetch", "embed", "check", "approve", "node", "ledger"),
}
_EXAMPLES = {"node": ["fedaudit node kki/site.toml"], "serve": ["fedaudit serve adhd/study.toml --out results"]}
"""For commands whose docstring has none."""
_OTHERS = "With the results"
_EXAMPLE = "Example: "
_WIDTH = 100
_VERBOSITY = ("-q", "--quiet", "-v", "--verbose")


def _parts(command: click.Command) -> tuple[list[str], list[str]]:
    """The paragraphs of a command's docstring, and its examples."""
    paragraphs = [" ".join(part.split()) for part in inspect.cleandoc(command.help or "").split("\n\n")]
    examples = [part.removeprefix(_EXAMPLE) for part in paragraphs if part.startswith(_EXAMPLE)]
    return [part for part in paragraphs if not part.startswith(_EXAMPLE)], examples or _EXAMPLES.get(
        str(command.name), []
    )


def _rows(command: click.Command, context: click.Context, kind: str) -> list[tuple[str, str]]:
    # Under click 8.5, typer loses an argument's help on its way from the annotation.
    hints = get_type_hints(command.callback, include_extras=True) if command.callback else {}
    rows = []
    for parameter in (own for own in command.get_params(context) if own.param_type_name == kind):
        if kind == "argument":
            (info,) = (own for own in get_args(hints[str(parameter.name)]) if isinstance(own, ArgumentInfo))
            rows.append((parameter.metavar or str(parameter.name).upper(), info.help or ""))
        elif isinstance(parameter, TyperOption) and not parameter.hidden:
            names = ", ".join(sorted(parameter.opts, key=len))
            value = "" if parameter.is_flag else f" {parameter.make_metavar(context)}"
            shows_default = parameter.show_default and parameter.default and not parameter.is_flag
            extra = " Required." if parameter.required else f" Default: {parameter.default}" if shows_default else ""
            rows.append((names + value, f"{parameter.help or ''}{extra}"))
    return rows


def _by_role(group: click.Group, context: click.Context) -> dict[str, list[tuple[str, str]]]:
    summaries = {name: _parts(command)[0][0] for name, command in group.commands.items()}
    if context.parent:
        return {"Commands": list(summaries.items())}
    roles = {role: [(n, summaries.pop(n)) for n in names if n in summaries] for role, names in ROLES.items()}
    return roles | {_OTHERS: list(summaries.items())}


def _write_help(command: click.Command, context: click.Context, formatter: click.HelpFormatter) -> None:
    paragraphs, examples = _parts(command)
    command.format_usage(context, formatter)
    formatter.write_paragraph()
    formatter.write_text("\n\n".join(paragraphs))
    sections = {
        **(_by_role(command, context) if isinstance(command, TyperGroup) else {}),
        "Arguments": _rows(command, context, "argument"),
        "Options": _rows(command, context, "option"),
    }
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)
    if examples:
        with formatter.section("Examples"):
            formatter.write("".join(f"  {example}\n" for example in examples))
    if command.epilog:
        formatter.write(f"\n{command.epilog}\n")


class Command(TyperCommand):
    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write_help(self, ctx, formatter)


class Group(TyperGroup):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The verbosity may also be given after the command."""
        if not ctx.parent:
            end = args.index("--") if "--" in args else len(args)
            args = sorted(args[:end], key=lambda word: word not in _VERBOSITY) + args[end:]
        return super().parse_args(ctx, args)

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write_help(self, ctx, formatter)


PLAIN: dict[str, Any] = {
    "cls": Group,
    "add_completion": False,
    "no_args_is_help": True,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
    "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": _WIDTH},
}
"""The arguments of a ``Typer`` that has this help."""
