"""Compute a user's own bound, which a config names as `file:name`. It is no certificate."""

import math
from numbers import Real

from pacssl.losses.loss import Loss
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import import_function

_PARAMETERS = ("empirical", "kl", "n", "delta", "loss")


def compute_own_bound(
    path: str, empirical: float, kl: float, n: int, delta: float, loss: Loss
) -> float:
    """Call the function at `path` with the other arguments, and return its value.

    Raises:
        InputError: If it cannot be called, raises an error, or returns NaN or no real number.
    """
    bound = import_function(path, _PARAMETERS)
    arguments = f"empirical = {empirical:g}, kl = {kl:g}, n = {n} and delta = {delta:g}"
    try:
        value = bound(empirical, kl, n, delta, loss)
    except (Exception, SystemExit) as error:  # a user's function may raise anything
        raise InputError(f"The bound {path} raised {error!r}, given {arguments}.") from error
    if getattr(value, "ndim", None) == 0:  # a number of NumPy or PyTorch
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real) or math.isnan(value):
        raise InputError(
            f"The bound {path} must return a float, and returned {value!r:.60}, given {arguments}."
        )
    return float(value)
