"""The base class of all settings and records, and messages that name a wrong key and its remedy."""

import difflib
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from pacssl.utils.errors import InputError

Model = TypeVar("Model", bound=BaseModel)


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,  # a job imports many models, and uses few
    )


class Flagged(Settings):
    """Settings with flags, whose help is read from the source. That is too slow for all."""

    model_config = ConfigDict(use_attribute_docstrings=True)


@dataclass(frozen=True)
class Flag:
    """In a field's `Annotated`: the command line has it too, with its docstring as the help."""

    metavar: str | tuple[str, ...] | None = None
    name: str | None = None
    """Unset: the field's, with hyphens."""


def validated(model: type[Model], given: Any, where: str = "", also: tuple[str, ...] = ()) -> Model:
    """`where` prefixes the keys; `also` lists keys that the caller has handled, as suggestions."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        faults = (where + _describe(model, fault, also) for fault in error.errors())
        raise InputError("\n".join(dict.fromkeys(faults))) from None


def _describe(model: type[BaseModel], fault: Any, also: tuple[str, ...]) -> str:
    path = fault["loc"]
    key = ".".join(map(str, path))
    if fault["type"] == "extra_forbidden":
        known = _keys(model, path[:-1]) + [
            k.rpartition(".")[2] for k in also if k.rpartition(".")[0] == key.rpartition(".")[0]
        ]
        close = difflib.get_close_matches(str(path[-1]), known, n=1)
        remedy = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(known)}."
        return f"{key}: unknown key. {remedy}"
    if fault["type"] == "missing":
        return f"{key}: this key is required."
    if fault["type"] == "string_pattern_mismatch":
        return f"{key}: {fault['input']!r} names a folder, so keep to A-Z, a-z, 0-9, _, . and -."
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}.".removeprefix(": ").replace("?.", "?")
    if fault["type"] in ("model_type", "dict_type"):
        return (
            f"{key}: expected a block of `key: value` lines, not {fault['input']!r}.".removeprefix(
                ": "
            )
        )
    return f"{key}: {fault['msg'].replace('Input should', 'must')}, not {fault['input']!r}."


def _keys(model: Any, path: tuple[str | int, ...]) -> list[str]:
    for name in path:
        model = model.model_fields[name].annotation
    return [field.alias or name for name, field in model.model_fields.items()]
