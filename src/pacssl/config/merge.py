"""The one way in which settings are laid over others: in a grid, and between whole configs."""

from typing import Any

from pacssl.augment.augment_settings import AugmentSettings
from pacssl.losses.loss_settings import free_weight
from pacssl.utils.storage import Record

STAGES = ("prior", "posterior")


def merged(base: Record, override: Record) -> Record:
    """`base` under the keys of `override`. Blocks merge, and any other value replaces."""
    base, shared = dict(base), _keys_of(override.get("training"))
    for key, old in base.items():
        if key in STAGES and isinstance(old, dict):
            base[key] = old = _without(old, *shared)
        if isinstance(old, dict) and isinstance(new := override.get(key), dict):
            base[key] = _inherited(key, old, new)
    return _updated(base, override)


def over_fitted(fitted: Record, given: Record) -> Record:
    """A user's keys over a config fitted to their data. Its encoder's sizes suit no other."""
    if isinstance(fitted["encoder"], list) and isinstance(own := given.get("encoder"), dict):
        encoders = [_updated(encoder, own) for encoder in fitted["encoder"]]
        return merged(fitted, given | {"encoder": encoders})
    if isinstance(own := given.get("encoder"), dict):
        fitted = fitted | {"encoder": {} if "name" in own else _without(fitted["encoder"], *own)}
    return merged(fitted, given)


def _inherited(key: str, old: Record, new: Record) -> Record:
    """Another class takes other parameters, and a weight and a ratio replace each other."""
    if key == "loss":
        rivals = {"ratio", "beta"} if free_weight(old) == "beta" else {"ratio", "lambda", "lam"}
        return {} if "name" in new else _without(old, *(rivals if rivals & set(new) else ()))
    if key == "encoder" and new.get("name") not in (None, old.get("name", "small")):
        return _without(old, "arguments", "weights", "weights_prefix", "preprocessing")
    if key == "augment" and "name" in old and new.get("name", old["name"]) != old["name"]:
        return {name: value for name, value in old.items() if name in AugmentSettings.model_fields}
    return old


def _updated(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _updated(old.get(key), value) for key, value in new.items()}


def _keys_of(block: Any) -> set[str]:
    """The keys that a block sets, or that every block on an axis sets."""
    if isinstance(block, list) and block:
        return set.intersection(*map(_keys_of, block))
    return (
        {k for k, value in block.items() if value is not None} if isinstance(block, dict) else set()
    )


def _without(block: Record, *keys: str) -> Record:
    return {key: value for key, value in block.items() if key not in keys}
