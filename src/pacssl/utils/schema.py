"""The base class of all settings, and validation errors that name the wrong key and a remedy."""

import difflib
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from pacssl.utils.errors import InputError

Model = TypeVar("Model", bound=BaseModel)


class Settings(BaseModel):
    """An immutable pydantic model that rejects unknown keys, infinities and NaN."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,  # a job imports many models, and uses few
    )


class SettingsWithFlags(Settings):
    """Settings of which some are command-line flags too.

    The flags' help is read from the docstrings in the source, which is too slow for all settings.
    """

    model_config = ConfigDict(use_attribute_docstrings=True)


@dataclass(frozen=True)
class Flag:
    """Marks a field, in its `Annotated`, as a flag. Its docstring's first line is the help."""

    metavar: str | tuple[str, ...] | None = None
    name: str | None = None
    """The flag, if it is not the field's name with hyphens."""


def int_range(low: int, high: int) -> WrapValidator:
    """Return a validator for a whole number from `low` to `high`, whose errors state the range."""

    def check(given: Any, as_int: ValidatorFunctionWrapHandler) -> int:
        try:
            # YAML reads 1e5 as text.
            number = as_int(float(given) if isinstance(given, str) and "e" in given else given)
            if low <= number <= high:
                return number
        except ValueError:
            pass
        raise ValueError(f"use a whole number from {low:,} to {high:,}, not {given!r:.40}")

    return WrapValidator(check)


# These limits lie far above real use. They turn a typing mistake into an error instead of a hang.
Epochs = Annotated[int, int_range(0, 100_000)]
Repeats = Annotated[int, int_range(1, 100_000)]
Images = Annotated[int, int_range(1, 10**9)]
Seed = Annotated[int, int_range(0, 2**64 - 1)]


def validate_as(
    model: type[Model], given: Any, where: str = "", also: tuple[str, ...] = ()
) -> Model:
    """Return `given` as an instance of `model`, or raise an `InputError` that lists its problems.

    `where` is put before each key in the message. `also` lists further valid keys, which the
    caller has taken out already, so that they can be suggested for a misspelt one.
    """
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problems = (where + _describe_problem(model, problem, also) for problem in error.errors())
        raise InputError("\n".join(dict.fromkeys(problems))) from None


def _describe_problem(model: type[BaseModel], problem: Any, also: tuple[str, ...]) -> str:
    path, given = problem["loc"], problem["input"]
    key = ".".join(map(str, path))
    prefix = f"{key}: " if key else ""
    match problem["type"]:
        case "extra_forbidden":
            return f"{prefix}unknown key. {_suggest_keys(model, path, also)}"
        case "missing":
            return f"{prefix}this key is required."
        case "string_pattern_mismatch":
            return f"{prefix}{given!r} names a folder, so keep to A-Z, a-z, 0-9, _, . and -."
        case "value_error":
            return f"{prefix}{problem['ctx']['error']}.".replace("?.", "?")
        case "model_type" | "dict_type":
            return f"{prefix}expected a block of `key: value` lines, not {given!r}."
    return f"{prefix}{problem['msg'].replace('Input should', 'must')}, not {given!r}."


def _suggest_keys(model: Any, path: tuple[str | int, ...], also: tuple[str, ...]) -> str:
    """Name the valid key that is closest to the unknown one at `path`, or else all of them."""
    *parents, unknown = path
    for name in parents:
        model = model.model_fields[name].annotation
    known = [field.alias or name for name, field in model.model_fields.items()]
    for key in also:
        *key_parents, name = key.split(".")
        if key_parents == parents:
            known.append(name)
    close = difflib.get_close_matches(str(unknown), known, n=1)
    return f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(known)}."
