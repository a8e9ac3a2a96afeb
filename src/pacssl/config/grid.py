"""From an experiment's keys to the recipes of its grid."""

import itertools
import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

from pacssl.config.merge import STAGES, merged
from pacssl.config.recipe import Recipe
from pacssl.losses.loss_settings import free_weight
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record

MAX_RUNS = 20_000
_NO_AXES = ("encoder.arguments", "encoder.preprocessing")  # their values may be lists themselves


def grid(layers: list[Record], where: str) -> Iterator[Record]:
    """Every point of a grid, where each layer of keys replaces those before it."""
    check_run_count(math.prod(map(count_points, layers)))
    choices = [[_spelt_out(point, where) for point in points(layer)] for layer in layers]
    merges = (reduce(merged, chosen) for chosen in itertools.product(*choices))
    return iter({repr(point): point for point in merges}.values())


def _spelt_out(point: Record, where: str) -> Record:
    """Without empty keys or shorthands: a bare name for a block, and `training` for both stages."""
    point = {key: _block(key, value) for key, value in point.items() if value is not None}
    shared = point.pop("training", None) or {}
    if not isinstance(shared, dict):
        raise InputError(f"{where}training: expected a block of `key: value` lines.")
    return merged(dict.fromkeys(STAGES, shared) if shared else {}, point)


def _block(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: entry for name, entry in value.items() if entry is not None}
    named = key in ("loss", "encoder", "augment") and isinstance(value, str)
    return {"name": value} if named else value


def count_points(node: Any, key: str = "") -> int:
    """How many entries `points` has, without making them."""
    if key in _NO_AXES or not isinstance(node, list | dict):
        return 1
    if isinstance(node, dict):
        return math.prod(count_points(v, f"{key}.{name}".lstrip(".")) for name, v in node.items())
    if not node:
        raise InputError(f"{key}: the list is empty, so there is nothing to run. Give a value.")
    return sum(count_points(entry, key) for entry in node)


def check_run_count(count: int) -> None:
    if count > MAX_RUNS:
        asked = f"{count:,}" if count < 10**15 else "far more"
        raise InputError(
            f"A study may have {MAX_RUNS:,} runs, and the lists in this config make {asked}. "
            "Shorten them, or split the study."
        )


def points(node: Any, key: str = "") -> Iterator[Any]:
    """Every way to pick one entry from each list."""
    if key in _NO_AXES:
        yield node
    elif isinstance(node, list):
        for entry in node:
            yield from points(entry, key)
    elif isinstance(node, dict):
        axes = [list(points(value, f"{key}.{name}".lstrip("."))) for name, value in node.items()]
        for values in itertools.product(*axes):
            yield dict(zip(node, values, strict=True))
    else:
        yield node


def recipe_at(point: Record, classes: int, where: str, alpha: float | None = None) -> Recipe:
    """The validated recipe of a grid point, with its `ratio` and `dim: auto` worked out."""
    point = dict(point)
    if _has_auto_dim(point):
        point["encoder"] = point["encoder"] | {"dim": min(max(64, 2 * classes), 1024)}
    if isinstance(loss := point.get("loss", {}), dict):
        loss = dict(loss) if alpha is None else loss | {"ratio": alpha}
        ratio = loss.pop("ratio", None)
        point["loss"] = loss if ratio is None else _at_ratio(loss, ratio, classes, where)
    return validate_as(Recipe, point, where, also=("training", "dataset", "loss.ratio"))


def encoder_at(point: Record, where: str) -> EncoderSettings:
    """Before the data's classes are known, so with any width."""
    given = point["encoder"] | {"dim": 2} if _has_auto_dim(point) else point.get("encoder", {})
    return validate_as(Recipe, {"encoder": given}, where).encoder


def set_by_classes(point: Record, alpha: float | None = None) -> list[str]:
    """The settings that `recipe_at` takes from the number of classes, as a record names them."""
    loss, names = point.get("loss", {}), []
    if alpha is not None or loss.get("ratio") is not None:
        names.append("β" if free_weight(loss) == "beta" else "λ")
    if _has_auto_dim(point):
        names.append("the embedding's width")
    return names


def _has_auto_dim(point: Record) -> bool:
    return isinstance(encoder := point.get("encoder"), dict) and encoder.get("dim") == "auto"


def _at_ratio(loss: Record, ratio: Any, classes: int, where: str) -> Record:
    """Set the loss's free weight so that λ/β = ratio · classes (paper A, Corollary 8)."""
    name = loss.get("name", "vicreg")
    if not (free := free_weight(loss)):
        raise InputError(f"{where}loss.ratio: {name} has no ratio of λ to β; leave it out.")
    if loss.get(free) is not None:
        raise InputError(f"{where}loss.{free}: the ratio sets it; leave one of the two out.")
    if not classes:
        raise InputError(f"{where}loss.ratio: the data has no classes; give loss.{free} instead.")
    try:
        quotient = classes * (1.0 if ratio in ("sl", "SL") else float(ratio))
        value = 1 / quotient if free == "beta" else quotient * float(loss.get("beta", 1))
    except (ArithmeticError, TypeError, ValueError):
        value = math.nan
    if not 0 < value < math.inf:
        raise InputError(f"{where}loss.ratio: use `sl` or a positive number, with a positive beta.")
    return loss | {free: float(f"{value:.12g}")}  # so that 0.1 · 10 shares a run with 1
