"""The groups that a user names by a column or a pattern, and signs of groups left unnamed."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence

import numpy as np

from pacssl.data.named import KNOWN
from pacssl.data.source import Source, counted, some
from pacssl.errors import InputError
from pacssl.settings.data import DataSettings

STRAYS = 0.05
"""A given split still counts as made by groups if at most this share of its test groups span it."""

_GROUP_TITLE = re.compile(
    "(?i:patient|subject|specimen|sender|user|person|participant|individual|author|photographer"
    r"|owner|video|clip|scene|session|sequence|series|study|slide|lesion|group|case|(_|\b)id$)"
    "|I[Dd]$"
)
_GROUP_PATTERNS = (
    "^(.+)/",  # patient7/front.png
    r"(?:^|/)([^/\d]*\d+)[_ -][^/]*$",  # patient_7_left_2.png
    "([^/]+)[_ -][^/]*$",  # anna_2.png
)


def is_benchmark(settings: DataSettings) -> bool:
    """A named data set keeps the splits under which its results are published."""
    grouped = settings.group or settings.group_pattern
    return settings.name in KNOWN and not grouped and settings.copies != "keep"


def named_groups(source: Source, settings: DataSettings) -> np.ndarray:
    """For each row, the first row of its group: itself, if no groups are named."""
    if settings.group:
        names = _column(source, _title(source, settings.group))
        fault, remedy = f"The column {settings.group} is empty for", "Fill it in"
        remedy += f", or set `group` to another of {some(_titles(source), 30)}"
    elif settings.group_pattern:
        names = _captures(source, settings.group_pattern)
        fault, remedy = f"{settings.group_pattern} finds no group for", "Correct `group_pattern`"
    else:
        return np.arange(source.count())
    if lacking := [source.name(row) for row, name in enumerate(names) if not name]:
        raise InputError(f"{fault} {counted(len(lacking), 'image')}: {some(lacking)}. {remedy}.")
    first: dict[str, int] = {}
    return np.array([first.setdefault(name, row) for row, name in enumerate(names)])


def given_test(source: Source, groups: np.ndarray) -> np.ndarray:
    """Which rows the data sets aside for testing; none if that split pays no heed to the groups.

    Large groups span such a split more often, so no repair would leave either side a fair sample.
    """
    in_test = np.arange(source.count()) >= source.count("train")
    tested = np.unique(groups[in_test])
    return in_test & (np.isin(tested, groups[~in_test]).sum() <= STRAYS * len(tested))


def unnamed_groups(source: Source) -> Iterator[str]:
    """A warning for each column, and for at most one pattern, that looks like groups."""
    parts = np.repeat(range(len(source.parts)), [part.count for part in source.parts])
    cells = source.labels() * len(source.parts) + parts

    def repeated(names: Sequence[str]) -> int:
        """How many groups the names make; 0 unless they say more than the class and the split."""
        given = [(name, cell) for name, cell in zip(names, cells.tolist(), strict=True) if name]
        groups = len({name for name, _ in given})
        says_more = len(set(given)) > len({cell for _, cell in given})
        return groups * (says_more and len(given) >= 0.9 * len(names) >= groups)

    for title in _titles(source):
        names = _column(source, title)
        count, numeric = repeated(names), all(re.fullmatch(r"[-+\d.,e]*", name) for name in names)
        # Without a telling title, a few values are categories, and numbers are measurements.
        many_names = count >= max(10, len(names) ** 0.5) and not numeric
        if many_names or (count and _GROUP_TITLE.search(title)):
            yield _advice(f"The column {title} makes", count, len(names), "group", title)
    if not any(part.shape for part in source.parts):  # arrays have no file names
        for pattern in _GROUP_PATTERNS:
            if (count := repeated(_captures(source, pattern))) >= 5:
                yield _advice("The file names make", count, len(cells), "group_pattern", pattern)
                break


def _advice(subject: str, groups: int, images: int, key: str, value: str) -> str:
    entry = f"{key}: {json.dumps(value, ensure_ascii=False)}"
    flag = f"--{key.replace('_', '-')}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"
    return (
        f"{subject} {groups:,} groups of the {images:,} images, but no groups are set. If a "
        "group's images are related, as shots of one subject are, the certificates do not hold "
        f"for new groups. Pass {flag} (in a config, {entry})."
    )


def _titles(source: Source) -> list[str]:
    return list(dict.fromkeys(title for part in source.parts for title in part.columns))


def _title(source: Source, wanted: str) -> str:
    titles = _titles(source)
    for title in sorted(titles, key=wanted.__ne__):
        if _plain(title) == _plain(wanted):
            return title
    remedy = f"Choose one of {some(titles, 30)}" if titles else "No table gives further columns"
    raise InputError(
        f"`group` is {wanted}, and the data has no such column. {remedy}; or name groups by their "
        "paths, with `group_pattern`."
    )


def _column(source: Source, title: str) -> list[str]:
    names: list[str] = []
    for part in source.parts:  # whose tables may spell the title in different ways
        alike = {_plain(other): values for other, values in part.columns.items()}
        names += part.columns.get(title) or alike.get(_plain(title)) or [""] * part.count
    return [name.strip() for name in names]


def _captures(source: Source, pattern: str) -> list[str]:
    search = re.compile(pattern).search
    found = (search(part.name(index)) for part in source.parts for index in range(part.count))
    return [match[min(match.re.groups, 1)] or "" if match else "" for match in found]


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", title.casefold())
