"""Split rows by whole units, and say what stands in the way of a certificate on them.

Which units exist and which of them certify is settled by names, digests and the seed. What the
images show beyond that can only stop the command, or count against a claim.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pacssl.certificates.population import Population
from pacssl.config.data_settings import DataSettings
from pacssl.data import splits
from pacssl.data.groups import group_names
from pacssl.data.hidden_groups import EMBEDDING, hidden_groups
from pacssl.data.image_table import GIVEN_TEST, TRAIN, VAL, first_equal
from pacssl.data.rows import Rows
from pacssl.data.splits import CERTIFICATE, PRIOR, TEST, UNUSED, Cut
from pacssl.utils.errors import InputError

STRAYS = 0.05
"""A given split is one by units if at most this share of its units span it."""
FEW_COPIES, FEW_COPIES_SHARE = 9, 0.01
"""Up to the larger of these, it hardly matters whether copies count once or each time."""
SHARED = 0.2
"""The most of its images that the average group may share with others."""


@dataclass(frozen=True)
class Division:
    cut: Cut
    population: Population
    notes: list[str]
    objections: list[str]
    """Why no certificate would hold, each with the setting that settles it."""

    def check(self, settings: DataSettings) -> None:
        if self.objections:
            raise InputError("\n".join(self.objections))
        splits.check_sizes(self.cut.units, settings)


def split_rows(
    digests: np.ndarray,
    settings: DataSettings,
    *,
    groups: Sequence[str] | None = None,
    labels: np.ndarray | None = None,
    columns: Mapping[str, Sequence[str]] | None = None,
    looks: np.ndarray | None = None,
) -> tuple[Cut, Population]:
    """For rows that are no images. Those of equal `digests` are copies.

    Without `groups`, a `group_pattern` is searched in the rows' names: `row 0`, `row 1` and so on.
    """
    count = len(digests)
    names = [f"row {row}" for row in range(count)]
    by_pattern = groups is None and settings.group_pattern
    rows = Rows(
        names=names,
        digests=digests,
        originals=np.arange(count) if settings.copies == "keep" else first_equal(digests),
        groups=group_names(names, {}, settings) if by_pattern else groups,
        labels=np.full(count, -1) if labels is None else labels,
        given=np.full(count, TRAIN),
        columns=columns or {},
        looks=looks,
        look_is=EMBEDDING,
    )
    division = divide(rows, settings)
    division.check(settings)
    return division.cut, division.population


def divide(rows: Rows, settings: DataSettings) -> Division:
    given, notes = _heeded(rows, settings)
    held_out = given == _held_out(rows.given)
    maybe_seen = settings.maybe_seen(has_splits=_held_out(rows.given) >= 0)
    test_certifies = (
        bool(held_out.any())
        and (maybe_seen or settings.purpose == "certify")
        and (settings.unseen or GIVEN_TEST in given)
        and not (settings.by_count or settings.rehearsal)
    )
    share = _prior_share(rows, settings)
    if settings.by_count:
        roles, ranks = splits.shuffled(first_equal(rows.keys), held_out, settings, share)
    else:
        roles, ranks = _by_draw(rows, given, held_out, test_certifies, settings, share)
    known = roles == PRIOR
    shared = _shares(rows.units, known) | _shares(rows.originals, known)

    thinned = _thinned(rows, settings)
    roles[thinned | (rows.is_copy & settings.benchmark)] = UNUSED
    if (limit := settings.limit) and not settings.by_count:
        most = (round(limit * share), limit - round(limit * share), limit)
        each = test_certifies or settings.purpose == "certify"
        roles = splits.limited(roles, ranks, (limit, limit, limit) if each else most)
    ties = np.arange(len(rows)) if settings.by_count else rows.digests
    cut = splits.arranged(roles, ranks, ties, shared & (roles == CERTIFICATE), share)

    objections = [] if settings.benchmark else list(objections_to(rows, settings))
    if maybe_seen and not test_certifies:
        objections.append(" ".join([*notes, splits.MAYBE_SEEN]))
    if VAL in given[~held_out]:
        pool = "training images" if settings.by_count or settings.unseen else "prior split"
        notes.append(f"The validation images were added to the {pool}.")
    population = _population(rows, settings, cut, test_certifies, int(thinned.sum()))
    return Division(cut, population, notes, objections)


def objections_to(rows: Rows, settings: DataSettings) -> Iterator[str]:
    """Signs that the units are not independent draws from what the user will meet."""
    if not settings.independent and (objection := hidden_groups(rows, settings.grouped_by)):
        yield objection
    copies = np.flatnonzero(rows.is_copy)
    if rows.groups is not None:
        group = rows.units
        crossing = rows.originals[group != group[rows.originals]]
        shares = np.bincount(group, np.isin(rows.originals, crossing)) / np.bincount(group)
        if len(crossing) and shares.mean() > SHARED:
            yield (
                f"The groups by {settings.grouped_by} share {shares.mean():.0%} of their images "
                f"with each other, such as {rows.names[crossing[0]]}, so they are not independent. "
                "Name groups that share nothing; or, if new groups will have the same images by "
                "chance, as with a blank frame, set `copies: keep`."
            )
    elif not settings.copies and len(copies) > max(FEW_COPIES, FEW_COPIES_SHARE * len(rows)):
        copy, original = rows.names[copies[0]], rows.names[rows.originals[copies[0]]]
        yield (
            f"{len(copies):,} of the {len(rows):,} images repeat another, as {copy} does "
            f"{original}. If they are duplicates, set `copies: group` to count each once. If they "
            "recur by themselves, as a camera's error screen does, set `copies: keep`."
        )


def _shares(numbers: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Whether each row has the number of some chosen row. The numbers are less than the rows."""
    return (np.bincount(numbers[chosen], minlength=len(numbers)) > 0)[numbers]


