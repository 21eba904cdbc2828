"""What study and site files have in common: TOML, strict keys, and paths relative to the file."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

import tomli_w
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator

from fedaudit.errors import InputError


class Settings(BaseModel):
    """A table of a TOML file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _name_the_choices(cls, data: Any) -> Any:
        if isinstance(data, dict) and (unknown := [key for key in data if key not in cls.model_fields]):
            raise ValueError(f"unknown key {', '.join(map(repr, unknown))}; the keys are {', '.join(cls.model_fields)}")
        return data


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return (info.context or {}).get("folder", Path()) / path.expanduser()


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
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def validate(kind: type[S], data: dict[str, Any], source: Path | None) -> S:
    """Check ``data``, which came from the file ``source``, and list every problem at once."""
    try:
        return kind.model_validate(data, context={"folder": source.absolute().parent if source else Path()})
    except ValidationError as error:
        lines = [f"{source or 'The settings'} cannot be used:"]
        for problem in error.errors():
            place = ".".join(map(str, problem["loc"]))
            text = problem["msg"].removeprefix("Value error, ")
            got = "" if isinstance(problem["input"], dict) else f" (got {problem['input']!r})"
            lines.append(f"  {place + ': ' if place else ''}{text}{got}")
        raise InputError("\n".join(lines)) from None


def load(kind: type[S], path: Path) -> S:
    return validate(kind, read_toml(path), path)


def save(settings: Settings, path: Path) -> None:
    path.write_text(tomli_w.dumps(settings.model_dump(mode="json", exclude_none=True)), encoding="utf-8")
