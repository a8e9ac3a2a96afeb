"""Regular expressions for every part of a set of file names: each folder, word, number and prefix.

Each expression can be given to `group_pattern` as it is, so a part that turns out to name groups
is at once the advice for the user.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

HASH = r"(?=\d*[a-f])[0-9a-f]{8,}"
NUMBERED_CATEGORIES = "batch|part|shard|chunk|fold|split|images|class|step|stage|grade|type|level"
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
    rf"|{_DATE}(?!\d)|\d+x\d+|(?<![a-z])(?:{NUMBERED_CATEGORIES})[_ -]?\d+",
    re.IGNORECASE,
)
"""Stretches of a name whose pieces identify nothing. A `unique` one may do so as a whole."""

Place = Literal["folder", "word", "number", "prefix", "stem", "path"]
"""Which kind of part a pattern captures.

- `folder`: the name of a folder, or one word of it.
- `word`: one word of the file name.
- `number`: a number within a word, with the letters before it, such as `p7` in `p7s2.png`.
- `prefix`: the first few words of the file name.
- `stem`: the file name without its last few words.
- `path`: the beginning of the whole path, including its folders.
"""


class NamePart(NamedTuple):
    """A `group_pattern` that captures one part of each name, and the kind of that part."""

    pattern: str
    place: Place


def list_name_parts(names: Sequence[str]) -> Iterator[NamePart]:
    """Yield the parts of these names, the simpler first. Several may divide the names alike."""
    separator = path_separator(names)
    for part in _list_parts([name.split(separator) for name in names]):
        yield NamePart(part.pattern.replace("/", re.escape(separator)), part.place)


def path_separator(names: Sequence[str]) -> str:
    """Return the slash, or the backslash for paths from a table that was made on Windows."""
    return "\\" if "\\" in names[0] and "/" not in names[0] else "/"


def is_incidental(name: str, start: int, end: int) -> bool:
    """Tell whether `name[start:end]` repeats by chance or convention, and so identifies nothing.

    Such parts are a piece of a hash or of a time, a date, a size in pixels, and a numbered batch.
    """
    return any(
        token.start() < start < token.end()
        or token.start() < end < token.end()
        or (end == token.end() and not token["unique"])
        for token in _TOKENS.finditer(name)
    )


def is_time(value: str) -> bool:
    """Tell whether a value is a time of day, perhaps after a date, or a Unix time in s or ms."""
    return bool(re.match(rf"({_DATE}\D+)?\d\d?:\d\d|1[3-9]\d{{8}}(\d{{3}})?$", value))


def follow_one_template(names: Sequence[str]) -> bool:
    """Tell whether most file names have the same number of words, as generated names do."""
    counts = Counter(len(re.findall(_WORD, name.rpartition("/")[2])) for name in names)
    return max(counts.values()) >= 0.8 * len(names)


def repeat_pattern(pattern: str, count: int) -> str:
    """Return a regular expression that matches `pattern` exactly `count` times."""
    return pattern * count if count < 2 else f"(?:{pattern}){{{count}}}"


def _list_parts(paths: list[list[str]]) -> Iterator[NamePart]:
    """Yield the parts of paths that are split at their separators."""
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
        yield NamePart(f"([^/]+){rest}", "folder")
    if len(depths) > 1:  # count the folders from the top as well
        for level in levels:
            yield NamePart(f"^{repeat_pattern('[^/]+/', level)}([^/]+)/", "folder")
    for count in words:
        yield NamePart(f"{_START}{first_words[count]}({_WORD}){_REST_OF_FILE}", "word")
    for rest in last_words:
        yield NamePart(f"({_WORD}){rest}", "word")
    yield NamePart(f"({_UUID})", "word")
    yield NamePart(_START + r"([^/\d]+)\d+(?:\.\w+)?$", "word")  # `anna` in anna2.png
    for level, rest in enumerate(after_folder):
        for count in range(_usual_count(_WORD, paths, levels_up=level + 1)):
            yield NamePart(f"{_START}{first_words[count]}({_WORD})[^/]*{rest}", "folder")
    for count in range(min(_usual_count(r"\d+", paths), _MAX_NUMBERS)):
        earlier_numbers = repeat_pattern(r"[^/\d]*\d+(?!\d)", count)
        yield NamePart(rf"{_START}{earlier_numbers}[^/\d]*?([a-zA-Z]*\d+)[^/]*$", "number")
    for count in words[1:-1]:
        yield NamePart(f"{_START}({first_words[count]}{_WORD}){_REST_OF_FILE}", "prefix")
    for rest in last_words:
        yield NamePart(f"([^/]+?){rest}", "stem")
    for rest in after_folder:
        yield NamePart(f"^(.+){rest}", "path")
    if levels:
        for count in words:
            yield NamePart(f"^((?:.*/)?{first_words[count]}{_WORD}){_REST_OF_FILE}", "path")
    yield NamePart(r"^(.*\d)[^/\d]+\d+(?:\.\w+)?$", "path")  # all before the last number


def _usual_count(pattern: str, paths: list[list[str]], levels_up: int = 0) -> int:
    """Return the 90th percentile of the number of matches in a file name, or in a folder above."""
    steps = (path[-1 - levels_up] for path in paths if len(path) > levels_up)
    counts = sorted(len(re.findall(pattern, step)) for step in steps)
    return min(counts[len(counts) * 9 // 10], _MAX_WORDS)
