"""The candidates for groups: every column, and every part of the names, each with its kind."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import TypeVar

import numpy as np

from pacssl.data import name_parts
from pacssl.data.groups import BURSTS, CAMERAS, captures
from pacssl.data.image_table import dense_ranks, first_equal
from pacssl.data.name_parts import NUMBERED_CATEGORIES, NamePart, is_incidental, is_time
from pacssl.data.rows import Rows
from pacssl.data.tables.vocabulary import NO_LABEL

FEWEST_IDS, FEWEST_NUMBERS, FEWEST_WORDS = 3, 6, 12
"""With fewer distinct values like P7, 7 or anna, a candidate is taken for a category."""

_SUBJECT_TITLE = re.compile(
    "(patient|subject|participant|person|individual|donor|animal|specimen|lesion|slide|series"
    "|video|clip|speaker|writer|author|sender|uploader|user)s?( ?(name|u?id))?"
)
_AMBIGUOUS_TITLE = re.compile("(case|group|scan|study|visit|session|sequence|recording)s?(u?id)?")
"""With few values these are categories, such as cases and controls."""
_CATEGORY_TITLE = re.compile(rf"({NUMBERED_CATEGORIES}|age)( \w+)?|.* (stage|grade|type|level|age)")
_ID_TITLE = re.compile(r"(?P<of>.*?) ?\b(id|uid|uuid|guid|no|nr|number)")
_ROW_WORDS = ("", "image", "img", "photo", "picture", "file", "frame", "row")
"""The numbers of these may start again in each class or split."""
_YES_OR_NO = {"0", "1", "true", "false", "yes", "no"}
_ID = re.compile(r"[^\d/]+\d+[a-zA-Z]?|(?=.*\d)[^\s/]{6,}")
"""Letters and then a number, or a long code with digits in it."""
_PATH = re.compile(r"(?!-?\d*\.\d+\D{0,2}$)([A-Z]:)?([\w./\\-]{1,300}|[^:]{1,300}\.[a-zA-Z]{3,4})")
"""A path or a code, and not an address, a time, a list or a measurement with its unit."""
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_T = TypeVar("_T")


class Kind(IntEnum):
    """What a candidate's title and values say that it is. The surest groups come first."""

    SUBJECT = 0
    """An identifier by its title, such as `patient`."""
    IDENTIFIER = 1
    """One by the form of its values, such as P7."""
    PHRASE = 2
    """An identifier of several words, which may include the class."""
    UNKNOWN = 3
    CATEGORY = 4
    """One by its title, such as `stage`, although its values may look like P7."""
    PROPERTY = 5
    """A measurement, a counter or several other words, which may go with the label by nature."""


@dataclass(frozen=True)
class Grouping:
    """A way to divide the rows. `column` and `pattern` are the settings that make it the groups."""

    column: str | None
    pattern: str | None
    values: Sequence[str]
    codes: np.ndarray
    """Equal where the rows have one value, and rising with it if it is `numeric`."""
    filled: np.ndarray
    """Whether each row has a value. One that has none shares its code with no other."""
    numeric: bool
    """Whether the values are numbers or times."""
    kind: Kind = Kind.UNKNOWN
    in_folders: bool = False
    """Whether its pattern reads the folders of the names."""

    @property
    def is_identifier(self) -> bool:
        return self.kind < Kind.UNKNOWN

    def count(self, rows: np.ndarray | slice = slice(None)) -> int:
        """The number of distinct values in these rows."""
        return int(np.count_nonzero(np.bincount(self.codes[rows][self.filled[rows]])))

    @cached_property
    def repeating(self) -> np.ndarray:
        """The rows whose value another row has too."""
        return np.flatnonzero(np.bincount(self.codes)[self.codes] > 1)

    @cached_property
    def examples(self) -> list[str]:
        """Some of the values that repeat."""
        return [self.values[row] for row in _thinned(self.repeating.tolist())]

    @cached_property
    def looks_like_ids(self) -> bool:
        ruled_out = self.numeric or self.kind == Kind.CATEGORY
        return not ruled_out and _most([*map(_ID.fullmatch, self.examples)])

    def divides(self, strata: np.ndarray) -> bool:
        """Whether its values repeat, and some rows of one stratum have different ones."""
        codes, strata = self.codes[self.filled], strata[self.filled]
        last = np.zeros(strata.max(initial=0) + 1, int)
        last[strata] = codes
        return bool(len(self.repeating) and (last[strata] != codes).any())


