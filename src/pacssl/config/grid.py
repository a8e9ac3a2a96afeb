"""Merge layers of settings, and expand the lists in them into the recipes of a grid.

A layer is a dictionary of recipe keys: the config's defaults, a data set's, or an experiment's. A
list in place of a value is an axis of the grid, and a point has one entry of each list.
"""

import itertools
import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

from pacssl.augment.augmentation import AugmentSettings
from pacssl.config.recipe import Recipe
from pacssl.losses.registry import beta_of, free_weight
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record

MAX_RUNS = 20_000
_TRAINING_STAGES = ("prior", "posterior")  # the block `training` sets the keys of both
_NOT_AXES = ("encoder.arguments", "encoder.preprocessing")  # a list in these is a plain value


def merge_settings(base: Record, override: Record) -> Record:
    """Return `base` with the keys of `override`. Blocks are merged, and other values replaced."""
    base, set_by_training = dict(base), _keys_set_by(override.get("training"))
    for key, old in base.items():
        if key in _TRAINING_STAGES and isinstance(old, dict):
            base[key] = old = _without(old, *set_by_training)
        if isinstance(old, dict) and isinstance(new := override.get(key), dict):
            base[key] = _inherited_keys(key, old, new)
    return _deep_update(base, override)


def merge_over_starter(starter: Record, given: Record) -> Record:
    """Merge a user's keys over the starter config that was fitted to their images.

    The starter's sizes suit only its own encoder, so an encoder that the user names inherits none.
    """
    encoder = given.get("encoder")
    if isinstance(encoder, dict) and isinstance(starter["encoder"], list):
        given = given | {"encoder": [_deep_update(each, encoder) for each in starter["encoder"]]}
    elif isinstance(encoder, dict):
        inherited = {} if "name" in encoder else _without(starter["encoder"], *encoder)
        starter = starter | {"encoder": inherited}
    return merge_settings(starter, given)


def _inherited_keys(block: str, old: Record, new: Record) -> Record:
    """Return the keys of the `old` block that still make sense beside the `new` one.

    Another loss, encoder or augmentation takes other parameters. A loss's ratio, and the weight
    that the ratio would set, replace each other.
    """
    if block == "loss":
        if "name" in new:
            return {}
        exclusive = {"ratio", *_spellings(free_weight(old))}
        return _without(old, *exclusive) if exclusive & set(new) else old
    if block == "encoder" and new.get("name") not in (None, old.get("name", "small")):
        return _without(old, "arguments", "weights", "weights_prefix", "preprocessing")
    if block == "augment" and "name" in old and new.get("name", old["name"]) != old["name"]:
        return {key: value for key, value in old.items() if key in AugmentSettings.model_fields}
    return old


def _spellings(weight: str | None) -> tuple[str, ...]:
    return (weight,) if weight and weight not in ("lambda", "lam") else ("lambda", "lam")


def _deep_update(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _deep_update(old.get(key), value) for key, value in new.items()}


def _keys_set_by(block: Any) -> set[str]:
    """Return the keys that a block sets, or that every block in a list of them sets."""
    if isinstance(block, list) and block:
        return set.intersection(*map(_keys_set_by, block))
    return set(_without_empty(block)) if isinstance(block, dict) else set()


def _without(block: Record, *keys: str) -> Record:
    return {key: value for key, value in block.items() if key not in keys}


def _without_empty(block: Record) -> Record:
    return {key: value for key, value in block.items() if value is not None}


def grid(layers: list[Record], where: str) -> Iterator[Record]:
    """Yield each distinct point of the grid that the layers span. Later layers override earlier.

    `where` is put before the keys in error messages, as in the functions below.
    """
    check_run_count(math.prod(map(count_points, layers)))
    choices = [[_expand_shorthands(point, where) for point in points(layer)] for layer in layers]
    merges = (reduce(merge_settings, chosen) for chosen in itertools.product(*choices))
    return iter({repr(point): point for point in merges}.values())


def _expand_shorthands(point: Record, where: str) -> Record:
    """Drop empty keys, write `loss: bt` as a block, and copy `training` to both its stages."""
    point = _without_empty(point)
    for key, value in point.items():
        if isinstance(value, dict):
            point[key] = _without_empty(value)
        elif key in ("loss", "encoder", "augment") and isinstance(value, str):
            point[key] = {"name": value}
        elif key == "finetune" and value is True:  # as a block, it keeps an earlier layer's keys
            point[key] = {}
    training = point.pop("training", None) or {}
    if not isinstance(training, dict):
        raise InputError(f"{where}training: expected a block of `key: value` lines.")
    return merge_settings(dict.fromkeys(_TRAINING_STAGES, training) if training else {}, point)


