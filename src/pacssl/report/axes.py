"""A grid's axes: the settings in which runs differ, named by their config keys."""

import json
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

Flat = Mapping[str, str]
"""Values as text, by config key."""

UNSET = "unset"
UNRECORDED = "unrecorded setting"
"""Tells apart the runs of a study.json that is too old to hold their recipes."""
# Where several settings change together, these name the change best.
_TELLING = ("name", "kind", "head", "optimizer", "epochs")


def flattened(block: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """A setting that is None is left out, as in a config."""
    found: dict[str, str] = {}
    for key, value in block.items():
        if isinstance(value, dict):
            found |= flattened(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            found[prefix + key] = json.dumps(value, ensure_ascii=False)
        elif value is not None:  # every digit, or two values could look alike
            text = str(value)
            found[prefix + key] = text.removesuffix(".0") if isinstance(value, float) else text
    return found


def varying(recipes: Sequence[Flat]) -> list[str]:
    keys = dict.fromkeys(key for recipe in recipes for key in recipe)
    return [key for key in keys if len({recipe.get(key) for recipe in recipes}) > 1]


def pooled(recipes: Sequence[Flat]) -> Flat:
    """Each key with all the values that it takes."""
    keys = dict.fromkeys(key for recipe in recipes for key in recipe)
    return {key: " or ".join(sorted({r.get(key, UNSET) for r in recipes})) for key in keys}


def telling_apart(recipes: Sequence[Flat]) -> list[str]:
    """The keys that separate recipes which the keys before them do not."""
    kept: list[str] = []
    kinds = 1
    for key in sorted(varying(recipes), key=_rank):
        finer = len({tuple(map(recipe.get, [*kept, key])) for recipe in recipes})
        if finer > kinds:
            kept, kinds = [*kept, key], finer
    return kept


def _rank(key: str) -> tuple[bool, bool, int]:
    """The posterior's settings come late, since they often just follow the prior's."""
    name = key.rpartition(".")[2]
    return key == "seed", key.startswith("posterior."), (*_TELLING, name).index(name)


def levels(headings: Sequence[Hashable], recipes: Sequence[Flat]) -> list[list[str]]:
    """A further level of heading for each setting that it takes to make equal headings differ."""
    alike = defaultdict(list)
    for index, heading in enumerate(headings):
        alike[heading].append(index)
    found: dict[str, list[str]] = defaultdict(lambda: [""] * len(headings))
    for group in alike.values():
        own = [recipes[index] for index in group]
        for key in telling_apart(own):
            for index in group:
                found[key][index] = stated(recipes[index], key)
        if any(own.count(recipe) > 1 for recipe in own):
            for number, index in enumerate(group, 1):
                found[UNRECORDED][index] = f"{UNRECORDED} {number}"
    return list(found.values())


def stated(recipe: Flat, key: str) -> str:
    return f"{key} = {recipe.get(key, UNSET)}"
