"""The search for groups that the user has not named, such as several images of one patient.

A certificate assumes independent units. So the search takes one image of each unit, and looks for
anything that still connects these images. A row's `look` is a short vector that stands for its
content: a small thumbnail, an embedding, or whether a prediction was wrong.

1. `groupings` lists the candidates: every column, and every part of the names.
2. An identifier that repeats is a finding without any test, since a sample with few errors would
   pass every test and still mislead.
3. Any other candidate is a finding if the rows that share a value are far more alike in their
   label or look than independent rows could be (`intraclass`).
4. The order of the names is a finding if neighbours look alike, as frames do (`name_order`).

The findings become the message with which the command stops, which gives the evidence and the
setting that names the groups. The search can show that groups exist, but not that there are none.
"""

import json
import shlex
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pacssl.data.groups import BURST_COLUMN
from pacssl.data.hidden_groups.groupings import (
    MIN_IDS,
    MIN_NUMBERS,
    Grouping,
    GroupingKind,
    list_groupings,
)
from pacssl.data.hidden_groups.intraclass import CentredVectors
from pacssl.data.hidden_groups.name_order import NameOrder
from pacssl.data.image_table import ImageTable, dense_ranks
from pacssl.utils.text import format_list

MANY_GROUPS = 12
MIN_CORRELATION_OF_FEW, MIN_CORRELATION_OF_MANY = 0.2, 0.04
"""The least intraclass correlation of groups, with fewer than `MANY_GROUPS` and with more."""
MAX_EXCESS_VARIANCE = 0.25
"""Large groups do harm at a lower correlation ρ. In groups of m, the variance of a mean grows by
the share ρ·(m − 1), which is Kish's design effect minus 1."""
IGNORED_PAIRS_PER_ROW = 0.1
"""An identifier without a subject's title may repeat this rarely, in ordered pairs of rows."""
MAX_HIDDEN_CLASSES = 25
"""Without labels, fewer stretches of similar neighbours than this may simply be the classes."""
NEAR_DUPLICATE_CORRELATION = 0.7
"""Neighbouring images that correlate by this much are frames, however few the stretches."""


@dataclass(frozen=True)
class Finding:
    """Evidence that images of different units belong together."""

    grouping: Grouping | None
    """None if the order of the names shows groups, but no pattern separates them."""
    example: tuple[int, int]
    """Two rows of different units that belong together."""
    alike_in: str = ""
    """`label` or the table's `look_kind`; empty if the only evidence is a repeated identifier."""
    correlations: tuple[float, float] = (0, 0)
    """The intraclass correlation of the looks, and of the labels."""
    by_order: bool = False
    """Whether the evidence is the order of the names."""


def describe_hidden_groups(table: ImageTable, grouped_by: str | None) -> str | None:
    """Search a table for groups that are not named, and return a message if there are any.

    `grouped_by` is the column or pattern by which the user has grouped the images so far, if any.
    If some images are unlabelled, it looks only for groups that connect them with labelled ones.
    """
    search = _GroupSearch(table)
    findings = search.find(table.units, are_groups=table.has_groups)
    if not findings:
        return None
    # Grouping by visit is not enough if a patient has several visits. So offer a grouping only if
    # a second search, with its groups as the units, finds nothing more.
    solution = next((f for f in findings if f.grouping and not search.find(f.grouping.codes)), None)
    evidence = _describe_evidence(solution or findings[0], table, grouped_by)
    remedy = _describe_remedy(solution, findings, table, grouped_by)

    sentences = [f"The data has groups that are not named: {evidence}."]
    if table.nesting and any(f.grouping and f.grouping.in_folders for f in findings):
        sentences.append(table.nesting)
    sentences += [
        f"A certificate that ignores the groups does not hold for new ones, so {remedy}.",
        "If the images are independent all the same, set `independent: true`.",
    ]
    if solution and solution.grouping:
        if too_few := solution.grouping.count_values() < MANY_GROUPS:
            sentences.append(
                "So few groups give a weak certificate or none, so collect more of them."
            )
        others = [
            _describe_value(f)
            for f in findings
            if f is not solution and f.grouping and f.grouping.kind.is_identifier
        ]
        if others and (too_few or not solution.alike_in):
            sentences.append(f"Images also share values like {format_list(others, 3)}.")
    return " ".join(sentences)


