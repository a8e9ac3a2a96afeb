"""Which unlabelled images to label next, so that every certificate still holds afterwards.

An image's split comes from the hash, so its purpose is known before it has a label. Images that
will certify are taken in the order of the hash, and no model has a say. Images that will fit the
classifier may be chosen in any way, and those with the smallest margin teach it most (uncertainty
sampling; Scheffer, Decomain and Wrobel, 2001). docs/certificates.md ("Unlabelled images") has the
argument.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from pacssl.config.data_settings import DataSettings
from pacssl.data.decoding import Picture
from pacssl.data.image_table import CERTIFICATE, PRIOR, ImageTable, shares_with
from pacssl.data.pipeline import complete_table
from pacssl.data.random_order import count_earlier_equals, labelling_order, uniform_draws
from pacssl.data.readers.detection import list_files, read_images
from pacssl.data.readers.labels.labelling import NoLabelsError
from pacssl.data.readers.labels.requests import PICKED_BY, has_margin_picks
from pacssl.data.splits import REHEARSAL_DRAWS
from pacssl.data.tables.vocabulary import NO_COLUMN
from pacssl.data.unlabelled import certifying_priority, is_related, is_reserved
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_list

PER_GROUP = 3
"""How many labels a group gets before other images are preferred. A bound counts a group once."""
_MAX_LIKENESS = 0.95  # the correlation of two looks, above which the second one waits

Classifier = Callable[[Iterable[Picture]], np.ndarray]
"""Maps pictures to their class probabilities, with a row for each."""


class Pick(NamedTuple):
    """An image to label."""

    file: str
    purpose: Literal["certify", "fit"]
    picked_by: Literal["hash", "margin"]


@dataclass(frozen=True)
class Picks:
    """The images to label next. Each beginning of the list has its share of both purposes."""

    picks: list[Pick]
    notes: list[str]


def read_for_labelling(settings: DataSettings) -> ImageTable:
    """Read and split a data set with all its unlabelled images. It need not have a label yet."""
    if settings.by_count or settings.rehearsal or settings.label_limit:
        raise InputError(
            "Labels can be requested only for images that are split by the hash, and whose labels "
            "are all in use. That rules out a named data set, a study of format version 1 or 2, "
            "`rehearsal` and `label_limit`."
        )
    try:
        table = read_images(list_files(settings))
    except NoLabelsError:
        table = read_images(list_files(settings.model_copy(update={"label_column": NO_COLUMN})))
    if not _lacks_label(table).any():
        raise InputError(
            f"Every image in {settings.path} has a label, from {table.labels_from}. If those are "
            f"no labels, set `label_column: {NO_COLUMN}`."
        )
    # The default share differs while there is no label at all.
    settings = settings.model_copy(update={"prior_fraction": settings.fractions()[0]})
    with complete_table(table, settings, storage=None, keep_unlabelled=True) as (table, _):
        return table


def pick_images(
    table: ImageTable,
    settings: DataSettings,
    count: int,
    classifier: Classifier | None = None,
    whole_groups: bool = False,
) -> Picks:
    """Pick up to `count` images of a table from `read_for_labelling`.

    The two purposes get the shares of their splits, and one that runs out leaves the rest to the
    other. `classifier` must come from a run with these `settings`. With `whole_groups`, a group
    that certifies gets all its labels before the next one gets any.
    """
    # A trained encoder's margins depend on the images that it saw. So do the labels that they
    # picked, and every classifier that is fitted on those. Such images must never certify.
    used_margins = classifier or "margin" in table.columns.get(PICKED_BY, ())
    used_margins = used_margins or has_margin_picks(Path(settings.path or "").expanduser())
    unseen_only = bool(used_margins and settings.trains_on_unlabelled)
    certifying, preferred = _order_for_certifying(table, settings, unseen_only, whole_groups)
    fitting = _order_for_fitting(table, settings, by_margin=bool(classifier))

    share = round(count * (1 - table.prior_fraction))
    certifying = certifying[: max(min(share, preferred), count - len(fitting))]
    if classifier:
        fitting = _least_certain(table, fitting, classifier, count - len(certifying))
    fitting = fitting[: count - len(certifying)]

    method: Literal["hash", "margin"] = "margin" if classifier else "hash"
    picks = [Pick(table.names[row], "certify", "hash") for row in certifying.tolist()]
    picks += [Pick(table.names[row], "fit", method) for row in fitting.tolist()]
    places = [np.arange(len(rows)) / max(len(rows), 1) for rows in (certifying, fitting)]
    picks = [picks[index] for index in np.argsort(np.concatenate(places), kind="stable")]

    notes = []
    if len(picks) < count:
        notes.append(f"Only {len(picks):,} images are left whose labels would fit or certify.")
    if unseen_only and len(certifying) < share:
        notes.append(
            f"The reserve is used up, so only {len(certifying):,} of these images certify. The "
            "encoder has trained on the other unlabelled ones, and its margins choose labels, so "
            "they must not certify. To certify on more, add new images, and label them before the "
            "next run. Next time, set a larger `reserve`, or request labels before the first run."
        )
    if table.has_groups and len(certifying) and not whole_groups:
        notes.append(
            "A few labels in each group bound the top-1 error as all would. For claims on each "
            "class or on sensitivity, label whole groups, with --whole-groups."
        )
    return Picks(picks, notes)


def check_unseen(table: ImageTable, settings: DataSettings, certified: np.ndarray) -> None:
    """Raise an error if a run's encoder may have trained on an image that has come to certify.

    Its margins must then pick nothing. `certified` marks the rows that certified that run.
    """
    unseen = shares_with(table.units, certified) | is_reserved(table, settings) | table.held_out
    if names := list(compress(table.names, (table.splits == CERTIFICATE) & ~unseen)):
        raise InputError(
            f"The run's encoder may have trained on images that now certify: {format_list(names)}. "
            "Repeat `pacssl run` first, or leave --run out."
        )


def _lacks_label(table: ImageTable) -> np.ndarray:
    has_no_labels = not (table.classes or table.unlabelled.any())
    return table.unlabelled | has_no_labels


def _first_copies(table: ImageTable) -> np.ndarray:
    """Mark one image in each set of copies that has no label.

    It is the one with the least digest, which keeps its unit's key if the others are not decoded.
    """
    by_digest, is_first = np.argsort(table.digests, kind="stable"), np.zeros(len(table), bool)
    is_first[by_digest] = count_earlier_equals(table.originals[by_digest]) == 0
    return is_first & ~shares_with(table.originals, ~_lacks_label(table))


def _order_for_certifying(
    table: ImageTable, settings: DataSettings, unseen_only: bool, whole_groups: bool
) -> tuple[np.ndarray, int]:
    """Return the rows that would certify, in hash order, and how many are within `PER_GROUP`."""
    labelled = ~_lacks_label(table)
    chosen = ~labelled if table.has_groups else _first_copies(table)
    chosen &= table.drawn_splits == CERTIFICATE
    if unseen_only:
        chosen &= is_reserved(table, settings) | shares_with(table.units, labelled) | table.held_out
    priority = certifying_priority(table, settings)
    rows, passes = labelling_order(table, chosen, priority, settings.split_seed)
    if whole_groups:
        return rows[np.argsort(priority[rows], kind="stable")], len(rows)
    passes += np.bincount(table.units[labelled], minlength=len(table))[table.units[rows]]
    return rows[np.lexsort((priority[rows], passes))], int((passes < PER_GROUP).sum())


def _order_for_fitting(table: ImageTable, settings: DataSettings, by_margin: bool) -> np.ndarray:
    """Return the rows that would join the prior split, in hash order."""
    chosen = _first_copies(table) & ~is_related(table, table.drawn_splits != PRIOR)
    draws = uniform_draws(table.unit_keys, settings.split_seed)
    if by_margin and settings.prior_fraction is None:  # under no encoder's default may it certify
        chosen &= draws < REHEARSAL_DRAWS
    return labelling_order(table, chosen, draws, settings.split_seed)[0]


def _least_certain(
    table: ImageTable, rows: np.ndarray, classifier: Classifier, count: int
) -> np.ndarray:
    """Return `count` of the rows, by the rising margin between their two likeliest classes.

    A row that looks like an earlier one, or whose group has enough, comes after the others.
    """
    if not (count and len(rows)):
        return rows[:0]
    rows = np.sort(rows)
    pictures = compress(table.pictures(), np.isin(np.arange(len(table)), rows))
    second, first = np.sort(classifier(pictures), axis=1)[:, -2:].T
    rows = rows[np.argsort(first - second, kind="stable")]

    assert table.looks is not None
    looks = table.looks[rows] - table.looks[rows].mean(axis=1, dtype=np.float32, keepdims=True)
    looks /= np.maximum(np.linalg.norm(looks, axis=1, keepdims=True), 1)
    is_taken, likeness, of_group = np.zeros(len(rows), bool), np.zeros(len(rows)), Counter[int]()
    for place, unit in enumerate(table.units[rows].tolist()):
        if likeness[place] <= _MAX_LIKENESS and of_group[unit] < PER_GROUP:
            is_taken[place] = True
            of_group[unit] += 1
            likeness = np.maximum(likeness, looks @ looks[place])
        if is_taken.sum() == count:
            break
    return np.append(rows[is_taken], rows[~is_taken])[:count]
