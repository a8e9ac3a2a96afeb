"""Give each unit its split. Nothing here sees a pixel, a label or the size of a group."""

import hashlib
from dataclasses import dataclass

import numpy as np

from pacssl.config.data_settings import DataSettings
from pacssl.utils.errors import InputError

SPLITS = ("prior", "certificate", "test")
PRIOR, CERTIFICATE, TEST, UNUSED = range(4)
SMALLEST_SPLIT = 2
"""Every loss compares an image with at least one other."""
REHEARSED = 0.45
"""A rehearsal keeps to draws below this, which the default shares of training give the prior."""
MAYBE_SEEN = (
    "A model of your own, or one in a local folder, may have been trained or tuned on these "
    "images. If it has seen none of them, as with a plain download, set `unseen: true`. Otherwise "
    "only a test split of your own can certify: a `test` beside `train` that shares no groups or "
    "copies with it."
)


@dataclass(frozen=True)
class Cut:
    order: np.ndarray
    """The chosen rows: the prior split, then the certificate split, then the test split."""
    groups: np.ndarray
    """The unit of each, numbered from 0 in that order."""
    faults: np.ndarray
    """Whether each certifies although the prior split shares it."""
    sizes: dict[str, int]
    units: dict[str, int]
    prior_fraction: float

    @property
    def prior(self) -> np.ndarray:
        return self.order[: self.sizes["prior"]]


def draws_of(keys: np.ndarray, seed: int) -> np.ndarray:
    """For each 64-bit key a uniform draw from [0, 1), which depends on it and the seed alone."""
    keyed = hashlib.blake2b(key=hashlib.sha256(str(seed).encode()).digest(), digest_size=8)
    hashes = bytearray()
    for key in keys.astype("<u8").view("V8").tolist():
        (own := keyed.copy()).update(key)
        hashes += own.digest()
    return (np.frombuffer(hashes, "<u8") >> np.uint64(11)) / 2**53


def roles_by_draw(draws: np.ndarray, prior: float, test: float) -> np.ndarray:
    """The prior takes the lowest, so that a larger share of it only ever adds to it."""
    return np.searchsorted([prior * (1 - test), 1 - test], draws, side="right")


def long_tail(classes: int, settings: DataSettings) -> np.ndarray:
    """The share of its images that each class keeps: geometric, from 1 to 1 / `imbalance`."""
    if settings.imbalance > 1 and classes < 2:
        raise InputError(f"`imbalance` needs labels, and {settings.name} has none.")
    return settings.imbalance ** -np.linspace(0, 1, max(classes, 1))


def limited(roles: np.ndarray, draws: np.ndarray, most: tuple[int, int, int]) -> np.ndarray:
    """Each split with at most so many units: those of the lowest draws."""
    roles = roles.copy()
    for role, count in enumerate(most):
        surplus = np.unique(draws[roles == role])[count:]
        roles[(roles == role) & np.isin(draws, surplus)] = UNUSED
    return roles


def shuffled(
    units: np.ndarray, in_test: np.ndarray, settings: DataSettings, share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's role and its unit's rank, cut by count: the splits of the named data sets.

    `units` are small numbers. One with any row outside `in_test` is for training.
    """
    train = np.unique(units[~in_test])
    pools = enumerate([train, np.setdiff1d(units, train)])
    train, test = (
        pool[np.random.default_rng([settings.split_seed, number]).permutation(len(pool))]
        for number, pool in pools
    )
    prior, certificate, held_out = _counts(len(train), len(test), settings, share)
    if settings.rehearsal:
        chosen = train[:prior]
    else:
        # From the far end, so that no `limit` moves a unit between training and test.
        test = test if len(test) else train[::-1]
        chosen = np.concatenate([train[: prior + certificate], test[:held_out]])
    ranks = np.full(units.max() + 1, len(units))
    ranks[chosen] = np.arange(len(chosen))
    given_test = len(np.setdiff1d(units, train))
    ends = np.cumsum(list(shuffled_sizes(len(train), given_test, settings, share).values()))
    return np.searchsorted(ends, ranks[units], side="right"), ranks[units]


def shuffled_sizes(train: int, test: int, settings: DataSettings, share: float) -> dict[str, int]:
    """Units in each split, from pools of so many; `test` is 0 if the data has no test split."""
    sizes = _counts(train, test, settings, share)
    if settings.rehearsal:
        sizes = _counts(sizes[0], 0, settings, share)
    return dict(zip(SPLITS, sizes, strict=True))


def _counts(train: int, test: int, settings: DataSettings, share: float) -> tuple[int, int, int]:
    if not test:
        test = round(train * settings.shares()[1])
        train -= test
    if settings.limit:
        train, test = min(train, settings.limit), min(test, settings.limit)
    prior = round(train * share)
    return prior, train - prior, test


def arranged(
    roles: np.ndarray, ranks: np.ndarray, ties: np.ndarray, faults: np.ndarray, share: float
) -> Cut:
    """Rows of one role and rank are a unit, within which `ties` orders them."""
    order = np.lexsort((ties, ranks, roles))[: np.count_nonzero(roles != UNUSED)]
    roles, ranks = roles[order], ranks[order]
    begins = (np.diff(roles, prepend=-1) != 0) | (np.diff(ranks, prepend=-1) != 0)
    sizes, units = (
        dict(zip(SPLITS, np.bincount(counted, minlength=3).tolist(), strict=True))
        for counted in (roles, roles[begins])
    )
    return Cut(order, np.cumsum(begins) - 1, faults[order], sizes, units, share)


def check_sizes(units: dict[str, int], settings: DataSettings) -> None:
    needed = ["certificate"] if settings.prior_fraction == 0 else ["prior", "certificate"]
    if all(units[split] >= SMALLEST_SPLIT for split in needed):
        return
    found = ", ".join(f"{count:,} {split}" for split, count in units.items())
    noun = "groups" if settings.grouped_by else "distinct images"
    remedy = f"Raise `limit`, or add {noun}" if settings.limit else f"Add {noun}"
    raise InputError(
        f"Too little data in {settings.name}: the splits would hold {found} {noun}, and the first "
        f"two need {SMALLEST_SPLIT} each. {remedy}."
    )
