"""Assigning each unit to the prior, the certificate or the test split.

Which units exist, and which of them certify, depends only on names, digests and the seed. Whatever
else the images show can stop the command (see `pipeline`) or count against a claim, but it never
moves a unit: the certifying units would then no longer be a fair sample.

There are two methods. A user's data is split *by hash*: each unit draws a random number from its
key, so new images move no old ones. The named data sets are split *by count*: they are shuffled
and cut at fixed sizes, as they were for the published results.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from pacssl.certificates.population import Population
from pacssl.config.data_settings import DataSettings
from pacssl.data.image_table import (
    CERTIFICATE,
    GIVEN_TEST,
    PRIOR,
    SPLITS,
    TEST,
    TRAIN,
    UNUSED,
    VAL,
    ImageTable,
    first_equal,
    shares_with,
)
from pacssl.data.random_order import uniform_draws
from pacssl.data.unlabelled import choose_training, describe_unlabelled, hide_labels, is_related
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

MAX_SPANNING_SHARE = 0.05
"""A given split is dissolved if more than this share of its units also have training images."""
REHEARSAL_DRAWS = 0.45
"""With `rehearsal`, only draws below this are used. The default shares give them to the prior."""
MAY_HAVE_SEEN = (
    "A model of your own, or one in a local folder, may have been trained or tuned on these "
    "images. If it has seen none of them, as with a plain download, set `unseen: true`. Otherwise "
    "only a test split of your own can certify: a `test` beside `train` that shares no groups or "
    "copies with it."
)


def assign_splits(table: ImageTable, settings: DataSettings) -> ImageTable:
    """Fill `splits`, and the columns and orders that follow from it, once the units are known."""
    given, notes = _dissolve_mixed_splits(table, settings)
    held_out = table.held_out & (given != TRAIN)
    may_have_seen = settings.encoder_may_have_seen(has_splits=bool(table.held_out.any()))
    test_certifies = (
        bool(held_out.any())
        and (may_have_seen or settings.purpose == "certify")
        and (settings.unseen or GIVEN_TEST in given)  # validation images may have tuned it
        and not (settings.by_count or settings.rehearsal)
    )
    problems = [" ".join([*notes, MAY_HAVE_SEEN])] if may_have_seen and not test_certifies else []

    prior_fraction = settings.fractions(labelled=bool((table.labels >= 0).any()))[0]
    if settings.shuffled and table.has_groups and settings.prior_fraction is None:
        # Format version 2 left about 1,000 groups to certify, and its studies keep their splits.
        prior_fraction = round(min(max(1 - 1_000 / len(np.unique(table.units)), 0.5), 0.8), 2)
    # The ranks order the units of a split. The rows of one split and one rank form a unit.
    if settings.by_count:
        splits, ranks = _split_by_count(table, held_out, settings, prior_fraction)
    else:
        ranks = uniform_draws(table.unit_keys, settings.split_seed)
        if test_certifies:
            splits = np.where(held_out, CERTIFICATE, PRIOR)
        else:
            splits = _split_by_hash(table, ranks, given, held_out, settings, prior_fraction)
    drawn_splits = np.where(table.is_copy & settings.benchmark, UNUSED, splits)
    # Leaks are found before any image is dropped, since the encoder may know the dropped ones too.
    known_to_prior = is_related(table, (splits == PRIOR) & ~table.unlabelled)

    thinned = _thin_to_long_tail(table, settings) & ~table.unlabelled
    splits = np.where(thinned | table.unlabelled, UNUSED, drawn_splits)
    if settings.limit and not settings.by_count:
        limits = [settings.limit] * len(SPLITS)
        if not (test_certifies or settings.purpose == "certify"):  # the first two share one limit
            limits[PRIOR] = round(settings.limit * prior_fraction)
            limits[CERTIFICATE] -= limits[PRIOR]
        for split, limit in enumerate(limits):  # keep the units with the lowest ranks
            surplus = np.unique(ranks[splits == split])[limit:]
            splits[(splits == split) & np.isin(ranks, surplus)] = UNUSED
    table = replace(table, drawn_splits=drawn_splits)
    table = hide_labels(table, np.isin(splits, (PRIOR, CERTIFICATE)), settings)
    splits[table.unlabelled] = UNUSED

    if VAL in given[~held_out]:
        pool = "training images" if settings.by_count or settings.unseen else "prior split"
        notes.append(f"The validation images were added to the {pool}.")
    leaked = known_to_prior & (splits == CERTIFICATE)
    if leaked.any():
        notes.append(
            "Certifying images that share a group or a copy with the prior split, and so count as "
            f"errors: {leaked.sum():,}."
        )
    other_classes = []
    has_every_class = settings.by_count and not settings.label_limit
    if not has_every_class and (present := set(table.labels[splits == PRIOR].tolist())):
        other_classes = [name for label, name in enumerate(table.classes) if label not in present]
    if other_classes:
        lacking = format_list(other_classes)
        notes.append(f"The prior split lacks {lacking}: such images count as errors.")

    within_unit = np.arange(len(table)) if settings.by_count else table.digests
    order = np.lexsort((within_unit, ranks, splits))[: np.count_nonzero(splits != UNUSED)]
    new_split, new_rank = (np.diff(column[order], prepend=-1) != 0 for column in (splits, ranks))
    also_trained = choose_training(table, ranks, held_out, settings)
    training = np.flatnonzero((splits == PRIOR) | also_trained)
    table = replace(
        table,
        splits=splits,
        leaked=leaked,
        order=order,
        ordered_units=np.cumsum(new_split | new_rank) - 1,
        prior_training=training[np.lexsort((within_unit[training], ranks[training]))],
        prior_fraction=prior_fraction,
        test_certifies=test_certifies,
        other_classes=other_classes,
        left_out={**table.left_out, "thinned out of the rarer classes": int(thinned.sum())},
        problems=table.problems + problems,
    )
    return replace(table, notes=table.notes + notes + describe_unlabelled(table, settings))


def population_of(table: ImageTable, settings: DataSettings) -> Population:
    """Describe what one independent draw is in a table that is split, as each claim states it."""
    originals = table.originals[~table.unlabelled]
    copies = 0 if table.has_groups else len(originals) - len(np.unique(originals))
    unit: Literal["image", "first", "distinct", "group"] = "image"
    if table.has_groups:
        unit = "group"
    elif copies:
        unit = "first" if settings.benchmark else "distinct"
    return Population(
        unit=unit,
        grouped_by=(settings.grouped_by or "`groups`") if table.has_groups else None,
        copies=copies,
        leaked_images=int(table.leaked.sum()),
        given_test=table.test_certifies,
        labels_from=table.labels_from,
        left_out={reason: count for reason, count in table.left_out.items() if count},
        unlabelled=table.count_unlabelled(),
        independent=settings.independent,
        recurring=settings.copies == "keep",
        unseen=settings.unseen,
    )


def sizes_by_count(
    train: int, test: int, settings: DataSettings, prior_fraction: float
) -> dict[str, int]:
    """Return the number of units in each split, when they are split by count.

    `train` and `test` are the numbers of units that the data gives; `test` may be 0.
    """
    sizes = _cut_pools(train, test, settings, prior_fraction)
    if settings.rehearsal:
        sizes = _cut_pools(sizes[PRIOR], 0, settings, prior_fraction)
    return dict(zip(SPLITS, sizes, strict=True))


def long_tail_shares(classes: int, settings: DataSettings) -> np.ndarray:
    """Return the share of each class that is kept: it falls geometrically to 1 / `imbalance`."""
    if settings.imbalance > 1 and classes < 2:
        raise InputError(f"`imbalance` needs labels, and {settings.name} has none.")
    return settings.imbalance ** -np.linspace(0, 1, max(classes, 1))


def _dissolve_mixed_splits(
    table: ImageTable, settings: DataSettings
) -> tuple[np.ndarray, list[str]]:
    """Return the data's own splits, with TRAIN for any that ignores the units, and notes on those.

    Large units span such a split more often, so no repair would leave either side a fair sample.
    """
    given = table.given_splits.copy()
    if settings.benchmark or (settings.shuffled and not table.has_groups):
        return given, []
    if not table.held_out.any() and settings.purpose == "training":
        return np.full(len(table), TRAIN), []
    notes, labelled = [], ~table.unlabelled
    for split, name in {VAL: "validation", GIVEN_TEST: "test"}.items():
        units = np.flatnonzero(np.bincount(table.units[labelled & (given == split)]))
        spanning = np.isin(units, table.units[labelled & (given < split)]).sum()
        if spanning > MAX_SPANNING_SHARE * len(units):
            given[given == split] = TRAIN
            notes.append(
                f"{spanning:,} of the {len(units):,} units of the given {name} split are among the "
                "training images too, by group or as copies, so that split was dissolved."
            )
    return given, notes


def _split_by_hash(
    table: ImageTable,
    draws: np.ndarray,
    given: np.ndarray,
    held_out: np.ndarray,
    settings: DataSettings,
    prior_fraction: float,
) -> np.ndarray:
    """Return each row's split, from the draw of its unit and from the data's own splits."""
    test_fraction = settings.fractions()[1]
    if settings.rehearsal:
        # Use only units that every later run gives to its prior.
        prior_share = prior_fraction * (1 - test_fraction)
        draws = draws / min(REHEARSAL_DRAWS, prior_share or REHEARSAL_DRAWS)
        splits = _cut_draws(draws, prior_fraction, test_fraction)
        splits[held_out | (draws >= 1)] = UNUSED
        return splits
    splits = _cut_draws(draws, prior_fraction, 0 if held_out.any() else test_fraction)
    if not settings.unseen:  # validation images have usually helped to choose the encoder
        in_training = shares_with(table.units, (given == TRAIN) & ~table.unlabelled)
        splits[(given == VAL) & ~in_training] = PRIOR
    splits[held_out] = TEST
    return splits


def _cut_draws(draws: np.ndarray, prior_fraction: float, test_fraction: float) -> np.ndarray:
    """Return the split of each draw. The prior takes the lowest, so a larger share only adds."""
    ends = [prior_fraction * (1 - test_fraction), 1 - test_fraction]
    return np.searchsorted(ends, draws, side="right")


def _split_by_count(
    table: ImageTable, held_out: np.ndarray, settings: DataSettings, prior_fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """Shuffle the units and cut them at fixed sizes. Return each row's split and rank."""
    units = first_equal(table.unit_keys)
    train = np.unique(units[~held_out])  # a unit with any training image is for training
    test = np.setdiff1d(units, train)
    train = train[np.random.default_rng([settings.split_seed, 0]).permutation(len(train))]
    test = test[np.random.default_rng([settings.split_seed, 1]).permutation(len(test))]

    prior, certificate, test_size = _cut_pools(len(train), len(test), settings, prior_fraction)
    if settings.rehearsal:
        chosen = train[:prior]
    else:
        # Without a given test split, test units come from the far end of the training units, so
        # that no `limit` moves a unit between training and test.
        test_pool = test if len(test) else train[::-1]
        chosen = np.concatenate([train[: prior + certificate], test_pool[:test_size]])
    unit_ranks = np.full(units.max() + 1, len(units))
    unit_ranks[chosen] = np.arange(len(chosen))
    ranks = unit_ranks[units]
    sizes = sizes_by_count(len(train), len(test), settings, prior_fraction)
    return np.searchsorted(np.cumsum(list(sizes.values())), ranks, side="right"), ranks


def _cut_pools(
    train: int, test: int, settings: DataSettings, prior_fraction: float
) -> tuple[int, int, int]:
    """Return the sizes of the three splits, given those of the training and the test pool."""
    if not test:
        test = round(train * settings.fractions()[1])
        train -= test
    if settings.limit:
        train, test = min(train, settings.limit), min(test, settings.limit)
    prior = round(train * prior_fraction)
    return prior, train - prior, test


def _thin_to_long_tail(table: ImageTable, settings: DataSettings) -> np.ndarray:
    """Return which images `imbalance` drops. Each draws alone, so the rest stay independent."""
    if settings.imbalance == 1:
        return np.zeros(len(table), bool)
    kept_share = long_tail_shares(table.labels.max() + 1, settings)[table.labels]
    # The inverted digest gives a draw that is independent of the one that chose the split.
    return uniform_draws(~table.digests, settings.split_seed) >= kept_share
