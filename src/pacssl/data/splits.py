"""Cut the splits. Nothing here sees a pixel or a label, so no split can depend on them."""

from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike

from pacssl.data.limits import MAX_IMAGES
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings

SMALLEST_SPLIT = 2
"""Every loss compares an image with at least one other."""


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
    """Sizes for pools of `train` and `test` images; `test` is 0 if the data has no test split."""
    sizes = _sizes(train, test, settings)
    if min(sizes.values()) >= SMALLEST_SPLIT:
        return sizes
    found = ", ".join(f"{size} {name}" for name, size in sizes.items())
    needed = images_needed(SMALLEST_SPLIT, settings, own_test=test > 0)
    if settings.limit and train >= needed:
        remedy = "Raise `limit`."
    else:
        tests = f" and {SMALLEST_SPLIT} test images" if test else ""
        remedy = f"That takes at least {needed:,} distinct images{tests}, and there are {train:,}"
        remedy += f" and {test:,}." if test else "."
    raise InputError(
        f"Too little data in {settings.name}: the splits would hold {found} images, and each "
        f"needs {SMALLEST_SPLIT}. {remedy}"
    )


def images_needed(per_split: int, settings: DataSettings, own_test: bool) -> int:
    """The smallest training pool that puts `per_split` images in every split, `limit` aside."""
    unlimited = settings.model_copy(update={"limit": None})

    def smallest(train: int) -> int:
        return min(_sizes(train, per_split if own_test else 0, unlimited).values())

    return bisect_left(range(MAX_IMAGES), per_split, key=smallest)


def stored_order(train: np.ndarray, test: np.ndarray, settings: DataSettings) -> np.ndarray:
    """The chosen rows of both pools: the prior split, the certificate split, the test split."""
    train = np.random.default_rng([settings.split_seed, 0]).permutation(train)
    test = np.random.default_rng([settings.split_seed, 1]).permutation(test)
    prior, certificate, held_out = _cut(len(train), len(test), settings)
    if settings.rehearsal:
        return train[:prior]
    # From the far end, so that no `limit` moves an image between training and test.
    test = test if len(test) else train[::-1]
    return np.concatenate([train[: prior + certificate], test[:held_out]])


def _sizes(train: int, test: int, settings: DataSettings) -> dict[str, int]:
    sizes = _cut(train, test, settings)
    if settings.rehearsal:
        sizes = _cut(sizes[0], 0, settings)
    return dict(zip(("prior", "certificate", "test"), sizes, strict=True))


def _cut(train: int, test: int, settings: DataSettings) -> tuple[int, int, int]:
    if not test:
        test = round(train * settings.test_fraction)
        train -= test
    if settings.limit:
        train, test = min(train, settings.limit), min(test, settings.limit)
    prior = round(train * settings.prior_fraction)
    return prior, train - prior, test
