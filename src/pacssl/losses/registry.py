"""A config's `loss` block, and the loss that it names: a built-in one, or a user's `module:Class`.

To build a loss in, add its class to `LOSSES`.
"""

import math
from difflib import get_close_matches
from typing import Any

from pydantic import ConfigDict, Field, JsonValue, model_validator

from pacssl.losses.joint_embedding import BarlowTwins, SpectralContrastive, VICReg
from pacssl.losses.loss import CONTEXT, Loss
from pacssl.losses.simclr import SimCLR
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import import_subclass
from pacssl.utils.schema import Settings, validate_as
from pacssl.utils.storage import Record

LOSSES: dict[str, type[Loss]] = {
    "vicreg": VICReg,
    "scl": SpectralContrastive,
    "bt": BarlowTwins,
    "simclr": SimCLR,
}
_DEFAULT = "vicreg"


class LossSettings(Settings):
    """The name of a loss and its parameters. Validating them never imports a user's code."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    name: str
    """`vicreg`, `bt`, `scl`, `simclr` or your own as `module:Class`. Other keys are parameters."""

    @model_validator(mode="before")
    @classmethod
    def _normalise(cls, block: Any) -> Any:
        """Give each built-in loss one spelling, so that equal settings share one run."""
        if not isinstance(block, dict):
            return block
        given = {key: value for key, value in block.items() if value is not None}
        name = str(given.pop("name", _DEFAULT))
        if reserved := CONTEXT & set(given):
            raise ValueError(f"{min(reserved)} is not a parameter of the loss; leave it out")
        if ":" in name:
            return {"name": name, **given}
        if name not in LOSSES:
            raise ValueError(
                f"name is {name!r}; use one of {', '.join(LOSSES)}, or `module:Class` for your own"
            )
        return {"name": name, **_complete_parameters(name, given)}

    @property
    def parameters(self) -> Record:
        """All keys except for `name`."""
        return self.model_extra or {}

    @property
    def built_in(self) -> bool:
        """Whether it is one of `LOSSES`, and not a user's class."""
        return self.name in LOSSES


def _complete_parameters(name: str, given: Record) -> Record:
    """Check the parameters of a built-in loss, and add the defaults of those that are missing."""
    given = {"lambda" if key == "lam" else key: value for key, value in given.items()}
    loss_class, any_context = LOSSES[name], {"dim": 2, "batch_size": 2}
    known = loss_class.model_validate(any_context).parameters
    if unknown := [key for key in given if key not in known]:
        close = get_close_matches(str(unknown[0]), [*known, "ratio"], n=1)
        advice = f". Did you mean {close[0]}?" if close else "; leave it out"
        raise ValueError(f"{name} has no {unknown[0]}{advice}")
    parameters = loss_class.model_validate(given | any_context).parameters
    for key, value in loss_class.fixed.items():
        if parameters[key] != value:
            raise ValueError(f"{name} has {key} = {value}; leave {key} out")
    return parameters


def free_weight(block: Record) -> str | None:
    """Return the parameter that `ratio` sets in a config's `loss` block, if its loss has one."""
    loss_class = LOSSES.get(str(block.get("name", _DEFAULT)))
    return loss_class.free_weight if loss_class else None


def build_loss(
    settings: LossSettings, dim: int, batch_size: int, pivot: float | None = None
) -> Loss:
    """Build the loss that `settings` names, and check its ranges and its constant.

    This imports a user's class, so `settings` must come from a config and never from a record.
    """
    name = settings.name
    loss_class = LOSSES.get(name) or import_subclass(name, Loss)  # type: ignore[type-abstract]
    context = {"dim": dim, "batch_size": batch_size, "pivot": pivot}
    loss = validate_as(loss_class, settings.parameters | context, "loss.")
    try:
        ranges = [(float(low), float(high)) for low, high in loss.ranges().values()]
        finite = all(-math.inf < low < high < math.inf for low, high in ranges)
        valid = bool(ranges) and finite and math.isfinite(loss.constant())
    except Exception as error:  # a user's loss may raise anything
        raise InputError(f"{name}: ranges() or constant() failed: {error!r}.") from error
    if not valid:
        raise InputError(
            f"{name}: ranges() must give each term a finite (low, high) with low < high, "
            "and constant() a finite number."
        )
    return loss
