"""The images that lack a label while others have one, and which of them train the prior.

Every unit draws its split from the hash, but only its labelled images take their place there. So a
unit certifies or tests only if it has a label. All other units are independent of those, and the
prior may learn from them (docs/certificates.md, "Unlabelled images").

The *reserve* is a part of the certificate split's hash range whose units do not train. Their labels
can be added later without training again, and they have had no influence on a classifier that chose
which other images to label.
"""

from dataclasses import replace

import numpy as np

from pacssl.config.data_settings import DataSettings
from pacssl.data.image_table import CERTIFICATE, PRIOR, UNUSED, ImageTable, shares_with
from pacssl.data.random_order import labelling_order, uniform_draws
from pacssl.utils.text import format_count, format_list

_USUAL_TEST_SHARE = 0.1


def leave_out_unlabelled(table: ImageTable, rows: np.ndarray, reason: str = "") -> ImageTable:
    """Remove the unlabelled images among `rows`, which is a mask. A `reason` makes a note."""
    dropped = np.flatnonzero(rows & table.unlabelled)
    if not len(dropped):
        return table
    names = format_list([table.names[row] for row in dropped.tolist()])
    note = f"Left out {format_count(len(dropped), 'unlabelled image')} {reason}: {names}."
    return replace(
        table.select(~(rows & table.unlabelled)),
        unlabelled_left_out=table.unlabelled_left_out + len(dropped),
        notes=[*table.notes, note] if reason else table.notes,
    )


def hide_labels(table: ImageTable, limited: np.ndarray, settings: DataSettings) -> ImageTable:
    """Keep `label_limit` of the labels of the rows `limited`. A higher limit only adds some."""
    if not (settings.label_limit and table.classes):
        return table
    # These draws are independent of those that chose the splits.
    draws = uniform_draws(table.unit_keys, f"{settings.split_seed} labels")
    rows, _ = labelling_order(table, limited, draws, settings.split_seed)
    hidden = limited.copy()
    hidden[rows[: settings.label_limit]] = False
    labels = np.where(hidden, -1, table.labels)
    return replace(table, labels=labels, unlabelled=table.unlabelled | hidden)


def choose_training(
    table: ImageTable, ranks: np.ndarray, held_out: np.ndarray, settings: DataSettings
) -> np.ndarray:
    """Return which unlabelled rows train the prior, in a table whose `drawn_splits` are known.

    `ranks` orders the units, and `held_out` marks the test split that came with the data.
    """
    if not (settings.trains_on_unlabelled and table.unlabelled.any()):
        return np.zeros(len(table), bool)
    held_back = ~table.unlabelled & (table.drawn_splits != PRIOR)
    held_back |= held_out | (table.drawn_splits == UNUSED) | is_reserved(table, settings)
    trains = table.unlabelled & ~is_related(table, held_back)
    if settings.limit and not settings.by_count:  # a split by count has applied it already
        trains &= ~np.isin(ranks, np.unique(ranks[trains])[settings.limit :])
    return trains


def is_related(table: ImageTable, chosen: np.ndarray) -> np.ndarray:
    """Tell for each row whether a `chosen` row is in its unit, or is a copy of it."""
    return shares_with(table.units, chosen) | shares_with(table.originals, chosen)


def is_reserved(table: ImageTable, settings: DataSettings) -> np.ndarray:
    """Tell for each row whether its unit is in the reserve."""
    if settings.by_count or settings.label_limit:  # nobody is asked for the labels of such data
        return np.zeros(len(table), bool)
    in_range = certifying_priority(table, settings) < settings.reserve
    return (table.drawn_splits == CERTIFICATE) & in_range


def certifying_priority(table: ImageTable, settings: DataSettings) -> np.ndarray:
    """Return a number in [0, 1) for each row. Units of lower numbers are labelled to certify first.

    It counts down from where the test split usually begins, since the units just below that certify
    under the default shares of every kind of encoder.
    """
    start = 1 - max(settings.fractions()[1], _USUAL_TEST_SHARE)
    return (start - uniform_draws(table.unit_keys, settings.split_seed)) % 1


def count_reserved(table: ImageTable, settings: DataSettings) -> int:
    """Return the number of unlabelled images that would train if there were no reserve."""
    if not settings.trains_on_unlabelled:
        return 0
    with_label = is_related(table, ~table.unlabelled)
    return int((is_reserved(table, settings) & ~with_label).sum())


def describe_unlabelled(table: ImageTable, settings: DataSettings) -> list[str]:
    """Return a note on what becomes of the unlabelled images of a table that is split."""
    if not (count := table.count_unlabelled()):
        return []
    trained, reserved = table.count_unlabelled_in_training(), count_reserved(table, settings)
    held_back = "belong with images that certify or test, or are left out"
    uses = {
        "train the encoder": trained,
        "are held in `reserve`, so that they can certify once they are labelled": reserved,
        held_back if settings.trains_on_unlabelled else "are not used": count - trained - reserved,
    }
    parts = "; ".join(f"{number:,} {use}" for use, number in uses.items() if number)
    return [f"Of the images without a label, {parts}."]