def _held_out(given: np.ndarray) -> int:
    """The last of the data's own splits, if it has several; else −1."""
    present = np.unique(given)
    return int(present[-1]) if len(present) > 1 else -1


def _heeded(rows: Rows, settings: DataSettings) -> tuple[np.ndarray, list[str]]:
    """The data's own splits, without those that pay no heed to the units.

    Large units span such a split more often, so no repair would leave either side a fair sample.
    """
    given, notes = rows.given.copy(), list[str]()
    if settings.benchmark or (settings.shuffled and rows.groups is None):
        return given, notes
    if _held_out(given) < 0 and settings.purpose == "training":
        return np.full(len(rows), TRAIN), notes
    for split, name in {VAL: "validation", GIVEN_TEST: "test"}.items():
        own = np.flatnonzero(np.bincount(rows.units[given == split]))
        if (spanning := np.isin(own, rows.units[given < split]).sum()) > STRAYS * len(own):
            given[given == split] = TRAIN
            notes.append(
                f"{spanning:,} of the {len(own):,} units of the given {name} split are among the "
                "training images too, by group or as copies, so that split was dissolved."
            )
    return given, notes


def _by_draw(
    rows: Rows,
    given: np.ndarray,
    held_out: np.ndarray,
    test_certifies: bool,
    settings: DataSettings,
    share: float,
) -> tuple[np.ndarray, np.ndarray]:
    draws, test_share = splits.draws_of(rows.keys, settings.split_seed), settings.shares()[1]
    if test_certifies:
        return np.where(held_out, CERTIFICATE, PRIOR), draws
    if settings.rehearsal:
        # Every later run gives these to its prior.
        scaled = draws / min(splits.REHEARSED, share * (1 - test_share) or splits.REHEARSED)
        roles = splits.roles_by_draw(scaled, share, test_share)
        roles[held_out | (scaled >= 1)] = UNUSED
        return roles, draws
    roles = splits.roles_by_draw(draws, share, 0 if held_out.any() else test_share)
    if not settings.unseen:
        roles[(given == VAL) & ~_shares(rows.units, given == TRAIN)] = PRIOR
    roles[held_out] = TEST
    return roles, draws


def _prior_share(rows: Rows, settings: DataSettings) -> float:
    if settings.shuffled and rows.groups is not None and settings.prior_fraction is None:
        return round(min(max(1 - 1_000 / len(np.unique(rows.keys)), 0.5), 0.8), 2)
    return settings.shares(labelled=bool((rows.labels >= 0).any()))[0]


def _thinned(rows: Rows, settings: DataSettings) -> np.ndarray:
    """Each image by a draw of its own, so that those which stay are still independent."""
    if settings.imbalance == 1:
        return np.zeros(len(rows), bool)
    kept = splits.long_tail(rows.labels.max() + 1, settings)[rows.labels]
    return splits.draws_of(~rows.digests, settings.split_seed) >= kept


def _population(
    rows: Rows, settings: DataSettings, cut: Cut, test_certifies: bool, thinned: int
) -> Population:
    grouped = rows.groups is not None
    copies = 0 if grouped else int(rows.is_copy.sum())
    copied: Literal["first", "distinct"] = "first" if settings.benchmark else "distinct"
    return Population(
        unit="group" if grouped else copied if copies else "image",
        grouped_by=(settings.grouped_by or "`groups`") if grouped else None,
        copies=copies,
        faults=int(cut.faults.sum()),
        given_test=test_certifies,
        left_out={"thinned out of the rarer classes": thinned} if thinned else {},
        independent=settings.independent,
        recurring=settings.copies == "keep",
        unseen=settings.unseen,
    )
