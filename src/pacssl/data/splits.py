"""Cut the splits, in whole groups. Nothing here sees a pixel or a label."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pacssl.data.ceilings import MAX_IMAGES
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings

SMALLEST_SPLIT = 2
"""Every loss compares an image with at least one other."""


@dataclass(frozen=True)
class Cut:
    order: np.ndarray
    """The chosen rows: the prior split, then the certificate split, then the test split."""
    groups: np.ndarray
    """The group of each, numbered from 0 in that order."""
    sizes: dict[str, int]
    units: dict[str, int]


def cut(groups: np.ndarray, in_test: np.ndarray, settings: DataSettings) -> Cut:
    """`groups` numbers each row's group. One with any row outside `in_test` is for training."""
    train = np.unique(groups[~in_test])
    test = np.setdiff1d(groups, train)
    grouped = settings.group or settings.group_pattern
    if grouped and settings.prior_fraction is None:
        share = prior_share(len(train) + len(test))
        settings = settings.model_copy(update={"prior_fraction": share})
    units = split_sizes(len(train), len(test), settings)
    chosen = _chosen(train, test, settings)
    places = np.full(groups.max() + 1, len(chosen))
    places[chosen] = np.arange(len(chosen))
    order = np.argsort(places[groups], kind="stable")
    numbers = places[groups[order]]
    ends = np.searchsorted(numbers, np.cumsum(list(units.values())))
    sizes = dict(zip(units, np.diff(ends, prepend=0).tolist(), strict=True))
    return Cut(order[: ends[-1]], numbers[: ends[-1]], sizes, units)


def prior_share(groups: int) -> float:
    """A certificate's slack falls with the root of its groups, so it gets up to half of a few."""
    return round(min(max(1 - 1_000 / groups, 0.5), 0.8), 2)


def shuffled_groups(groups: ArrayLike, seed: int, pool: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows that keeps each group together, and its groups numbered from 0.

    The groups' order depends on their number and the seed alone. Cut it at a share of that number:
    a split that is filled up to a count of rows depends on the sizes of its groups.
    """
    names, index = np.unique(groups, return_inverse=True)
    place = np.argsort(np.random.default_rng([seed, pool]).permutation(len(names)))[index]
    order = np.argsort(place, kind="stable")
    return order, place[order]


def split_sizes(train: int, test: int, settings: DataSettings) -> dict[str, int]:
    """Groups in each split, from pools of so many; `test` is 0 if the data has no test split."""
    sizes = _sizes(train, test, settings)
    if min(sizes.values()) >= SMALLEST_SPLIT:
        return sizes
    found = ", ".join(f"{size} {name}" for name, size in sizes.items())
    needed = images_needed(SMALLEST_SPLIT, settings, own_test=test > 0)
    noun = "groups" if settings.group or settings.group_pattern else "distinct images"
    if settings.limit and train >= needed:
        remedy = "Raise `limit`."
    else:
        tests = f" and {SMALLEST_SPLIT} for testing" if test else ""
        remedy = f"That takes at least {needed:,} {noun}{tests}, and there are {train:,}"
        remedy += f" and {test:,}." if test else "."
    raise InputError(
        f"Too little data in {settings.name}: the splits would hold {found} {noun}, and each "
        f"needs {SMALLEST_SPLIT}. {remedy}"
    )


def images_needed(per_split: int, settings: DataSettings, own_test: bool) -> int:
    """The smallest training pool that puts `per_split` images in every split, `limit` aside."""
    unlimited = settings.model_copy(update={"limit": None})

    def smallest(train: int) -> int:
        return min(_sizes(train, per_split if own_test else 0, unlimited).values())

    return bisect_left(range(MAX_IMAGES), per_split, key=smallest)


def _chosen(train: np.ndarray, test: np.ndarray, settings: DataSettings) -> np.ndarray:
    """The groups of the prior split, then of the certificate split, then of the test split."""
    train = train[shuffled_groups(train, settings.split_seed)[0]]
    test = test[shuffled_groups(test, settings.split_seed, pool=1)[0]]
    prior, certificate, held_out = _counts(len(train), len(test), settings)
    if settings.rehearsal:
        return train[:prior]
    # From the far end, so that no `limit` moves a group between training and test.
    test = test if len(test) else train[::-1]
    return np.concatenate([train[: prior + certificate], test[:held_out]])


def _sizes(train: int, test: int, settings: DataSettings) -> dict[str, int]:
    sizes = _counts(train, test, settings)
    if settings.rehearsal:
        sizes = _counts(sizes[0], 0, settings)
    return dict(zip(("prior", "certificate", "test"), sizes, strict=True))


def _counts(train: int, test: int, settings: DataSettings) -> tuple[int, int, int]:
    if not test:
        test = round(train * (0.1 if settings.test_fraction is None else settings.test_fraction))
        train -= test
    if settings.limit:
        train, test = min(train, settings.limit), min(test, settings.limit)
    prior = round(train * (settings.prior_fraction or 0.8))
    return prior, train - prior, test
