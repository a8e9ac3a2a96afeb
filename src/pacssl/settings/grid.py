"""From an experiment's keys to the recipes of its grid."""

import itertools
import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

from pacssl.errors import InputError
from pacssl.schema import validated
from pacssl.settings.recipe import Recipe
from pacssl.storage import Record


def grid(layers: list[Record], where: str) -> Iterator[Record]:
    """Every point of a grid, where each layer of keys replaces those before it."""
    choices = [[_spelt_out(point, where) for point in points(layer)] for layer in layers]
    merges = (reduce(_merged, chosen) for chosen in itertools.product(*choices))
    return iter({repr(point): point for point in merges}.values())


def _spelt_out(point: Record, where: str) -> Record:
    """Without the shorthands: a bare name for a block, and `training` for both stages."""
    point = {
        key: {"name": value} if key in ("loss", "encoder") and isinstance(value, str) else value
        for key, value in point.items()
    }
    shared = point.pop("training", None) or {}
    if not isinstance(shared, dict):
        raise InputError(f"{where}training: expected a block of `key: value` lines.")
    return _merged({"prior": shared, "posterior": shared} if shared else {}, point)


def _merged(base: Record, override: Record) -> Record:
    result = dict(base)
    for key, value in override.items():
        old = result.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            # Another loss or backbone takes other settings, so it does not inherit them.
            if key == "loss" and "name" in value:
                old = {}
            elif key == "encoder" and value.get("name") not in (None, old.get("name", "small")):
                old = old | {"arguments": {}}
            result[key] = _merged(old, value)
        elif value is not None:
            result[key] = value
    return result


def points(node: Any, key: str = "") -> Iterator[Any]:
    """Every way to pick one entry from each list."""
    if key == "encoder.arguments":  # a module's arguments may be lists themselves
        yield node
    elif isinstance(node, list):
        if not node:
            raise InputError(f"{key}: the list is empty, so there is nothing to run. Give a value.")
        for entry in node:
            yield from points(entry, key)
    elif isinstance(node, dict):
        axes = [list(points(value, f"{key}.{name}".lstrip("."))) for name, value in node.items()]
        for values in itertools.product(*axes):
            yield dict(zip(node, values, strict=True))
    else:
        yield node


def recipe_at(point: Record, classes: int, where: str, alpha: float | None = None) -> Recipe:
    """The validated recipe of a grid point, with its `ratio` worked out."""
    point = dict(point)
    if isinstance(loss := point.get("loss", {}), dict):
        loss = dict(loss) if alpha is None else loss | {"ratio": alpha}
        ratio = loss.pop("ratio", None)
        point["loss"] = loss if ratio is None else _at_ratio(loss, ratio, classes, where)
    return validated(Recipe, point, where, also=("training", "dataset", "loss.ratio"))


def _at_ratio(loss: Record, ratio: Any, classes: int, where: str) -> Record:
    """Set the loss's free weight so that λ/β = ratio · classes (paper A, Corollary 8)."""
    name = loss.get("name", "vicreg")
    free = "beta" if name == "bt" else "lambda"
    if name not in ("vicreg", "bt", "scl"):
        raise InputError(f"{where}loss.ratio: {name} has no ratio of λ to β; leave it out.")
    if loss.get(free) is not None:
        raise InputError(f"{where}loss.{free}: the ratio sets it; leave one of the two out.")
    if not classes:
        raise InputError(f"{where}loss.ratio: the data has no classes; give loss.{free} instead.")
    try:
        quotient = classes * (1.0 if ratio in ("sl", "SL") else float(ratio))
        value = 1 / quotient if name == "bt" else quotient * float(loss.get("beta", 1))
    except (ArithmeticError, TypeError, ValueError):
        value = math.nan
    if not 0 < value < math.inf:
        raise InputError(f"{where}loss.ratio: use `sl` or a positive number, with a positive beta.")
    return loss | {free: float(f"{value:.12g}")}  # so that 0.1 · 10 shares a run with 1
