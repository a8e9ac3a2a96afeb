"""Find groups that the user has not named: in the columns, the names, and the order of the names.

An identifier that repeats is enough, since a sample with few errors would pass any test and still
mislead. Anything else is groups if the rows that share it are alike far beyond chance.
"""

import json
import shlex
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pacssl.data.groupings import FEWEST_IDS, FEWEST_NUMBERS, Grouping, Kind, groupings_of
from pacssl.data.groups import BURSTS
from pacssl.data.image_table import dense_ranks
from pacssl.data.likeness import Vectors
from pacssl.data.name_order import NameOrder
from pacssl.data.rows import Rows
from pacssl.data.source import some

MANY = 12
STRONG, WEAK = 0.2, 0.04
"""The share of the variance that makes groups of fewer than `MANY` values, and of more."""
INFLATION = 0.25
"""Large groups harm with less: a share s, in groups of m, adds s·(m − 1) to a mean's variance."""
REPEATS = 0.1
"""An identifier without a subject's title is ignored up to so many pairs of rows per row."""
LARGE_CLASSES, NEARLY_THE_SAME = 25, 0.7
"""Without labels, under 25 runs of alike rows may be the classes, unless they correlate by 0.7."""
EMBEDDING = "embedding"
"""The `look_is` of rows that have no columns, and whose groups are named by an array."""


@dataclass(frozen=True)
class _Finding:
    grouping: Grouping | None
    """None if the order of the names shows groups, and no pattern separates them."""
    pair: tuple[int, int]
    """Two rows of different units that belong together."""
    shared: str = ""
    """What such rows also share, if that was found."""
    strength: tuple[float, float] = (0, 0)
    """The shares of their look and of their label that they have in common."""
    by_order: bool = False

    def rank(self) -> tuple[object, ...]:
        """A key that sorts the likeliest groups first."""
        found = self.grouping
        assert found
        # Plain numbers that repeat may be only the subjects' ages.
        vague = found.kind != Kind.SUBJECT and not found.looks_like_ids
        strength = [-round(share, 2) for share in self.strength]
        # An image's number within its subject gets rarer as it rises.
        steps = np.diff(np.bincount(found.codes[found.filled]))
        is_index = bool(steps.min() < 0 >= steps.max())
        return (
            not self.shared,
            not found.is_identifier,
            vague,
            bool(found.pattern),
            *strength,
            is_index,
        )


def hidden_groups(rows: Rows, grouped_by: str | None) -> str | None:
    """Why the units are not independent, if they show it, with the setting that mends it."""
    search = _Search(rows)
    if not (findings := search.findings(rows.units, named=rows.groups is not None)):
        return None
    # Grouping by visit is not enough if a patient has several visits, so search again with each.
    enough = (f for f in findings if f.grouping and not search.findings(f.grouping.codes))
    settling = next(enough, None)
    found = settling.grouping if settling else None
    remedy = _settings(found) if found else _new_column(findings)
    if rows.look_is == EMBEDDING:
        remedy = "name each row's group in `groups`" + (f", or {remedy}" if found else "")
    remedy = f"remove your present setting for groups and {remedy}" if grouped_by else remedy
    if settling and settling.by_order:
        remedy += ", which groups the files in blocks of consecutive numbers"
    in_folders = any(f.grouping and f.grouping.in_folders for f in findings)
    evidence = _evidence(settling or findings[0], rows, grouped_by)
    sentences = [
        f"The data has groups that are not named: {evidence}.",
        rows.nesting if in_folders else "",
        f"A certificate that ignores the groups does not hold for new ones, so {remedy}.",
        "If the images are independent all the same, set `independent: true`.",
    ]
    if few := found and found.count() < MANY:
        sentences.append("So few groups give a weak certificate or none, so collect more of them.")
    others = [f for f in findings if f is not settling and f.grouping and f.grouping.is_identifier]
    if settling and others and (few or not settling.shared):
        sentences.append(f"Images also share values like {some([*map(_described, others)], 3)}.")
    return " ".join(filter(None, sentences))


