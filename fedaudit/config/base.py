"""What study and site files have in common: TOML, strict keys, and paths relative to the file."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

import tomli_w
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator

from fedaudit.errors import InputError


class Settings(BaseModel):
    """A table of a TOML file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _name_the_choices(cls, data: Any) -> Any:
        """Refuse an unknown key with a list of the known ones, which pydantic's own message lacks."""
        if not isinstance(data, dict):
            return data
        unknown = [repr(key) for key in data if key not in cls.model_fields]
        if unknown:
            raise ValueError(f"unknown key {', '.join(unknown)}; the keys are {', '.join(cls.model_fields)}")
        return data

    @classmethod
    def definition(cls, key: str) -> str:
        """What a key means: the description at its field, which templates and messages quote."""
        description = cls.model_fields[key].description
        if description is None:
            raise LookupError(f"{cls.__name__}.{key} has no description")
        return description


def added(default: Any, **details: Any) -> Any:
    """A key that version 1 of the files lacks. ``details`` are those of pydantic's ``Field``.

    While it has its default it is left out of every dump. So the hashes of a study that does not use it stay as they
    were, and with them the stored files that name the study by a hash.
    """
    return Field(default, exclude_if=lambda value: bool(value == default), **details)


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    context = info.context or {}
    return context.get("folder", Path()) / path.expanduser()


LocalPath = Annotated[Path, AfterValidator(_beside_the_file)]
"""A path that, when relative, starts from the folder of the file that names it."""

S = TypeVar("S", bound=Settings)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        advice = ""
        if "twice" in str(error) or "overwrite" in str(error):
            advice = " A [table] or a key may stand only once. Change the lines that are there, and append none."
        raise InputError(f"{path} is not valid TOML: {error}.{advice}") from None


def validate(kind: type[S], data: dict[str, Any], source: Path | None) -> S:
    """Check ``data``, which came from the file ``source``, and list every problem at once."""
    folder = source.absolute().parent if source else Path()
    try:
        return kind.model_validate(data, context={"folder": folder})
    except ValidationError as error:
        lines = [f"{source or 'The settings'} cannot be used:"]
        for problem in error.errors():
            line = problem["msg"].removeprefix("Value error, ")
            if problem["loc"]:
                place = ".".join(map(str, problem["loc"]))
                line = f"{place}: {line}"
            if not isinstance(problem["input"], dict):
                line += f" (got {problem['input']!r})"
            lines.append(f"  {line}")
        raise InputError("\n".join(lines)) from None


def load(kind: type[S], path: Path) -> S:
    """Read and check a TOML file. Raises ``InputError`` with every problem that it has."""
    return validate(kind, read_toml(path), path)


def save(settings: Settings, path: Path) -> None:
    path.write_text(tomli_w.dumps(settings.model_dump(mode="json", exclude_none=True)), encoding="utf-8")
