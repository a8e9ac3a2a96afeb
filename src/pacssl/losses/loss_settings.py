"""Which loss, with which parameters. Validating this never imports a user's code."""

from difflib import get_close_matches
from typing import Any

from pydantic import ConfigDict, Field, JsonValue, model_validator

from pacssl.losses.base import CONTEXT
from pacssl.losses.registry import LOSSES
from pacssl.utils.schema import Settings
from pacssl.utils.storage import Record


class LossSettings(Settings):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    name: str
    """`vicreg`, `bt`, `scl`, `simclr` or your own as `module:Class`. Other keys are its own."""

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, given: Any) -> Any:
        """Give each built-in loss one spelling, so that equal settings share one run."""
        if not isinstance(given, dict):
            return given
        own = {key: value for key, value in given.items() if value is not None}
        name = str(own.pop("name", "vicreg"))
        if reserved := CONTEXT & set(own):
            raise ValueError(f"{min(reserved)} is not a parameter of the loss; leave it out")
        if ":" in name:
            return {"name": name, **own}
        if name not in LOSSES:
            raise ValueError(
                f"name is {name!r}; use one of {', '.join(LOSSES)}, or `module:Class` for your own"
            )
        own = {"lambda" if key == "lam" else key: value for key, value in own.items()}
        kind, context = LOSSES[name], {"dim": 2, "batch_size": 2}
        takes = kind.model_validate(context).parameters
        for key in (key for key in own if key not in takes):
            close = get_close_matches(str(key), [*takes, "ratio"], n=1)
            remedy = f". Did you mean {close[0]}?" if close else "; leave it out"
            raise ValueError(f"{name} has no {key}{remedy}")
        parameters = kind.model_validate(own | context).parameters
        for key, value in kind.fixed.items():
            if parameters[key] != value:
                raise ValueError(f"{name} has {key} = {value}; leave {key} out")
        return {"name": name, **parameters}

    @property
    def parameters(self) -> Record:
        return self.model_extra or {}

    @property
    def built_in(self) -> bool:
        return self.name in LOSSES


def free_weight(block: Record) -> str | None:
    """The parameter that `ratio` sets in a config's `loss` block, if its loss has one."""
    return getattr(LOSSES.get(str(block.get("name", "vicreg"))), "free_weight", None)