def points(node: Any, key: str = "") -> Iterator[Any]:
    """Yield every way to pick one entry from each list in `node`, whose dotted key is `key`."""
    if key in _NOT_AXES:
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


def count_points(node: Any, key: str = "") -> int:
    """Return how many entries `points` would yield, without making them."""
    if key in _NOT_AXES or not isinstance(node, list | dict):
        return 1
    if isinstance(node, dict):
        return math.prod(count_points(v, f"{key}.{name}".lstrip(".")) for name, v in node.items())
    if not node:
        raise InputError(f"{key}: the list is empty, so there is nothing to run. Give a value.")
    return sum(count_points(entry, key) for entry in node)


def check_run_count(count: int) -> None:
    """Raise an error if a grid has more than `MAX_RUNS` points."""
    if count > MAX_RUNS:
        asked = f"{count:,}" if count < 10**15 else "far more"
        raise InputError(
            f"A study may have {MAX_RUNS:,} runs, and the lists in this config make {asked}. "
            "Shorten them, or split the study."
        )


def recipe_at(point: Record, classes: int, where: str, alpha: float | None = None) -> Recipe:
    """Return the validated recipe of a grid point, for data with this many classes.

    It works out `loss.ratio` and `encoder.dim: auto`. A sweep's `alpha` replaces the ratio.
    """
    point = dict(point)
    if _has_auto_dim(point):
        point["encoder"] = point["encoder"] | {"dim": min(max(64, 2 * classes), 1024)}
    if isinstance(loss := point.get("loss", {}), dict):
        ratio = loss.get("ratio") if alpha is None else alpha
        loss = _without(loss, "ratio")
        point["loss"] = loss if ratio is None else _apply_ratio(loss, ratio, classes, where)
    return validate_as(Recipe, point, where, also=("training", "dataset", "loss.ratio"))


def encoder_at(point: Record, where: str) -> EncoderSettings:
    """Return a point's encoder before the classes are known. `dim: auto` gets a placeholder."""
    given = point["encoder"] | {"dim": 2} if _has_auto_dim(point) else point.get("encoder", {})
    return validate_as(Recipe, {"encoder": given}, where).encoder


def set_by_classes(point: Record, alpha: float | None = None) -> list[str]:
    """Name the settings that `recipe_at` derives from the number of classes, for a certificate."""
    loss, names = point.get("loss", {}), []
    if alpha is not None or loss.get("ratio") is not None:
        names.append("β" if free_weight(loss) == "beta" else "λ")
    if _has_auto_dim(point):
        names.append("the embedding's width")
    return names


def _has_auto_dim(point: Record) -> bool:
    return isinstance(encoder := point.get("encoder"), dict) and encoder.get("dim") == "auto"


def _apply_ratio(loss: Record, ratio: Any, classes: int, where: str) -> Record:
    """Set the loss's free weight so that λ/β = ratio · classes (paper A, Corollary 8)."""
    name = str(loss.get("name", "vicreg"))
    if not (free := free_weight(loss)):
        remedy = "name the parameter for λ in its `free_weight`" if ":" in name else "leave it out"
        raise InputError(f"{where}loss.ratio: {name} has no ratio of λ to β; {remedy}.")
    if any(loss.get(key) is not None for key in _spellings(free)):
        raise InputError(f"{where}loss.{free}: the ratio sets it; leave one of the two out.")
    if not classes:
        raise InputError(f"{where}loss.ratio: the data has no classes; give loss.{free} instead.")
    try:
        quotient = classes * (1.0 if ratio in ("sl", "SL") else float(ratio))
        value = 1 / quotient if free == "beta" else quotient * float(beta_of(loss))
    except (ArithmeticError, TypeError, ValueError):
        value = math.nan
    if not 0 < value < math.inf:
        raise InputError(f"{where}loss.ratio: use `sl` or a positive number, with a positive beta.")
    return loss | {free: float(f"{value:.12g}")}  # rounded, so that 0.1 · 10 is the same run as 1
