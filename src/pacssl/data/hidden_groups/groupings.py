"""The candidates for hidden groups: every column, and every part of the names.

Each candidate divides the rows by their values. Its title and the form of its values decide its
`GroupingKind`, which says how much evidence `search` needs before it takes the candidate for
groups. A part of the names is a regular expression that can be given to `group_pattern` as it is.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Literal, TypeVar

import numpy as np

from pacssl.data.groups import BURST_COLUMN, CAMERA_COLUMN, capture_groups
from pacssl.data.image_table import ImageTable, dense_ranks, first_equal
from pacssl.data.tables.vocabulary import NO_LABEL

MIN_IDS, MIN_NUMBERS, MIN_WORDS = 3, 6, 12
"""With fewer distinct values like P7, 7 or anna, a candidate is a category, such as a site."""

HASH = r"(?=\d*[a-f])[0-9a-f]{8,}"
_NUMBERED_WORDS = "batch|part|shard|chunk|fold|split|images|class|step|stage|grade|type|level"
"""Words that people number in order to store or sort independent images, as in `batch3`."""

_WORD = "[^/_. -]+"
_GAP = "[_. -]+"
_START = "(?:^|/)"
_REST_OF_FILE = f"(?:{_GAP}[^/]*)?$"
_MAX_FOLDERS, _MAX_WORDS, _MAX_NUMBERS = 8, 24, 6

_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", "(?:0[1-9]|1[0-2])", r"[0-3]\d"
_DATE = rf"(?<!\d)(?:{_YEAR}[-_./:]?{_MONTH}[-_./:]?{_DAY}|{_DAY}[-_./]{_DAY}[-_./]{_YEAR})"
_TIME = r"\D{0,4}[0-2]?\d\D?[0-5]\d\D?[0-5]\d(?:\.\d{3,6}Z?)?"
_TOKENS = re.compile(
    rf"(?P<unique>{_UUID}|{_DATE}{_TIME}|{HASH})"
    rf"|{_DATE}(?!\d)|\d+x\d+|(?<![a-z])(?:{_NUMBERED_WORDS})[_ -]?\d+",
    re.IGNORECASE,
)
"""Stretches of a name whose pieces identify nothing. A `unique` one may do so as a whole."""

_SUBJECT_TITLE = re.compile(
    "(patient|subject|participant|person|individual|donor|animal|specimen|lesion|slide|series"
    "|video|clip|speaker|writer|author|sender|uploader|user)s?( ?(name|u?id))?"
)
_AMBIGUOUS_TITLE = re.compile("(case|group|scan|study|visit|session|sequence|recording)s?(u?id)?")
"""Subjects if the column has many values, and else categories, such as cases and controls."""
_CATEGORY_TITLE = re.compile(rf"({_NUMBERED_WORDS}|age)( \w+)?|.* (stage|grade|type|level|age)")
_ID_TITLE = re.compile(r"(?P<of>.*?) ?\b(id|uid|uuid|guid|no|nr|number)")
_WORDS_FOR_A_ROW = ("", "image", "img", "photo", "picture", "file", "frame", "row")
"""A column such as `image id` numbers the rows, and may start again in each class or split."""
_YES_OR_NO = {"0", "1", "true", "false", "yes", "no"}
_ID = re.compile(r"[^\d/]+\d+[a-zA-Z]?|(?=.*\d)[^\s/]{6,}")
"""Letters and then a number, or a long code with digits in it."""
_PATH = re.compile(r"(?!-?\d*\.\d+\D{0,2}$)([A-Z]:)?([\w./\\-]{1,300}|[^:]{1,300}\.[a-zA-Z]{3,4})")
"""A path or a code, but not a web address, a time, a list or a measurement with its unit."""
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_T = TypeVar("_T")

Place = Literal["folder", "word", "number", "prefix", "stem", "path"]
"""Which kind of part a pattern captures.