class _GroupSearch:
    """The candidates for groups in one table, ready to be tested against any choice of units."""

    def __init__(self, table: ImageTable) -> None:
        known_labels, partly_labelled = table.labels, table.unlabelled.any()
        if partly_labelled:  # search as if no image had a label, since lacking one is no class
            table = replace(table, labels=np.full(len(table), -1))
        self._table = table
        self._labels = dense_ranks(table.labels)
        # A stratum is the set of rows of one class in one of the data's own splits.
        self._strata = outcomes = dense_ranks(3 * self._labels + table.given_splits)
        if table.predicted is not None:  # a column that follows from the prediction is no group
            outcomes = dense_ranks(self._strata * len(table) + dense_ranks(table.predicted))
        self._groupings = list_groupings(table, outcomes)
        if partly_labelled:
            self._groupings = [
                grouping
                for grouping in self._groupings
                if _links_unlabelled(grouping, known_labels, table.unlabelled)
            ]
        # Predictions without file names may have been sorted by their outcome.
        order_is_meaningful = table.names_are_paths or table.predicted is None
        has_looks = table.looks is not None
        self._name_order = NameOrder(table.names) if has_looks and order_is_meaningful else None

    def find(self, units: np.ndarray, are_groups: bool = True) -> list[Finding]:
        """Return what connects rows of different `units`, with the likeliest groups first.

        `are_groups` is false if the units are only images with their copies.
        """
        if not (self._groupings or self._name_order):
            return []
        sample = _Sample(self._table, units, self._labels, self._strata)
        tested = (self._test_grouping(g, sample, are_groups) for g in self._groupings)
        findings = sorted(filter(None, tested), key=_likeliest_first)
        by_order = self._test_name_order(sample)
        return [*findings, by_order] if by_order else findings

    def _test_grouping(
        self, grouping: Grouping, sample: "_Sample", are_groups: bool
    ) -> Finding | None:
        look, label = sample.correlations(grouping)
        if not (look or label or grouping.kind.is_identifier):
            return None
        rows = np.flatnonzero(grouping.filled)
        if len(sample.rows) < len(self._table):  # keep one row for each value in each unit
            pairs = grouping.codes[rows] * len(sample.rows) + sample.units[rows]
            rows = rows[np.unique(pairs, return_index=True)[1]]
        if not (look or label or self._spans_units(grouping, rows, sample.units, are_groups)):
            return None
        # Take the example from a group of median size.
        sizes = np.bincount(grouping.codes[rows])
        typical = np.argmax(sizes == np.quantile(sizes[sizes > 1], 0.5, method="lower"))
        first, second = rows[grouping.codes[rows] == typical][:2].tolist()
        alike_in = self._table.look_kind if look else "label" if label else ""
        return Finding(grouping, (first, second), alike_in, (look, label))

    def _spans_units(
        self, identifier: Grouping, rows: np.ndarray, units: np.ndarray, are_groups: bool
    ) -> bool:
        """Tell whether an identifier repeats across units, and is not merely a counter.

        `rows` holds one row for each of its values in each unit.
        """
        codes, is_subject = identifier.codes[rows], identifier.kind == GroupingKind.SUBJECT
        if _count_pairs(codes) <= (0 if is_subject else IGNORED_PAIRS_PER_ROW * len(rows)):
            return False
        with_several_rows = np.count_nonzero(np.bincount(units) > 1)
        with_several_values = np.count_nonzero(np.bincount(units[rows]) > 1)
        if are_groups and with_several_values > with_several_rows / 2:
            # It varies within the groups, as the number of a view, a visit or a tile does. Such a
            # number recurs in most groups, and a subject that crosses the groups does not.
            return bool(is_subject and np.bincount(codes).max() < with_several_rows / 2)
        if is_subject:
            return True
        # A counter that starts again in each class, split or folder never repeats within one.
        in_file_names = identifier.pattern and not identifier.in_folders
        strata = self._folders if in_file_names else self._strata
        expected = _count_pairs(identifier.codes) * _count_pairs(strata) / len(strata) ** 2
        return _count_pairs(identifier.codes * len(strata) + strata) > expected / 10

    @cached_property
    def _folders(self) -> np.ndarray:
        """Numbers that are equal for the rows of one stratum in one folder."""
        folders = np.array([hash(name.rpartition("/")[0]) for name in self._table.names])
        return dense_ranks(dense_ranks(folders) * len(self._table) + self._strata)

    def _test_name_order(self, sample: "_Sample") -> Finding | None:
        if not (self._name_order and sample.looks and len(sample.rows) >= MANY_GROUPS):
            return None
        series = self._name_order.find_dependence(
            sample.rows, sample.looks, sample.strata, sample.labels
        )
        if not series:
            return None
        look_kind = self._table.look_kind
        stretches = len(series.rows) / series.correlation_length()
        may_be_classes = not self._labels.any() and stretches < MAX_HIDDEN_CLASSES
        # Embeddings of one class may well be nearly the same, but images are not.
        correlation = series.lag_products(1).mean()
        are_frames = look_kind != "embedding" and correlation >= NEAR_DUPLICATE_CORRELATION
        if may_be_classes and not are_frames:
            return None
        blocks = self._name_order.propose_blocks(series)
        return Finding(blocks, series.example_pair(), look_kind, by_order=True)