class _Search:
    def __init__(self, rows: Rows) -> None:
        self.rows, self.labels = rows, dense_ranks(rows.labels)
        self.strata = outcomes = dense_ranks(3 * self.labels + rows.given)
        if rows.predicted is not None:  # a column that follows from the prediction is no group
            outcomes = dense_ranks(self.strata * len(rows) + dense_ranks(rows.predicted))
        self.groupings = list(groupings_of(rows, outcomes))
        # The rows of a table without names may be sorted by their outcome.
        ordered = rows.looks is not None and (rows.are_files or rows.predicted is None)
        self.order = NameOrder(rows.names) if ordered else None

    def findings(self, units: np.ndarray, named: bool = True) -> list[_Finding]:
        """Whatever joins different `units`. Unless they are `named` groups, they are images."""
        if not (self.groupings or self.order):
            return []
        sample = _Sample(self, units)
        tested = (self._finding(grouping, sample, named) for grouping in self.groupings)
        findings = sorted(filter(None, tested), key=_Finding.rank)
        by_order = self._by_order(sample)
        return [*findings, by_order] if by_order else findings

    def _finding(self, grouping: Grouping, sample: "_Sample", named: bool) -> _Finding | None:
        look, label = sample.likeness(grouping)
        if not (look or label or grouping.is_identifier):
            return None
        members = np.flatnonzero(grouping.filled)
        if len(sample.chosen) < len(self.rows):  # one row for each value in each unit
            pairs = grouping.codes[members] * len(sample.chosen) + sample.units[members]
            members = members[np.unique(pairs, return_index=True)[1]]
        if not (look or label or self._repeats(grouping, members, sample, named)):
            return None
        sizes = np.bincount(grouping.codes[members])
        typical = np.argmax(sizes == np.quantile(sizes[sizes > 1], 0.5, method="lower"))
        first, second = members[grouping.codes[members] == typical][:2].tolist()
        shared = self.rows.look_is if look else "label" if label else ""
        return _Finding(grouping, (first, second), shared, (look, label))

    def _repeats(
        self, found: Grouping, members: np.ndarray, sample: "_Sample", named: bool
    ) -> bool:
        """Whether an identifier spans units, and is not their own numbering of their images."""
        codes, titled = found.codes[members], found.kind == Kind.SUBJECT
        if _pairs(codes) <= (0 if titled else REPEATS * len(members)):
            return False
        several = np.count_nonzero(np.bincount(sample.units) > 1)
        varying = np.count_nonzero(np.bincount(sample.units[members]) > 1)
        if named and varying > several / 2:  # such as a view, a visit or a tile's place
            return bool(titled and np.bincount(codes).max() < several / 2)
        if titled:
            return True
        # A count that starts again in each class, split or folder never repeats there.
        strata = self._folders if found.pattern and not found.in_folders else self.strata
        by_chance = _pairs(found.codes) * _pairs(strata) / len(strata) ** 2
        return _pairs(found.codes * len(strata) + strata) > by_chance / 10

    @cached_property
    def _folders(self) -> np.ndarray:
        folders = np.array([hash(name.rpartition("/")[0]) for name in self.rows.names])
        return dense_ranks(dense_ranks(folders) * len(self.rows) + self.strata)

    def _by_order(self, sample: "_Sample") -> _Finding | None:
        if not (self.order and sample.by_look and len(sample.chosen) >= MANY):
            return None
        near = self.order.alike_rows(sample.by_look, sample.strata, sample.labels, sample.chosen)
        if not near:
            return None
        unlabelled, runs = not self.labels.any(), len(near.rows) / near.reach()
        same = self.rows.look_is != EMBEDDING and near.products(1).mean() >= NEARLY_THE_SAME
        if unlabelled and runs < LARGE_CLASSES and not same:
            return None
        return _Finding(self.order.blocks(near), near.example(), self.rows.look_is, by_order=True)


