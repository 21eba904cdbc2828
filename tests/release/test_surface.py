"""What programs may rely on. A line of surface.txt is never changed or removed; new names get new lines."""

import inspect
from pathlib import Path

import typer
from pydantic import BaseModel

import fedaudit
from fedaudit.analyses.registry import ANALYSES
from fedaudit.cli import app
from fedaudit.config.base import Settings
from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.embedding.encoders.plugin import PLUGIN_GROUP
from fedaudit.extend import analyses, harmonizers
from fedaudit.harmonizers.registry import HARMONIZERS
from fedaudit.report import tables  # noqa: F401  # its findings are tables too
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    yield f"python {name}"
    for place, own in enumerate(parameters):
        position = "keyword" if own.kind is own.KEYWORD_ONLY else place
        yield f"python {name}({position}: {own.replace(annotation=own.empty)})"


def python_names():
    yield from (f"python {name}" for name in fedaudit.__all__)
    for name in ("audit", "load", "predict", "Harmonizer"):
        yield from signature(name, getattr(fedaudit, name))
    for kind in (fedaudit.Audit, fedaudit.Harmonizer):
        for name, member in vars(kind).items():
            if not name.startswith("_"):
                path = f"{kind.__name__}.{name}"
                yield from signature(path, member) if callable(member) else [f"python {path}"]


EXTENSION_MEMBERS = {
    "Analysis": ["rules", "section", "references", "releases", "compute", "charts", "methods"],
    "Federation": ["view", "sizes", "sum", "each", "note"],
    "Group": ["features"],
    "Moments": ["total", "squares", "products"],
    "Results": ["rows"],
    "Scope": ["view"],
    "LocationScaleHarmonizer": [name for name in vars(harmonizers.LocationScaleHarmonizer) if name[0] != "_"],
}
"""The methods and class attributes that the reference documents. The classes' others are internal."""
MADE_BY_PLUGINS = {"Chart", "Observation", "OfView", "SiteMoments", "Values"}


def extension_names():
    for module in (analyses, harmonizers):
        for name in module.__all__:
            thing = getattr(module, name)
            path = f"{module.__name__.removeprefix('fedaudit.')}.{name}"
            yield f"python {path}"
            if inspect.isfunction(thing) or name in MADE_BY_PLUGINS:
                yield from signature(path, thing)
            for member in EXTENSION_MEMBERS.get(name, ()):
                yield f"python {path}.{member}"
                if inspect.isfunction(getattr(thing, member)):
                    yield from signature(f"{path}.{member}", getattr(thing, member))


def commands(command, name):
    yield f"command {name}"
    arguments = [own for own in command.params if own.param_type_name == "argument"]
    for own in command.params:
        for word in [f"<{arguments.index(own)}>"] if own in arguments else own.opts:
            kind = "flag" if getattr(own, "is_flag", False) else "required" if own.required else f"= {own.default}"
            yield f"command {name} {word} {kind}"
    for inner, own in getattr(command, "commands", {}).items():
        yield from commands(own, f"{name} {inner}")


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in getattr(annotation, "__args__", ()):
        yield from models_in(inner)


def keys(model, name):
    for key, field in model.model_fields.items():
        yield f"{name}.{key}"
        for inner in models_in(field.annotation):
            if issubclass(inner, Settings) == issubclass(model, Settings):
                yield from keys(inner, f"{name}.{key}")


def findings(kind):
    for own in kind.__subclasses__():
        if hasattr(own, "table") and own.__module__.startswith("fedaudit."):
            yield from (f"table {own.table}.{column}" for column in own.model_fields)
        yield from findings(own)


def surface():
    return {
        *python_names(),
        *extension_names(),
        *commands(typer.main.get_command(app), "fedaudit"),
        *keys(Study, "key study"),
        *keys(Site, "key site"),
        *keys(Results, "key results"),
        *findings(TableRow),
        *(f"analysis {name}" for name in ANALYSES.built_in),
        *(f"entry point {group}" for group in (PLUGIN_GROUP, ANALYSES.group, HARMONIZERS.group)),
    }


def test_the_public_surface_is_the_pinned_one():
    pinned = set(Path(__file__).with_name("surface.txt").read_text().splitlines())
    assert not pinned - surface(), "programs rely on these"
    assert not surface() - pinned, "add these to surface.txt if they are meant to be public for good"
