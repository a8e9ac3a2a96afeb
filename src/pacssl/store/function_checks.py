"""Call a user's objective or bound on fixed inputs, and refuse a faulty one before any job starts.

The values on those inputs also show whether the function has changed; see `pacssl.store.behaviour`.
"""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

from pacssl.bounds.own import compute_own_bound
from pacssl.losses.loss import Loss, Pairs
from pacssl.runtime.tensors import Tensors, unit_length
from pacssl.training.trainer import OBJECTIVE_KEYWORDS
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import import_function, requested_keywords

_RISKS = 0.1, 0.4
_KLS = 0.0, 10.0, 300.0  # a posterior's first step has a KL of exactly 0
_N, _N_BOUND = 50_000, 10_000
_DELTA = 0.04


def check_bound(path: str, loss: Loss) -> Tensors:
    """Return a bound's values on fixed inputs, or raise an `InputError` that says what is wrong."""
    low, high = loss.range
    values = [
        compute_own_bound(path, low + risk * (high - low), kl, _N_BOUND, _DELTA, loss)
        for risk, kl in product(_RISKS, _KLS[1:])
    ]
    return {"value": torch.tensor(values, dtype=torch.float64)}


@torch.enable_grad()
def check_objective(path: str, loss: Loss, eta: float) -> Tensors:
    """Return an objective's values and derivatives on fixed inputs, or raise an `InputError`."""
    objective = import_function(path, ("risk", "kl", "n"), OBJECTIVE_KEYWORDS)
    keywords = requested_keywords(objective, OBJECTIVE_KEYWORDS, after=3)
    if eta != 1 and "eta" not in keywords:
        raise InputError(
            f"posterior.eta: the objective {path} has no parameter `eta`, so {eta:g} would have no "
            "effect. Add that parameter, or leave the key out."
        )
    noise = np.random.RandomState(0).standard_normal((3, loss.batch_size, loss.dim))
    images, changes = torch.tensor(noise).float().split([1, 2])
    views = (images + changes / 2).flatten(0, 1)

    def call(risk: Tensor, kl: Tensor, views: Tensor) -> Tensor:
        offered = {
            "eta": eta,
            "n_bound": _N_BOUND,
            "loss": loss,
            "pairs": Pairs(unit_length(views)),
        }
        return objective(risk.clone(), kl, _N, **{key: offered[key] for key in keywords})

    differentiate = partial(_differentiate, path, call, views)
    rows = [differentiate(risk, kl) for risk, kl in product(_RISKS, _KLS)]
    if differentiate(_RISKS[0], _KLS[0]) != rows[0]:
        raise InputError(
            f"The objective {path} gave two results for one input. It may have no randomness and "
            "no memory, or a training could not be repeated or resumed."
        )
    outputs = {"value": torch.tensor([row["value"] for row in rows], dtype=torch.float64)}
    values = outputs["value"].view(len(_RISKS), len(_KLS))
    for axis, name in enumerate(("risk", "kl")):
        if values.diff(dim=axis).any() and not any(name in row for row in rows):
            raise _not_differentiable(path, f"`{name}`")
        outputs[f"derivative by {name}"] = torch.tensor([row.get(name, 0.0) for row in rows])
    return outputs


def _differentiate(
    path: str, call: Callable[..., Tensor], views: Tensor, risk: float, kl: float
) -> dict[str, float]:
    """The objective's `value`, and its derivative by each input that its gradient reaches."""
    inputs = {
        "risk": torch.tensor(risk, dtype=torch.float64, requires_grad=True),
        "kl": torch.tensor(kl, requires_grad=True),
        "pairs": views.clone().requires_grad_(),
    }
    given = f"given risk = {risk:g}, kl = {kl:g} and n = {_N}"
    try:
        value = call(*inputs.values())
        is_scalar = isinstance(value, Tensor) and value.numel() == 1
        if is_scalar and value.requires_grad:
            value.backward()
    except (Exception, SystemExit) as error:  # a user's function may raise anything
        raise InputError(f"The objective {path} raised {error!r}, {given}.") from error
    if not is_scalar:
        shown = f"one of shape {list(value.shape)}" if isinstance(value, Tensor) else repr(value)
        raise InputError(
            f"The objective {path} must return a tensor with one number, and returned {shown:.60}."
        )
    row = {name: each.grad.sum().item() for name, each in inputs.items() if each.grad is not None}
    if not row:
        raise _not_differentiable(path, "any of its arguments")
    for name, number in (row := {"value": value.item()} | row).items():
        if not np.isfinite(number):
            what = "value" if name == "value" else f"derivative by `{name}`"
            raise InputError(f"The {what} of the objective {path} is {number}, {given}.")
    return row


def _not_differentiable(path: str, argument: str) -> InputError:
    return InputError(
        f"The objective {path} is not differentiable in {argument}. Use PyTorch's functions, such "
        "as `torch.sqrt`, and not `math.sqrt`, `float`, `.item()` or `.detach()`."
    )