- `folder`: the name of a folder, or one word of it.
- `word`: one word of the file name.
- `number`: a number within a word, with the letters before it, such as `p7` in `p7s2.png`.
- `prefix`: the first few words of the file name.
- `stem`: the file name without its last few words.
- `path`: the beginning of the whole path, including its folders.
"""


class GroupingKind(IntEnum):
    """What a candidate seems to be. The first three are identifiers."""

    SUBJECT = 0
    """An identifier by its title, such as `patient`."""
    IDENTIFIER = 1
    """An identifier by the form of its values, such as P7."""
    PHRASE = 2
    """An identifier of several words, one of which may be the class."""
    UNKNOWN = 3
    CATEGORY = 4
    """A category by its title, such as `stage`, although its values may look like P7."""
    PROPERTY = 5
    """A measurement, a counter or a description, which may well go together with the label."""

    @property
    def is_identifier(self) -> bool:
        """Whether values of this kind name individuals, so that a repeated one means a group."""
        return self < GroupingKind.UNKNOWN


@dataclass(frozen=True)
class Grouping:
    """One way to divide the rows into groups."""

    column: str | None
    """With `pattern`, the settings `group` and `group_pattern` that would give these groups."""
    pattern: str | None
    values: Sequence[str]
    """Each row's cell, or the part of its name."""
    codes: np.ndarray
    """Integers that are equal for equal values, and that rise with them if they are `numeric`."""
    filled: np.ndarray
    """Whether each row has a value. A row without one has a code of its own."""
    numeric: bool
    """Whether the values are numbers or times."""
    kind: GroupingKind = GroupingKind.UNKNOWN
    in_folders: bool = False
    """Whether the pattern captures from the folders of the names."""

    def count_values(self, rows: np.ndarray | slice = slice(None)) -> int:
        """Return the number of distinct values in these rows."""
        return int(np.count_nonzero(np.bincount(self.codes[rows][self.filled[rows]])))

    @cached_property
    def repeating_rows(self) -> np.ndarray:
        """The rows whose value another row has too."""
        return np.flatnonzero(np.bincount(self.codes)[self.codes] > 1)

    def count_repeated_values(self) -> int:
        """Return the number of distinct values that occur more than once."""
        return self.count_values(self.repeating_rows)

    @cached_property
    def examples(self) -> list[str]:
        """A sample of the values that repeat."""
        return [self.values[row] for row in _spaced_sample(self.repeating_rows.tolist())]

    @cached_property
    def looks_like_ids(self) -> bool:
        """Whether most of the repeated values have the form of an identifier, such as P7."""
        ruled_out = self.numeric or self.kind == GroupingKind.CATEGORY
        return not ruled_out and _mostly(map(_ID.fullmatch, self.examples))

    def divides(self, strata: np.ndarray) -> bool:
        """Tell whether values repeat, and are more than other names for the `strata`."""
        codes, strata = self.codes[self.filled], strata[self.filled]
        one_code_of_stratum = np.zeros(strata.max(initial=0) + 1, int)
        one_code_of_stratum[strata] = codes
        return bool(len(self.repeating_rows) and (one_code_of_stratum[strata] != codes).any())


def list_groupings(table: ImageTable, strata: np.ndarray) -> list[Grouping]:
    """Return the candidates among a table's names and columns.

    `strata` is equal for the rows of one class and split. A candidate that only restates these is
    left out.
    """
    labels = dense_ranks(table.labels)
    groupings: list[Grouping] = []
    if table.names_are_paths:
        groupings += _groupings_in_names(None, table.names, strata, labels)
    for title, cells in table.columns.items():
        if title == table.name_column:
            continue
        column = _encode(title, None, cells)
        groupings.append(replace(column, kind=_classify_column(title, column)))
        names_the_rows = column.count_values() > len(table) / 2 and column.filled.all()
        are_paths = not column.numeric and all(map(_PATH.fullmatch, _spaced_sample(cells)))
        if names_the_rows and are_paths:
            groupings += _groupings_in_names(title, cells, strata, labels)
    # A column of patients counts even if each class has just one patient in each split.
    return [g for g in groupings if g.divides(labels if g.kind == GroupingKind.SUBJECT else strata)]


def group_by_pattern(column: str | None, names: Sequence[str], pattern: str) -> Grouping:
    """Return the groups that `pattern` gives. A name that it does not match stands alone."""
    values = capture_groups(names, pattern)
    if not all(values):  # `group_pattern` must match every name
        pattern = f"^(?:.*?(?:{pattern})|(.+))"
    return _encode(column, pattern, values)


def path_separator(names: Sequence[str]) -> str:
    """Return the slash, or the backslash for paths from a table that was made on Windows."""
    return "\\" if "\\" in names[0] and "/" not in names[0] else "/"


def repeat_pattern(pattern: str, count: int) -> str:
    """Return a regular expression that matches `pattern` exactly `count` times."""
    return pattern * count if count < 2 else f"(?:{pattern}){{{count}}}"


