"""Patterns for every part of a set of names: each folder, word, number and prefix."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

_WORD, _GAP = "[^/_. -]+", "[_. -]+"
_START, _REST = "(?:^|/)", f"(?:{_GAP}[^/]*)?$"
_MOST_FOLDERS, _MOST_WORDS, _MOST_NUMBERS = 8, 24, 6

HASH = r"(?=\d*[a-f])[0-9a-f]{8,}"
_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", "(?:0[1-9]|1[0-2])", r"[0-3]\d"
_DATE = rf"(?<!\d)(?:{_YEAR}[-_./:]?{_MONTH}[-_./:]?{_DAY}|{_DAY}[-_./]{_DAY}[-_./]{_YEAR})"
_TIME = r"\D{0,4}[0-2]?\d\D?[0-5]\d\D?[0-5]\d(?:\.\d{3,6}Z?)?"
NUMBERED_CATEGORIES = "batch|part|shard|chunk|fold|split|images|class|step|stage|grade|type|level"
"""What people number to store or sort independent images."""
_TOKENS = re.compile(
    rf"(?P<unique>{_UUID}|{_DATE}{_TIME}|{HASH})"
    rf"|{_DATE}(?!\d)|\d+x\d+|(?<![a-z])(?:{NUMBERED_CATEGORIES})[_ -]?\d+",
    re.IGNORECASE,
)

Place = Literal["folder", "word", "number", "prefix", "stem", "path"]
"""A `folder` may be a word of one, and a `number` is part of a word. A `prefix` is a file's first
words, a `stem` is all but its last ones, and a `path` is a beginning that includes the folders."""


class NamePart(NamedTuple):
    pattern: str
    """A `group_pattern` whose capture is that part."""
    place: Place


def parts_of(names: Sequence[str]) -> Iterator[NamePart]:
    """The parts of these names, simpler ones first. Several may divide them in the same way."""
    slash = separator(names)
    for pattern, place in _patterns([name.split(slash) for name in names]):
        yield NamePart(pattern.replace("/", re.escape(slash)), place)


def separator(names: Sequence[str]) -> str:
    """A table that was made on Windows has backslashes in its paths."""
    return "\\" if "\\" in names[0] and "/" not in names[0] else "/"


def is_incidental(name: str, start: int, end: int) -> bool:
    """Whether this part of a name repeats by chance or by convention, and identifies nothing.

    Such are a piece of a hash or of a time, a date, a size in pixels, and a numbered batch.
    """
    return any(
        token.start() < start < token.end()
        or token.start() < end < token.end()
        or (end == token.end() and not token["unique"])
        for token in _TOKENS.finditer(name)
    )


def is_time(value: str) -> bool:
    """Whether it is a time of day, perhaps after a date, or a Unix time in s or ms."""
    return bool(re.match(rf"({_DATE}\D+)?\d\d?:\d\d|1[3-9]\d{{8}}(\d{{3}})?$", value))


def have_one_form(names: Sequence[str]) -> bool:
    """Whether most have the same number of words, as names from a template do."""
    counts = Counter(len(re.findall(_WORD, name.rpartition("/")[2])) for name in names)
    return max(counts.values()) >= 0.8 * len(names)


def _patterns(paths: list[list[str]]) -> Iterator[tuple[str, Place]]:
    def most(pattern: str, up: int = 0) -> int:
        """The number of its matches that nine of ten names do not exceed."""
        counts = sorted(len(re.findall(pattern, path[-1 - up])) for path in paths if path[up:])
        return min(counts[len(counts) * 9 // 10], _MOST_WORDS)

    depths = {len(path) - 1 for path in paths}
    levels, words = range(min(max(depths), _MOST_FOLDERS)), range(most(_WORD))
    uneven = len({len(re.findall(_WORD, path[-1])) for path in paths}) > 1
    below = [f"/{repeated('[^/]+/', up)}[^/]*$" for up in levels]
    skipped = [repeated(_WORD + _GAP, count) for count in range(_MOST_WORDS)]
    dropped = [repeated(_GAP + _WORD, count) + "$" for count in words[1:] if uneven]

    yield from ((f"([^/]+){rest}", "folder") for rest in below)
    if len(depths) > 1:
        yield from ((f"^{repeated('[^/]+/', down)}([^/]+)/", "folder") for down in levels)
    yield from ((f"{_START}{skipped[count]}({_WORD}){_REST}", "word") for count in words)
    yield from ((f"({_WORD}){rest}", "word") for rest in dropped)
    yield f"({_UUID})", "word"
    yield _START + r"([^/\d]+)\d+(?:\.\w+)?$", "word"  # anna2.png
    for up, rest in enumerate(below):
        for count in range(most(_WORD, up + 1)):
            yield f"{_START}{skipped[count]}({_WORD})[^/]*{rest}", "folder"
    for count in range(min(most(r"\d+"), _MOST_NUMBERS)):  # p7s2.png
        before = repeated(r"[^/\d]*\d+(?!\d)", count)
        yield rf"{_START}{before}[^/\d]*?([a-zA-Z]*\d+)[^/]*$", "number"
    yield from ((f"{_START}({skipped[count]}{_WORD}){_REST}", "prefix") for count in words[1:-1])
    yield from ((f"([^/]+?){rest}", "stem") for rest in dropped)
    yield from ((f"^(.+){rest}", "path") for rest in below)
    if levels:
        yield from ((f"^((?:.*/)?{skipped[count]}{_WORD}){_REST}", "path") for count in words)
    yield r"^(.*\d)[^/\d]+\d+(?:\.\w+)?$", "path"


def repeated(pattern: str, count: int) -> str:
    return pattern * count if count < 2 else f"(?:{pattern}){{{count}}}"
