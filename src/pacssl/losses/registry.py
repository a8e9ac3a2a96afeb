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
_NAMES = {loss_class: name for name, loss_class in LOSSES.items()}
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


def _loss_class(name: str) -> type[Loss]:
    loss_class = LOSSES.get(name) or import_subclass(name, Loss)  # type: ignore[type-abstract]
    if _NAMES.get(loss_class, name) != name:
        raise InputError(f"{name} is a built-in loss. Name it `{_NAMES[loss_class]}`.")
    return loss_class


def _parameter_keys(loss_class: type[Loss]) -> dict[str, str]:
    """Map each way to spell a parameter to its key. `lam` and `lambda` stand for each other."""
    keys = {name: field.alias or name for name, field in loss_class.model_fields.items()}
    keys |= {key: key for key in keys.values()}
    lam = keys.get("lambda") or keys.get("lam")
    return {"lam": lam, "lambda": lam} | keys if lam else keys


def free_weight(block: Record) -> str | None:
    """Return the parameter that `ratio` sets in a config's `loss` block, if its loss has one."""
    name = str(block.get("name", _DEFAULT))
    if name not in LOSSES and ":" not in name:
        return None
    loss_class = _loss_class(name)
    return _parameter_keys(loss_class).get(loss_class.free_weight or "lambda")


def beta_of(block: Record) -> Any:
    """Return β of a config's `loss` block: the given value, or the loss's default, or else 1."""
    field = _loss_class(str(block.get("name", _DEFAULT))).model_fields.get("beta")
    return block.get("beta", field.default if field else 1)


def build_loss(
    settings: LossSettings, dim: int, batch_size: int, pivot: float | None = None
) -> Loss:
    """Build the loss that `settings` names, and check the numbers that it declares.

    This imports a user's class, so `settings` must come from a config and never from a record.
    """
    context = {"dim": dim, "batch_size": batch_size, "pivot": pivot}
    loss = _instantiate(_loss_class(settings.name), settings.parameters | context)
    _check_declarations(loss, settings.name)
    return loss


def resolve_loss(
    given: str | type[Loss] | Loss, parameters: Record, dim: int, batch_size: int
) -> tuple[LossSettings, Loss]:
    """Return the settings and the loss for the `loss` argument of a public function.

    That is a name as in a config, a subclass of `Loss`, or an instance, which keeps its batch size.
    """
    if isinstance(given, str):
        settings = validate_as(LossSettings, parameters | {"name": given}, "loss.")
        return settings, build_loss(settings, dim, batch_size)
    if isinstance(given, Loss):
        if parameters:
            raise InputError(f"The loss has its parameters already. Leave out {min(parameters)}.")
        if given.dim != dim:
            raise InputError(f"The loss has dim={given.dim}, but the embeddings have {dim} values.")
        loss = given.model_copy(update={"pivot": None})
    elif isinstance(given, type) and issubclass(given, Loss) and not given.__abstractmethods__:
        loss = _instantiate(given, parameters | {"dim": dim, "batch_size": batch_size})
    else:
        raise InputError(
            f"loss is {given!r}. Give one of {', '.join(LOSSES)}, or a subclass of pacssl.Loss "
            "that defines `terms` and `ranges`, or an instance of one."
        )
    name = _NAMES.get(type(loss), f"{type(loss).__module__}:{type(loss).__qualname__}")
    _check_declarations(loss, name)
    return validate_as(LossSettings, loss.parameters | {"name": name}, "loss."), loss


def _instantiate(loss_class: type[Loss], given: Record) -> Loss:
    keys = _parameter_keys(loss_class)
    return validate_as(loss_class, {keys.get(key, key): v for key, v in given.items()}, "loss.")


def _check_declarations(loss: Loss, name: str) -> None:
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
    try:
        beta, lam = loss.supje_weights or (1, 1)
        valid = all(0 < number < math.inf for number in (loss.sensitivity, beta, lam))
        valid &= not loss.supje_weights or math.isfinite(loss.supje_constant)
    except Exception:  # as if @property is missing
        valid = False
    if not valid:
        raise InputError(
            f"{name}: `sensitivity` must be a property that gives a positive number, "
            "`supje_weights` one that gives two, and `supje_constant` one that gives a number."
        )