def _classify_column(title: str, column: Grouping) -> GroupingKind:
    if not column.examples or title in (BURST_COLUMN, CAMERA_COLUMN):
        return GroupingKind.UNKNOWN
    # The words of the title, also of one in camel case.
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", title)).casefold()
    titled_as_category = _CATEGORY_TITLE.fullmatch(words)
    if not titled_as_category and (match := _ID_TITLE.fullmatch(words)):
        return GroupingKind.IDENTIFIER if match["of"] in _WORDS_FOR_A_ROW else GroupingKind.SUBJECT

    values, count = column.examples, column.count_values()
    yes_or_no = count <= 2 and {value.casefold() for value in values} <= _YES_OR_NO
    if _SUBJECT_TITLE.fullmatch(words) and not yes_or_no:
        return GroupingKind.SUBJECT
    if _AMBIGUOUS_TITLE.fullmatch(words) and count >= MIN_WORDS:
        return GroupingKind.SUBJECT
    if _mostly(map(_is_time, values)):
        return GroupingKind.UNKNOWN
    if column.numeric and not all(re.fullmatch(r"-?\d+([.,]0*)?", value) for value in values):
        return GroupingKind.PROPERTY  # fractions are measurements
    if titled_as_category:
        return GroupingKind.CATEGORY
    return GroupingKind.IDENTIFIER if _cells_are_identifiers(column) else GroupingKind.UNKNOWN


def _cells_are_identifiers(column: Grouping) -> bool:
    """Judge a column by its values alone, since its title does not tell."""
    values, count = column.examples, column.count_values()
    if not _mostly(v.count(" ") < 3 and not _is_incidental(v, 0, len(v)) for v in values):
        return False  # sentences, dates or sizes
    if column.looks_like_ids:
        return column.count_repeated_values() >= MIN_IDS
    if not column.numeric:
        return _many_values_repeat(column, math.isqrt(len(column.values)))
    # Measurements are not padded with zeros, rarely have five digits, and do not come in runs.
    coded = sum(bool(re.fullmatch(r"0\d+|\d{5,}", v)) for v in values) > len(values) / 2
    runs = np.count_nonzero(np.diff(column.codes[column.filled])) + 1
    in_runs = count >= MIN_WORDS and count > 0.8 * runs
    return bool(in_runs or (coded and count >= MIN_NUMBERS))


def _groupings_in_names(
    column: str | None, names: Sequence[str], strata: np.ndarray, labels: np.ndarray
) -> Iterator[Grouping]:
    """Yield the parts of the names that repeat, one for each way in which they divide the rows.

    Most parts are ruled out on a sample of 10·√n of the n names, in which even groups of two leave
    about 50 pairs.
    """
    size = min(len(names), max(2000, 10 * math.isqrt(len(names))))
    rows = np.sort(np.random.default_rng(0).choice(len(names), size, replace=False))
    sample = [names[row] for row in rows.tolist()]
    separator = path_separator(sample)
    by_partition: dict[bytes, tuple[str, Place, GroupingKind]] = {}
    for template, place in _list_name_parts([n.split(separator) for n in _spaced_sample(sample)]):
        pattern = template.replace("/", re.escape(separator))
        grouping = _blank_fixed_words(group_by_pattern(column, sample, pattern), labels[rows])
        if grouping.count_values() < MIN_IDS or not grouping.divides(strata[rows]):
            continue
        kind = _classify_name_part(pattern, place, grouping, sample)
        partition = first_equal(grouping.codes).tobytes()
        # Keep the simplest pattern for a partition, unless only a later one is an identifier.
        *_, earlier_kind = by_partition.setdefault(partition, (pattern, place, kind))
        if kind.is_identifier and not earlier_kind.is_identifier:
            by_partition[partition] = pattern, place, kind
    for pattern, place, kind in by_partition.values():
        grouping = group_by_pattern(column, names, pattern)
        grouping = replace(grouping, kind=kind, in_folders=place in ("folder", "path"))
        yield _blank_fixed_words(grouping, labels)