class _Sample:
    """One row of each unit. If the units are right, these rows are independent."""

    def __init__(self, search: _Search, units: np.ndarray) -> None:
        self._rows, self.units = search.rows, dense_ranks(units)
        order = np.argsort(self._rows.digests)
        first = np.full(self.units.max() + 1, len(order))
        np.minimum.at(first, self.units[order], np.arange(len(order)))
        self.chosen = np.sort(order[first])
        self.labels, self.strata = (
            dense_ranks(x[self.chosen]) for x in (search.labels, search.strata)
        )

    @cached_property
    def by_look(self) -> Vectors | None:
        looks = self._rows.looks
        return None if looks is None else Vectors.of_looks(looks[self.chosen], self.strata)

    @cached_property
    def by_label(self) -> Vectors:
        return Vectors.of_labels(self.labels)

    def likeness(self, grouping: Grouping) -> tuple[float, float]:
        """The shares of their look and of their label that rows of one value have in common.

        Both are 0 unless one is enough for groups.
        """
        count, filled = grouping.count(self.chosen), grouping.filled[self.chosen]
        if not (FEWEST_IDS if grouping.looks_like_ids else FEWEST_NUMBERS) <= count < filled.sum():
            return 0, 0
        codes, many = (
            dense_ranks(grouping.codes[self.chosen]),
            count >= MANY or grouping.looks_like_ids,
        )
        ordered, label = grouping.numeric and not grouping.is_identifier, 0.0
        look = self.by_look.correlation(codes, ordered) if self.by_look else 0
        # Few values may be the classes by other names. A counter may restart in each given split.
        within = dense_ranks(self._rows.given[self.chosen].astype(int) * len(codes) + codes)
        parts = np.count_nonzero(np.bincount(within[filled]))
        if (
            grouping.kind not in (Kind.PHRASE, Kind.PROPERTY)
            and many
            and parts >= 1.5 * (self.strata.max() + 1)
        ):
            label = self.by_label.correlation(within, ordered)
        least = min(WEAK, INFLATION / (filled.sum() / count - 1)) if many else STRONG
        return (look, label) if max(look, label) >= least else (0, 0)


def _pairs(codes: np.ndarray) -> int:
    """The ordered pairs of rows that have one code."""
    sizes = np.bincount(dense_ranks(codes))
    return int(sizes @ (sizes - 1))


def _evidence(finding: _Finding, rows: Rows, grouped_by: str | None) -> str:
    """Two images and what they share."""
    said = " and ".join(rows.names[row] for row in finding.pair)
    said += f", of different groups by {grouped_by}," if grouped_by else ""
    said += " follow each other" if finding.by_order else f" share {_described(finding)}"
    if finding.shared:
        alike = "look alike" if finding.shared == "look" else f"share their {finding.shared}"
        said += f", and such images also {alike}, far beyond chance"
    if found := finding.grouping:
        said += f" ({len(rows):,} images in {found.count():,} groups)"
    return said


def _described(finding: _Finding) -> str:
    found = finding.grouping
    assert found
    value = found.values[finding.pair[0]]
    if found.pattern:
        return f'"{value}" in their {found.column or "names"}'
    return (
        "a burst of shots, by their EXIF times"
        if found.column == BURSTS
        else f'the {found.column} "{value}"'
    )


def _settings(found: Grouping) -> str:
    settings = {"group": found.column, "group_pattern": found.pattern}
    given = {key: value for key, value in settings.items() if value}
    flags = " ".join(
        f"--{key.replace('_', '-')}{'=' if value[0] == '-' else ' '}{shlex.quote(value)}"
        for key, value in given.items()
    )
    entries = " and ".join(f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in given.items())
    remedy = f"pass {flags} (in a config, {entries})"
    if not found.pattern and not all(found.values):
        return f"give each of its empty cells a value of its own, and {remedy}"
    return remedy


def _new_column(findings: list[_Finding]) -> str:
    shared = list(dict.fromkeys(_described(f) for f in findings if not f.by_order))
    joined = f"share a value like {some(shared)}" if shared else "belong together"
    return f"set `group` to a new column that joins all images which {joined}"