class _Sample:
    """One row of each unit, chosen by its digest. If the units are right, these are independent."""

    def __init__(
        self, table: ImageTable, units: np.ndarray, labels: np.ndarray, strata: np.ndarray
    ) -> None:
        self._table = table
        self.units = dense_ranks(units)  # of all rows of the table
        by_digest = np.argsort(table.digests)
        first = np.full(self.units.max() + 1, len(table))
        np.minimum.at(first, self.units[by_digest], np.arange(len(table)))
        self.rows = np.sort(by_digest[first])
        self.labels = dense_ranks(labels[self.rows])
        self.strata = dense_ranks(strata[self.rows])

    @cached_property
    def looks(self) -> CentredVectors | None:
        if self._table.looks is None:
            return None
        return CentredVectors.from_looks(self._table.looks[self.rows], self.strata)

    @cached_property
    def _one_hot_labels(self) -> CentredVectors:
        return CentredVectors.from_labels(self.labels)

    def correlations(self, grouping: Grouping) -> tuple[float, float]:
        """Return the intraclass correlation of the looks and of the labels within a grouping.

        Both are 0 unless one of them is large enough to make groups.
        """
        count, filled = grouping.count_values(self.rows), grouping.filled[self.rows]
        if not (MIN_IDS if grouping.looks_like_ids else MIN_NUMBERS) <= count < filled.sum():
            return 0, 0
        clusters = dense_ranks(grouping.codes[self.rows])
        many = count >= MANY_GROUPS or grouping.looks_like_ids
        ordered = grouping.numeric and not grouping.kind.is_identifier
        look = self.looks.intraclass_correlation(clusters, ordered) if self.looks else 0

        # For the labels, compare within each given split only, since a counter may start again in
        # each. Clusters that are hardly more than the strata may be the classes by other names.
        given_splits = self._table.given_splits[self.rows].astype(int)
        within_splits = dense_ranks(given_splits * len(clusters) + clusters)
        strata_count = self.strata.max() + 1
        finer = np.count_nonzero(np.bincount(within_splits[filled])) >= 1.5 * strata_count
        label = 0.0
        if many and finer and grouping.kind not in (GroupingKind.PHRASE, GroupingKind.PROPERTY):
            label = self._one_hot_labels.intraclass_correlation(within_splits, ordered)

        threshold = MIN_CORRELATION_OF_FEW
        if many:
            mean_size = filled.sum() / count
            threshold = min(MIN_CORRELATION_OF_MANY, MAX_EXCESS_VARIANCE / (mean_size - 1))
        return (look, label) if max(look, label) >= threshold else (0, 0)