def _classify_name_part(
    pattern: str, place: Place, grouping: Grouping, names: list[str]
) -> GroupingKind:
    rows = _spaced_sample(grouping.repeating_rows.tolist())
    matches = [match for row in rows if (match := re.search(pattern, names[row]))]
    if place == "path" or _is_counter(grouping, matches, names):
        return GroupingKind.PROPERTY

    meaningful = _mostly(not _is_incidental(m.string, *m.span(1)) for m in matches)
    if place == "number":  # a random token has numbers too, but after varying letters
        forms = [re.sub(r"\d+", "0", m.string[: m.end(1)].rpartition("/")[2]) for m in matches]
        meaningful = meaningful and _mostly(form == forms[len(forms) // 2] for form in forms)

    # Several words may include the class, or combine a few categories, so they need more values.
    several_words = place in ("prefix", "stem")
    if grouping.numeric:
        enough = grouping.count_repeated_values() >= MIN_NUMBERS
    elif grouping.looks_like_ids and not several_words:
        enough = grouping.count_repeated_values() >= MIN_IDS
    else:
        # In free descriptions, words repeat without being identifiers. Generated names differ from
        # those in that most have the same number of words.
        lengths = [len(re.findall(_WORD, n.rpartition("/")[2])) for n in _spaced_sample(names)]
        regular = place in ("folder", "stem") or np.bincount(lengths).max() >= 0.8 * len(lengths)
        categories = math.isqrt(len(names)) if several_words else 0
        enough = regular and _many_values_repeat(grouping, categories)

    if meaningful and enough:
        return GroupingKind.PHRASE if several_words else GroupingKind.IDENTIFIER
    return GroupingKind.PROPERTY if several_words else GroupingKind.UNKNOWN


def _many_values_repeat(grouping: Grouping, categories: int) -> bool:
    """Tell whether most rows repeat a value, and such values are too many for `categories`."""
    most_rows = len(grouping.repeating_rows) >= 0.6 * len(grouping.values)
    return most_rows and grouping.count_repeated_values() >= max(MIN_WORDS, categories)


def _is_counter(grouping: Grouping, matches: list[re.Match[str]], names: list[str]) -> bool:
    """Tell whether a part counts up at the end of the names: the 12 in `p7_12`, not in `12_p7`."""
    endings = (m[1].removesuffix(")")[-1:] + m.string[m.end(1) :] for m in matches)
    if not _mostly(re.fullmatch(r"\d\)?(\.\w+)?", ending) for ending in endings):
        return False
    # If what precedes the number already tells the names apart, the number counts nothing.
    parts = zip(names, grouping.values, strict=True)
    beginnings = {name.rpartition(value or name)[0] for name, value in parts}
    return len(beginnings) < 0.99 * len(names) or grouping.count_values() > len(names) / 3


def _blank_fixed_words(grouping: Grouping, labels: np.ndarray) -> Grouping:
    """Empty the values that come from the template of the names rather than from a subject.

    Where names differ in their number of words, one pattern captures the counter of `Hat_12` but
    the class name in `T-Shirt_12`, or the patient of `P7_12` but a fixed word in `P8_left_12`.
    """
    pairs = dense_ranks(grouping.codes * (labels.max() + 1) + labels)
    covers_class = np.bincount(pairs)[pairs] >= 0.9 * np.bincount(labels)[labels]
    repeating = grouping.repeating_rows
    first_rows = repeating[np.unique(grouping.codes[repeating], return_index=True)[1]].tolist()
    repeated = {grouping.values[row]: covers_class[row] for row in first_rows}
    words = {value for value in repeated if not re.search(r"\d", value)}
    fixed = {v for v, covers in repeated.items() if covers and (v in words or v.isdecimal())}
    if grouping.kind.is_identifier and len(words) <= len(repeated) / 5:
        fixed |= words
    if not fixed:
        return grouping
    values = ["" if value in fixed else value for value in grouping.values]
    rest = _encode(grouping.column, grouping.pattern, values)
    return replace(rest, kind=grouping.kind, in_folders=grouping.in_folders)


def _encode(column: str | None, pattern: str | None, values: Sequence[str]) -> Grouping:
    """Number the distinct values, in rising order if they are numbers or times that repeat."""
    empty = {""} if pattern else set(NO_LABEL)
    distinct = [value for value in dict.fromkeys(values) if value not in empty]
    numeric = bool(distinct) and all(map(_NUMBER.fullmatch, distinct))
    if numeric and len(distinct) < len(values):
        distinct.sort(key=lambda value: float(value.replace(",", ".")))
    elif not pattern and 0 < len(distinct) < len(values) and all(map(_is_time, distinct)):
        distinct, numeric = sorted(distinct), True
    code_of = dict.fromkeys(empty, -1) | dict(zip(distinct, range(len(distinct)), strict=True))
    codes = np.fromiter(map(code_of.__getitem__, values), int, len(values))
    filled = codes >= 0
    codes = np.where(filled, codes, len(distinct) + np.arange(len(codes)))
    return Grouping(column, pattern, values, codes, filled, numeric)


def _spaced_sample(items: Sequence[_T]) -> Sequence[_T]:
    """Return at most 200 evenly spaced items, which is enough to judge their form."""
    return items[:: len(items) // 200 + 1]


def _mostly(facts: Iterable[object]) -> bool:
    """Tell whether there are any facts, and at least four fifths of them are true."""
    truths = [bool(fact) for fact in facts]
    return sum(truths) >= 0.8 * len(truths) > 0


def _is_incidental(name: str, start: int, end: int) -> bool:
    """Tell whether `name[start:end]` identifies nothing, but repeats by accident or convention.

    Such parts are a piece of a hash or of a time, a date, a size in pixels, and a numbered batch.
    """
    return any(
        token.start() < start < token.end()
        or token.start() < end < token.end()
        or (end == token.end() and not token["unique"])
        for token in _TOKENS.finditer(name)
    )


def _is_time(value: str) -> bool:
    """Tell whether a value is a time of day, perhaps after a date, or a Unix time in s or ms."""
    return bool(re.match(rf"({_DATE}\D+)?\d\d?:\d\d|1[3-9]\d{{8}}(\d{{3}})?$", value))


def _list_name_parts(paths: list[list[str]]) -> Iterator[tuple[str, Place]]:
    """Yield a pattern for each part of these split paths, the simpler first, with its place."""
    depths = {len(path) - 1 for path in paths}
    levels = range(min(max(depths), _MAX_FOLDERS))
    words = range(_usual_count(_WORD, paths))
    word_counts_differ = len({len(re.findall(_WORD, path[-1])) for path in paths}) > 1
    # What follows each folder, from the innermost outwards.
    after_folder = [f"/{repeat_pattern('[^/]+/', level)}[^/]*$" for level in levels]
    first_words = [repeat_pattern(_WORD + _GAP, count) for count in range(_MAX_WORDS)]
    # Counting from the end only gives new parts if the names differ in their number of words.
    last_words = [
        repeat_pattern(_GAP + _WORD, count) + "$" for count in words[1:] if word_counts_differ
    ]

    for rest in after_folder:
        yield f"([^/]+){rest}", "folder"
    if len(depths) > 1:  # count the folders from the top as well
        for level in levels:
            yield f"^{repeat_pattern('[^/]+/', level)}([^/]+)/", "folder"
    for count in words:
        yield f"{_START}{first_words[count]}({_WORD}){_REST_OF_FILE}", "word"
    for rest in last_words:
        yield f"({_WORD}){rest}", "word"
    yield f"({_UUID})", "word"
    yield _START + r"([^/\d]+)\d+(?:\.\w+)?$", "word"  # `anna` in anna2.png
    for level, rest in enumerate(after_folder):
        for count in range(_usual_count(_WORD, paths, levels_up=level + 1)):
            yield f"{_START}{first_words[count]}({_WORD})[^/]*{rest}", "folder"
    for count in range(min(_usual_count(r"\d+", paths), _MAX_NUMBERS)):
        earlier_numbers = repeat_pattern(r"[^/\d]*\d+(?!\d)", count)
        yield rf"{_START}{earlier_numbers}[^/\d]*?([a-zA-Z]*\d+)[^/]*$", "number"
    for count in words[1:-1]:
        yield f"{_START}({first_words[count]}{_WORD}){_REST_OF_FILE}", "prefix"
    for rest in last_words:
        yield f"([^/]+?){rest}", "stem"
    for rest in after_folder:
        yield f"^(.+){rest}", "path"
    if levels:
        for count in words:
            yield f"^((?:.*/)?{first_words[count]}{_WORD}){_REST_OF_FILE}", "path"
    yield r"^(.*\d)[^/\d]+\d+(?:\.\w+)?$", "path"  # all before the last number


def _usual_count(pattern: str, paths: list[list[str]], levels_up: int = 0) -> int:
    """Return the 90th percentile of the number of matches in a file name, or in a folder above."""
    steps = (path[-1 - levels_up] for path in paths if len(path) > levels_up)
    counts = sorted(len(re.findall(pattern, step)) for step in steps)
    return min(counts[len(counts) * 9 // 10], _MAX_WORDS)