def groupings_of(rows: Rows, strata: np.ndarray) -> Iterator[Grouping]:
    """The candidates that divide the `strata`, which are equal for rows of one class and split."""
    labels = dense_ranks(rows.labels)
    found = [*_of_names(None, rows.names, strata, labels)] if rows.are_files else []
    for title, values in rows.columns.items():
        column = _encoded(title, None, values)
        found.append(replace(column, kind=_kind_of_column(title, column)))
        names_rows = column.count() > len(rows) / 2 and column.filled.all()
        if names_rows and not column.numeric and all(map(_PATH.fullmatch, _thinned(values))):
            found += _of_names(title, values, strata, labels)
    # One patient in each class and split is still a patient.
    return (one for one in found if one.divides(labels if one.kind == Kind.SUBJECT else strata))


def by_pattern(column: str | None, names: Sequence[str], pattern: str) -> Grouping:
    """The groups that `pattern` gives. A name that it does not match is a group of its own."""
    values = captures(names, pattern)
    return _encoded(column, pattern if all(values) else f"^(?:.*?(?:{pattern})|(.+))", values)


def _kind_of_column(title: str, column: Grouping) -> Kind:
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", title)).casefold()
    values, count, category = column.examples, column.count(), _CATEGORY_TITLE.fullmatch(words)
    if not values or title in (BURSTS, CAMERAS):
        return Kind.UNKNOWN
    if not category and (match := _ID_TITLE.fullmatch(words)):
        return Kind.IDENTIFIER if match["of"] in _ROW_WORDS else Kind.SUBJECT
    yes_or_no = count <= 2 and {*map(str.casefold, values)} <= _YES_OR_NO
    many_cases = count >= FEWEST_WORDS and _AMBIGUOUS_TITLE.fullmatch(words)
    if many_cases or (_SUBJECT_TITLE.fullmatch(words) and not yes_or_no):
        return Kind.SUBJECT
    if _most([*map(is_time, values)]):
        return Kind.UNKNOWN
    if column.numeric and not all(re.fullmatch(r"-?\d+([.,]0*)?", value) for value in values):
        return Kind.PROPERTY
    if category:
        return Kind.CATEGORY
    if not _most([v.count(" ") < 3 and not is_incidental(v, 0, len(v)) for v in values]):
        return Kind.UNKNOWN
    if column.looks_like_ids:
        identifier = column.count(column.repeating) >= FEWEST_IDS
    elif not column.numeric:
        identifier = _are_many(column, math.isqrt(len(column.values)))
    else:  # Measurements are neither padded with zeros nor this long, and do not come in runs.
        coded = sum(bool(re.fullmatch(r"0\d+|\d{5,}", v)) for v in values) > len(values) / 2
        runs = np.count_nonzero(np.diff(column.codes[column.filled])) + 1
        in_runs = count >= FEWEST_WORDS and count > 0.8 * runs
        identifier = bool(in_runs or (coded and count >= FEWEST_NUMBERS))
    return Kind.IDENTIFIER if identifier else Kind.UNKNOWN


def _of_names(
    column: str | None, names: Sequence[str], strata: np.ndarray, labels: np.ndarray
) -> Iterator[Grouping]:
    """The parts of the names that repeat, one for each way in which they divide the rows.

    A sample of 10 √n names rules out most parts. Even groups of two leave about 50 pairs in it.
    """
    size = min(len(names), max(2000, 10 * math.isqrt(len(names))))
    rows = np.sort(np.random.default_rng(0).choice(len(names), size, replace=False))
    sample = [names[row] for row in rows.tolist()]
    distinct: dict[bytes, tuple[NamePart, Kind]] = {}
    for part in name_parts.parts_of(_thinned(sample)):
        found = _without_fixed_words(by_pattern(column, sample, part.pattern), labels[rows])
        if found.count() >= FEWEST_IDS and found.divides(strata[rows]):
            kind, division = _kind_of_part(part, found, sample), first_equal(found.codes).tobytes()
            if division not in distinct or kind < Kind.UNKNOWN <= distinct[division][1]:
                distinct[division] = part, kind
    for part, kind in distinct.values():
        found = by_pattern(column, names, part.pattern)
        in_folders = part.place in ("folder", "path")
        yield _without_fixed_words(replace(found, kind=kind, in_folders=in_folders), labels)