def _links_unlabelled(grouping: Grouping, labels: np.ndarray, unlabelled: np.ndarray) -> bool:
    """Tell whether labelled and unlabelled rows share a value that is not just the class's name."""
    labelled = ~unlabelled & grouping.filled
    codes, labels = grouping.codes[labelled], labels[labelled]
    splits_a_class = len(np.unique(np.c_[codes, labels], axis=0)) > len(np.unique(labels))
    is_shared = np.isin(grouping.codes[unlabelled], codes).any()
    return bool(is_shared and (splits_a_class or grouping.kind == GroupingKind.SUBJECT))


def _likeliest_first(finding: Finding) -> tuple[object, ...]:
    """Return a key that sorts the findings which are most likely the true groups first."""
    grouping = finding.grouping
    assert grouping
    look, label = finding.correlations
    # Plain numbers that repeat may be only the ages of the subjects.
    is_vague = grouping.kind != GroupingKind.SUBJECT and not grouping.looks_like_ids
    # The number of an image within its subject gets rarer as it rises.
    steps = np.diff(np.bincount(grouping.codes[grouping.filled]))
    is_index = bool(steps.min() < 0 and steps.max() <= 0)
    return (
        not finding.alike_in,
        not grouping.kind.is_identifier,
        is_vague,
        bool(grouping.pattern),
        -round(look, 2),
        -round(label, 2),
        is_index,
    )


def _count_pairs(codes: np.ndarray) -> int:
    """Return the number of ordered pairs of rows that have the same code."""
    sizes = np.bincount(dense_ranks(codes))
    return int(sizes @ (sizes - 1))


def _describe_evidence(finding: Finding, table: ImageTable, grouped_by: str | None) -> str:
    """Name two images and say what they share."""
    text = " and ".join(table.names[row] for row in finding.example)
    if grouped_by:
        text += f", of different groups by {grouped_by},"
    text += " follow each other" if finding.by_order else f" share {_describe_value(finding)}"
    if finding.alike_in:
        alike = "look alike" if finding.alike_in == "look" else f"share their {finding.alike_in}"
        text += f", and such images also {alike}, far beyond chance"
    if finding.grouping:
        text += f" ({len(table):,} images in {finding.grouping.count_values():,} groups)"
    return text


def _describe_value(finding: Finding) -> str:
    """Quote the value that the two rows of a finding's example share."""
    grouping = finding.grouping
    assert grouping
    value = grouping.values[finding.example[0]]
    if grouping.pattern:
        return f'"{value}" in their {grouping.column or "names"}'
    if grouping.column == BURST_COLUMN:
        return "a burst of shots, by their EXIF times"
    return f'the {grouping.column} "{value}"'


def _describe_remedy(
    solution: Finding | None, findings: list[Finding], table: ImageTable, grouped_by: str | None
) -> str:
    grouping = solution.grouping if solution else None
    if grouping:
        remedy = _describe_settings(grouping)
    else:
        values = list(dict.fromkeys(_describe_value(f) for f in findings if not f.by_order))
        connected = f"share a value like {format_list(values)}" if values else "belong together"
        remedy = f"set `group` to a new column that joins all images which {connected}"
    if table.look_kind == "embedding":  # these have no columns, and an array names their groups
        remedy = "name each row's group in `groups`" + (f", or {remedy}" if grouping else "")
    if grouped_by:
        remedy = f"remove your present setting for groups and {remedy}"
    if solution and solution.by_order:
        remedy += ", which groups the files in blocks of consecutive numbers"
    return remedy


def _describe_settings(grouping: Grouping) -> str:
    """Spell out the flags and the config keys that give a grouping, ready to be pasted."""
    flags, entries = [], []
    for key, value in {"group": grouping.column, "group_pattern": grouping.pattern}.items():
        if value:
            joint = "=" if value.startswith("-") else " "  # or it would be read as another flag
            flags.append(f"--{key.replace('_', '-')}{joint}{shlex.quote(value)}")
            entries.append(f"{key}: {json.dumps(value, ensure_ascii=False)}")
    remedy = f"pass {' '.join(flags)} (in a config, {' and '.join(entries)})"
    if not grouping.pattern and not all(grouping.values):
        return f"give each of its empty cells a value of its own, and {remedy}"
    return remedy
