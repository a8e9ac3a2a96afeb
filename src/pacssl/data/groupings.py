"""Everything in the columns and the names that could group the rows, and which are identifiers."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from pacssl.data.groups import BURSTS, CAMERAS, captures
from pacssl.data.name_parts import (
    NUMBERED_CATEGORIES,
    NamePart,
    have_one_form,
    is_incidental,
    is_time,
    name_parts,
)
from pacssl.data.rows import Rows, first_equal, numbered
from pacssl.data.source import NO_LABEL

FEWEST, MANY = 6, 12
"""Fewer values are a category. From the first on, a strong likeness of looks makes them groups."""
FEWEST_SERIAL = 3
"""Of values such as P7, which no category has."""

_SUBJECT_TITLE = re.compile(
    "(patient|subject|participant|person|individual|donor|animal|specimen|lesion|slide|series"
    "|video|clip|speaker|writer|author|sender|uploader|user)s?( ?(name|u?id))?"
)
_VAGUE_TITLE = re.compile("(case|group|scan|study|visit|session|sequence|recording)s?(u?id)?")
"""With few values these are categories, such as cases and controls."""
_IDENTIFIER_TITLE = re.compile("(?P<of>.* )?(id|uid|uuid|guid|no|nr|number)")
_CATEGORY_TITLE = re.compile(rf"({NUMBERED_CATEGORIES}|age)\b.*|.* (stage|grade|type|level|age)")
_ROW_WORDS = ("", "image", "img", "photo", "picture", "file", "frame", "row")
"""The numbers of these may start again in each class or split."""
_ANSWERS = {"0", "1", "true", "false", "yes", "no"}
_SERIAL = re.compile(r"[^\d/]+\d+[a-zA-Z]?|(?=.*\d)[^\s/]{6,}")
"""Letters and then a number, or a long code with digits in it."""
_NAME = re.compile(r"(?!-?\d*\.\d+\D{0,2}$)([A-Z]:)?([\w./\\-]{1,300}|[^:]{1,300}\.[a-zA-Z]{3,4})")
"""A path or a code, and not an address, a time, a list or a measurement with its unit."""
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_T = TypeVar("_T")
_JUDGED = 200
"""How many rows, evenly spread, decide what form all of them have."""


@dataclass(frozen=True)
class Grouping:
    """A way to divide the rows. `column` and `pattern` are the settings that make it the groups."""

    column: str | None
    pattern: str | None
    cells: Sequence[str]
    codes: np.ndarray
    """Equal where the rows have one value, and rising with it if it is `numeric`."""
    filled: np.ndarray
    """Whether each row has a value. One that has none shares its code with no other."""
    numeric: bool
    """Whether the values are numbers or times."""
    identifier: bool = False
    """Whether its title or the form of its values says that it names subjects."""
    titled: bool = False
    """Whether its title does."""
    by_label: bool = True
    """Whether shared labels say anything about it."""
    category: bool = False
    """Whether its title says that values like T2 are no subjects."""
    in_folders: bool = False
    """Whether its pattern reads the folders of the names."""

    def count(self, rows: np.ndarray | slice = slice(None)) -> int:
        """The values that these rows have."""
        return int(np.count_nonzero(np.bincount(self.codes[rows][self.filled[rows]])))

    @cached_property
    def repeating(self) -> np.ndarray:
        """The rows whose value another row has too."""
        return np.flatnonzero(np.bincount(self.codes)[self.codes] > 1)

    @cached_property
    def examples(self) -> list[str]:
        """Some of the values that repeat."""
        return [self.cells[row] for row in _spread(self.repeating.tolist())]

    @cached_property
    def serial(self) -> bool:
        """Whether those values are like P7."""
        return not (self.numeric or self.category) and _most(
            [*map(_SERIAL.fullmatch, self.examples)]
        )

    def says_more_than(self, cells: np.ndarray) -> bool:
        """Whether its values repeat, and some rows of one cell have different ones."""
        codes, cells = self.codes[self.filled], cells[self.filled]
        own = np.zeros(cells.max(initial=0) + 1, int)
        own[cells] = codes
        return bool(len(self.repeating) and (own[cells] != codes).any())


def groupings_of(rows: Rows, cells: np.ndarray) -> Iterator[Grouping]:
    """Those that say more than `cells`, which are equal for rows of one class and split."""
    labels = numbered(rows.labels)
    found = _of_names(None, rows.names, cells, labels) if rows.are_files else []
    for title, column in rows.columns.items():
        found.append(grouping := _of_column(title, column))
        names_rows = grouping.count() > len(rows) / 2 and grouping.filled.all()
        if names_rows and not grouping.numeric and all(map(_NAME.fullmatch, _spread(column))):
            found += _of_names(title, column, cells, labels)
    # One patient in each class and split is still a patient.
    return (one for one in found if one.says_more_than(labels if one.titled else cells))


def by_pattern(column: str | None, names: Sequence[str], pattern: str) -> Grouping:
    """A name that the pattern does not match is a group of its own."""
    values = captures(names, pattern)
    return _encoded(column, pattern if all(values) else f"^(?:.*?(?:{pattern})|(.+))", values)


def _of_column(title: str, cells: Sequence[str]) -> Grouping:
    found = _encoded(title, None, cells)
    if not len(found.repeating) or title in (BURSTS, CAMERAS):
        return found
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", title)).casefold()
    values, count = found.examples, found.count()
    if _CATEGORY_TITLE.fullmatch(words):
        return replace(found, category=True)
    if match := _IDENTIFIER_TITLE.fullmatch(words):
        return replace(found, identifier=True, titled=(match["of"] or "").strip() not in _ROW_WORDS)
    yes_or_no = count <= 2 and {*map(str.casefold, values)} <= _ANSWERS
    vague = count >= MANY and _VAGUE_TITLE.fullmatch(words)
    if vague or (_SUBJECT_TITLE.fullmatch(words) and not yes_or_no):
        return replace(found, identifier=True, titled=True)
    if _most([*map(is_time, values)]):
        return found
    if found.numeric and not all(re.fullmatch(r"-?\d+([.,]0*)?", value) for value in values):
        return replace(found, by_label=False)  # a measurement
    plain = [value.count(" ") < 3 and not is_incidental(value, 0, len(value)) for value in values]
    if not _most(plain):
        return found
    if found.serial:
        return replace(found, identifier=found.count(found.repeating) >= FEWEST_SERIAL)
    if not found.numeric:
        return replace(found, identifier=_are_many(found, math.isqrt(len(cells))))
    # Measurements are neither padded with zeros nor this long, and do not come value by value.
    coded = sum(bool(re.fullmatch(r"0\d+|\d{5,}", value)) for value in values) > len(values) / 2
    runs = np.count_nonzero(np.diff(found.codes[found.filled])) + 1
    in_runs = bool(count >= MANY and count > 0.8 * runs)
    return replace(found, identifier=in_runs or (coded and count >= FEWEST))


def _of_names(
    column: str | None, names: Sequence[str], cells: np.ndarray, labels: np.ndarray
) -> list[Grouping]:
    """A sample of 10 √n names rules out most parts: it holds 50 pairs if each has one fellow."""
    size = min(len(names), max(2000, 10 * math.isqrt(len(names))))
    rows = np.sort(np.random.default_rng(0).choice(len(names), size, replace=False))
    sample = [names[row] for row in rows.tolist()]
    distinct: dict[bytes, tuple[NamePart, bool, bool]] = {}
    for part in name_parts(_spread(sample)):
        found = _without_fixed_words(by_pattern(column, sample, part.pattern), labels[rows])
        if found.count() >= FEWEST_SERIAL and found.says_more_than(cells[rows]):
            search = re.compile(part.pattern).search
            matches = [m for row in _spread(found.repeating.tolist()) if (m := search(sample[row]))]
            counter = _is_counter(found, matches, sample)
            identifier = not counter and _is_identifier(part, found, matches, sample)
            division = first_equal(found.codes).tobytes()
            if division not in distinct or identifier > distinct[division][1]:
                distinct[division] = part, identifier, counter
    groupings = (
        replace(
            by_pattern(column, names, part.pattern),
            identifier=identifier,
            # A prefix may take in the class, and scripts deal counters out to the classes in turn.
            by_label=part.kind not in ("prefix", "stem", "path") and not counter,
            in_folders=part.kind in ("folder", "path"),
        )
        for part, identifier, counter in distinct.values()
    )
    return [_without_fixed_words(found, labels) for found in groupings]


def _without_fixed_words(found: Grouping, labels: np.ndarray) -> Grouping:
    """Empty the values that come from the form of the names, and not from a subject.

    Where names differ in their number of words, one pattern finds the counter of `Hat_12` but the
    class's own name in `T-Shirt_12`, or the patient of `P7_12` but a fixed word in `P8_left_12`.
    """
    pairs = numbered(found.codes * (labels.max() + 1) + labels)
    fills_class = np.bincount(pairs)[pairs] >= 0.9 * np.bincount(labels)[labels]
    first = np.unique(found.codes[found.repeating], return_index=True)[1]
    values = {found.cells[row]: fills_class[row] for row in found.repeating[first].tolist()}
    words = {value for value in values if not re.search(r"\d", value)}
    fixed = {value for value in values if values[value] and (value in words or value.isdecimal())}
    if found.identifier and len(words) <= len(values) / 5:
        fixed |= words
    if not fixed:
        return found
    rest = _encoded(found.column, found.pattern, ["" if v in fixed else v for v in found.cells])
    return replace(
        found, cells=rest.cells, codes=rest.codes, filled=rest.filled, numeric=rest.numeric
    )


def _is_counter(found: Grouping, matches: list[re.Match[str]], names: list[str]) -> bool:
    """Whether it is the number at the end of the names, as in `p7_12` and unlike `12_p7`."""
    ends = [m[1].removesuffix(")")[-1:] + m.string[m.end(1) :] for m in matches]
    if not _most([re.fullmatch(r"\d\)?(\.\w+)?", end) for end in ends]):
        return False
    starts = {
        name.rpartition(cell or name)[0] for name, cell in zip(names, found.cells, strict=True)
    }
    return len(starts) < 0.99 * len(names) or found.count() > len(names) / 3


def _is_identifier(
    part: NamePart, found: Grouping, matches: list[re.Match[str]], names: list[str]
) -> bool:
    if part.kind == "path" or not _most([not is_incidental(m.string, *m.span(1)) for m in matches]):
        return False
    if part.kind == "number":  # a random token has numbers too, but after ever other letters
        forms = [re.sub(r"\d+", "0", m.string[: m.end(1)].rpartition("/")[2]) for m in matches]
        if not _most([form == forms[len(forms) // 2] for form in forms]):
            return False
    if found.numeric:
        return found.count(found.repeating) >= FEWEST
    several_words = part.kind in ("prefix", "stem")  # which may combine a few categories
    if found.serial and not several_words:
        return found.count(found.repeating) >= FEWEST_SERIAL
    # The words of a description repeat by themselves.
    regular = part.kind in ("folder", "stem") or have_one_form(_spread(names))
    return regular and _are_many(found, math.isqrt(len(names)) if several_words else 0)


def _are_many(found: Grouping, categories: int) -> bool:
    """Whether most rows have one of more repeated names than a category would have."""
    most = len(found.repeating) >= 0.6 * len(found.cells)
    return most and found.count(found.repeating) >= max(MANY, categories)


def _encoded(column: str | None, pattern: str | None, cells: Sequence[str]) -> Grouping:
    empty = {""} if pattern else set(NO_LABEL)
    values = [value for value in dict.fromkeys(cells) if value not in empty]
    numeric = bool(values) and all(map(_NUMBER.fullmatch, values))
    if numeric and len(values) < len(cells):
        values.sort(key=lambda value: float(value.replace(",", ".")))
    elif not pattern and 0 < len(values) < len(cells) and all(map(is_time, values)):
        values, numeric = sorted(values), True
    number = dict.fromkeys(empty, -1) | dict(zip(values, range(len(values)), strict=True))
    codes = np.fromiter(map(number.__getitem__, cells), int, len(cells))
    filled = codes >= 0
    codes = np.where(filled, codes, len(values) + np.arange(len(codes)))
    return Grouping(column, pattern, cells, codes, filled, numeric)


def _spread(items: Sequence[_T]) -> Sequence[_T]:
    return items[:: len(items) // _JUDGED + 1]


def _most(facts: Sequence[object]) -> bool:
    return sum(map(bool, facts)) >= 0.8 * len(facts) > 0