def _kind_of_part(part: NamePart, found: Grouping, names: list[str]) -> Kind:
    search = re.compile(part.pattern).search
    matches = [m for row in _thinned(found.repeating.tolist()) if (m := search(names[row]))]
    if part.place == "path" or _is_counter(found, matches, names):
        return Kind.PROPERTY
    # Several words may take in the class, or combine a few categories.
    several_words = part.place in ("prefix", "stem")
    possible = _most([not is_incidental(m.string, *m.span(1)) for m in matches])
    if part.place == "number":  # a random token has numbers too, but after different letters
        forms = [re.sub(r"\d+", "0", m.string[: m.end(1)].rpartition("/")[2]) for m in matches]
        possible = possible and _most([form == forms[len(forms) // 2] for form in forms])
    if found.numeric or (found.looks_like_ids and not several_words):
        enough = found.count(found.repeating) >= (FEWEST_NUMBERS if found.numeric else FEWEST_IDS)
    else:
        # The words of a description repeat by themselves.
        regular = part.place in ("folder", "stem") or name_parts.have_one_form(_thinned(names))
        enough = regular and _are_many(found, math.isqrt(len(names)) if several_words else 0)
    if possible and enough:
        return Kind.PHRASE if several_words else Kind.IDENTIFIER
    return Kind.PROPERTY if several_words else Kind.UNKNOWN


def _are_many(found: Grouping, categories: int) -> bool:
    """Whether most rows repeat a value, and there are more such values than `categories`."""
    most = len(found.repeating) >= 0.6 * len(found.values)
    return most and found.count(found.repeating) >= max(FEWEST_WORDS, categories)


def _is_counter(found: Grouping, matches: list[re.Match[str]], names: list[str]) -> bool:
    """Whether it counts up at the end of the names, as 12 does in `p7_12` and 7 not in `12_p7`."""
    ends = [m[1].removesuffix(")")[-1:] + m.string[m.end(1) :] for m in matches]
    if not _most([re.fullmatch(r"\d\)?(\.\w+)?", end) for end in ends]):
        return False
    starts = {name.rpartition(v or name)[0] for name, v in zip(names, found.values, strict=True)}
    return len(starts) < 0.99 * len(names) or found.count() > len(names) / 3


def _without_fixed_words(found: Grouping, labels: np.ndarray) -> Grouping:
    """Empty the values that come from the form of the names, and not from a subject.

    Where names differ in their number of words, one pattern finds the counter of `Hat_12` but the
    class's own name in `T-Shirt_12`, or the patient of `P7_12` but a fixed word in `P8_left_12`.
    """
    pairs = dense_ranks(found.codes * (labels.max() + 1) + labels)
    fills_class = np.bincount(pairs)[pairs] >= 0.9 * np.bincount(labels)[labels]
    first = np.unique(found.codes[found.repeating], return_index=True)[1]
    values = {found.values[row]: fills_class[row] for row in found.repeating[first].tolist()}
    words = {value for value in values if not re.search(r"\d", value)}
    fixed = {value for value in values if values[value] and (value in words or value.isdecimal())}
    if found.is_identifier and len(words) <= len(values) / 5:
        fixed |= words
    if not fixed:
        return found
    rest = _encoded(found.column, found.pattern, ["" if v in fixed else v for v in found.values])
    return replace(rest, kind=found.kind, in_folders=found.in_folders)


def _encoded(column: str | None, pattern: str | None, values: Sequence[str]) -> Grouping:
    empty = {""} if pattern else set(NO_LABEL)
    distinct = [value for value in dict.fromkeys(values) if value not in empty]
    numeric = bool(distinct) and all(map(_NUMBER.fullmatch, distinct))
    if numeric and len(distinct) < len(values):
        distinct.sort(key=lambda value: float(value.replace(",", ".")))
    elif not pattern and 0 < len(distinct) < len(values) and all(map(is_time, distinct)):
        distinct, numeric = sorted(distinct), True
    number = dict.fromkeys(empty, -1) | dict(zip(distinct, range(len(distinct)), strict=True))
    codes = np.fromiter(map(number.__getitem__, values), int, len(values))
    filled = codes >= 0
    codes = np.where(filled, codes, len(distinct) + np.arange(len(codes)))
    return Grouping(column, pattern, values, codes, filled, numeric)


def _thinned(items: Sequence[_T]) -> Sequence[_T]:
    """At most 200 of them, evenly spaced, which is enough to judge their form."""
    return items[:: len(items) // 200 + 1]


def _most(facts: Sequence[object]) -> bool:
    return sum(map(bool, facts)) >= 0.8 * len(facts) > 0
