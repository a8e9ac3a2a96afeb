"""The groups that a user names, by a column or a pattern."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from pacssl.config.data_settings import DataSettings
from pacssl.data.source import Source, some
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_count

BURSTS, CAMERAS = "exif-burst", "exif-camera"
"""The titles of the columns that a data set has if its EXIF gives times, and cameras."""
BURST_SECONDS = 30


def columns_of(source: Source, digests: np.ndarray) -> dict[str, list[str]]:
    """Each column over all parts, whose tables may spell its title in different ways."""
    columns: dict[str, list[str]] = {}
    for title in dict.fromkeys(title for part in source.parts for title in part.columns):
        columns[title] = []
        for part in source.parts:
            alike = {_plain(other): cells for other, cells in part.columns.items()}
            cells = part.columns.get(title) or alike.get(_plain(title)) or [""] * part.count
            columns[title] += (cell.strip() for cell in cells)
    if not all(map(math.isnan, source.times)):
        columns.setdefault(BURSTS, _bursts(source, digests))
    if any(source.cameras):
        cameras = zip(source.cameras, digests, strict=True)
        columns.setdefault(CAMERAS, [camera or f"file {digest}" for camera, digest in cameras])
    return columns


def group_names(
    names: Sequence[str], columns: Mapping[str, Sequence[str]], settings: DataSettings
) -> list[str] | None:
    """Each row's cell in `group`, or what `group_pattern` finds in that cell or in its name."""
    if not settings.grouped_by:
        return None
    groups = list(columns[_title(list(columns), settings.group)] if settings.group else names)
    if settings.group_pattern:
        groups = captures(groups, settings.group_pattern)
        fault, remedy = f"{settings.grouped_by} finds no group for", "Correct `group_pattern`"
    else:
        fault, remedy = f"The column {settings.group} is empty for", "Fill it in"
        remedy += f", or set `group` to another of {some(list(columns), 30)}"
    if all(groups):
        return groups
    lacking = [name for name, group in zip(names, groups, strict=True) if not group]
    raise InputError(f"{fault} {format_count(len(lacking), 'image')}: {some(lacking)}. {remedy}.")


def captures(names: Sequence[str], pattern: str) -> list[str]:
    """In each name, the first capture that is not empty; the match, if there are no captures.

    A capture named like `per100` is a number, and adds its block of a hundred to that.
    """
    matches = map((compiled := re.compile(pattern)).search, names)
    if counter := next(filter(re.compile(r"per[1-9]\d*").fullmatch, compiled.groupindex), None):
        return [_block(m, counter) if m else "" for m in matches]
    if compiled.groups < 2:
        return [(m[compiled.groups] or "") if m else "" for m in matches]
    return [next(filter(None, m.groups()), "") if m else "" for m in matches]


def _block(match: re.Match[str], counter: str) -> str:
    others = [*match.groups()]
    number = others.pop(match.re.groupindex[counter] - 1) or ""
    if number.isdecimal():
        number = str(int(number[-18:]) // int(counter.removeprefix("per")))
    return next(filter(None, others), "") + (number and f" block {number}")


def _bursts(source: Source, digests: np.ndarray) -> list[str]:
    """A camera's frames in quick succession, named by the first. Others stand alone."""
    bursts = [f"file {digest}" for digest in digests]
    frames = zip(source.cameras, source.times, range(len(bursts)), strict=True)
    burst, before = "", ("", -math.inf)
    for camera, time, row in sorted(frame for frame in frames if not math.isnan(frame[1])):
        if camera != before[0] or time - before[1] > BURST_SECONDS:
            burst = f"{camera} at {time}"
        bursts[row], before = burst, (camera, time)
    return bursts


def _title(titles: list[str], wanted: str) -> str:
    for title in sorted(titles, key=wanted.__ne__):
        if _plain(title) == _plain(wanted):
            return title
    remedy = f"Choose one of {some(titles, 30)}" if titles else "No table gives further columns"
    raise InputError(
        f"`group` is {wanted}, and the data has no such column. {remedy}; or name groups by their "
        "paths, with `group_pattern`."
    )


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", title.casefold())
