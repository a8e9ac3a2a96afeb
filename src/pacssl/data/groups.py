"""The groups that the user names, and the units that groups and copies make.

Groups come from a column, from a pattern in the names, or from the EXIF tags of the photos. With
groups, each group is a unit. Without them, each image is one, together with its copies.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from pacssl.config.data_settings import DataSettings
from pacssl.data.image_table import ImageTable, dense_ranks, first_equal
from pacssl.data.tables.vocabulary import means_unlabelled
from pacssl.data.unlabelled import leave_out_unlabelled
from pacssl.utils.arrays import digests_of
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_count, format_list

BURST_COLUMN, CAMERA_COLUMN = "exif-burst", "exif-camera"
"""The titles of the columns that are made from the EXIF times and cameras."""


def assign_groups(table: ImageTable, settings: DataSettings) -> ImageTable:
    """Add the columns made from EXIF, and fill `groups` as `group` and `group_pattern` say.

    An image's group is its cell in the column `group`, or what `group_pattern` captures in that
    cell or else in its name. An image without a group is an error, unless it is unlabelled. Then it
    is left out, since it may belong to a group that certifies. A folder like `unlabelled` is no
    group, though a pattern may capture it.
    """
    columns = dict(table.columns)
    for title, cells in table.exif_columns.items():  # a photo without these tags stands alone
        pairs = zip(cells, table.digests, strict=True)
        columns.setdefault(title, [cell or f"file {digest}" for cell, digest in pairs])
    table = replace(table, columns=columns, exif_columns={})
    if not settings.grouped_by or table.has_groups:
        return table
    titles, groups = list(columns), table.names
    if settings.group:
        groups = columns[_find_title(titles, settings.group)]
    if settings.group_pattern:
        groups = capture_groups(groups, settings.group_pattern)
    lacks_group = ~np.fromiter(map(bool, groups), bool, len(table))
    for row in np.flatnonzero(table.unlabelled).tolist():
        lacks_group[row] |= means_unlabelled(groups[row].rstrip("/").rpartition("/")[2])
    lacking = list(compress(table.names, lacks_group & ~table.unlabelled))
    if not lacking:
        reason = f"without a group by {settings.grouped_by}"
        return leave_out_unlabelled(replace(table, groups=groups), lacks_group, reason)

    images = f"{format_count(len(lacking), 'image')}: {format_list(lacking)}"
    if settings.group_pattern:
        raise InputError(
            f"{settings.grouped_by} finds no group for {images}. Correct `group_pattern`."
        )
    raise InputError(
        f"The column {settings.group} is empty for {images}. Fill it in, or set `group` to another "
        f"of {format_list(titles, 30)}."
    )


def assign_units(table: ImageTable) -> ImageTable:
    """Fill `unit_keys` and `units` in a table whose groups and copies are known.

    A key comes from the group's name, or else from the least digest among an image's copies. It
    depends on its own unit alone, so adding, renaming or relabelling images moves no other unit.
    """
    if table.groups is not None:
        names = set(table.groups)
        key_of = dict(zip(names, digests_of(names).tolist(), strict=True))
        keys = np.fromiter(map(key_of.__getitem__, table.groups), np.uint64, len(table))
    else:
        least = np.full(len(table), np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(least, table.originals, table.digests + _number_equal_files(table))
        keys = least[table.originals]
    return replace(table, unit_keys=keys, units=dense_ranks(keys))


def capture_groups(names: Sequence[str], pattern: str) -> list[str]:
    """Return what a `group_pattern` finds in each name, or "" where it does not match.

    That is the first capture that is not empty, or the whole match if the pattern has no captures.
    A capture named like `per100` holds a number, and adds that number's block of 100 to the name.
    """
    compiled = re.compile(pattern)
    matches = map(compiled.search, names)
    counters = [name for name in compiled.groupindex if re.fullmatch(r"per[1-9]\d*", name)]
    if counters:
        return [_name_block(match, counters[0]) if match else "" for match in matches]
    if compiled.groups < 2:  # the common case, which is worth a faster path
        return [(match[compiled.groups] or "") if match else "" for match in matches]
    return [next(filter(None, match.groups()), "") if match else "" for match in matches]


def _number_equal_files(table: ImageTable) -> np.ndarray:
    """Number the rows of each digest 0, 1, 2, …, so that with `copies: keep` each has its own key.

    They are numbered by file name without the folders, so that relabelling changes no key.
    """
    first = first_equal(table.digests)
    repeated = np.flatnonzero(np.bincount(first)[first] > 1).tolist()
    files = {row: table.names[row].rpartition("/")[2] for row in repeated}
    numbers, seen = np.zeros(len(table), np.uint64), Counter[int]()
    for row in sorted(repeated, key=lambda row: (len(files[row]), files[row])):
        numbers[row] = seen[first[row]]
        seen[first[row]] += 1
    return numbers


def _name_block(match: re.Match[str], counter: str) -> str:
    """Name the block of a match, such as `frame_ block 2` for `frame_250` and `per100`."""
    captures = list(match.groups())
    number = captures.pop(match.re.groupindex[counter] - 1) or ""
    if number.isdecimal():
        number = str(int(number[-18:]) // int(counter.removeprefix("per")))
    return next(filter(None, captures), "") + (f" block {number}" if number else "")


def _find_title(titles: list[str], wanted: str) -> str:
    """Return `wanted`, or else the first title that differs from it only in case or punctuation."""
    if wanted in titles:
        return wanted
    for title in titles:
        if re.sub(r"[\W_]", "", title.casefold()) == re.sub(r"[\W_]", "", wanted.casefold()):
            return title
    remedy = "No table gives further columns"
    if titles:
        remedy = f"Choose one of {format_list(titles, 30)}"
    raise InputError(
        f"`group` is {wanted}, and the data has no such column. {remedy}; or name groups by their "
        "paths, with `group_pattern`."
    )
