"""Find groups that the user has not named, in a column, the paths or the EXIF times."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pacssl.data.groups import BURSTS, captures
from pacssl.data.likeness import Vectors
from pacssl.data.rows import Rows

FEWEST, MANY = 6, 12
"""Fewer values are a category. From the first on, a strong likeness of looks makes them groups."""
STRONG, WEAK = 0.2, 0.04

_WORD, _GAP = "[^/_. -]+", "[_. -]+"
_PLACES = [
    *(f"([^/]+)/{'[^/]+/' * up}[^/]*$" for up in range(3)),  # p7/front.png
    *(f"(?:^|/){(_WORD + _GAP) * skip}({_WORD}){_GAP}[^/]*$" for skip in range(4)),  # a_p7_b.png
    r"(?:^|/)([^/]*?\d+)[^/\d]+\d[^/]*$",  # p7s2.png
    r"(?:^|/)([^/\d]+)\d[^/]*$",  # anna2.png
]
_SPANS = [
    *(f"^(.+)/{'[^/]+/' * up}[^/]*$" for up in range(2)),  # cat/p7/front.png
    *(f"^((?:.*/)?{(_WORD + _GAP) * skip}{_WORD}){_GAP}[^/]*$" for skip in range(3)),
]
"""These may take in the class, so their labels agree whether or not they are groups."""


@dataclass(frozen=True)
class _Candidate:
    key: str
    """`group` or `group_pattern`."""
    value: str
    codes: np.ndarray
    """Equal where the rows have one value, and rising with it if it is `numeric`."""
    numeric: bool
    by_label: bool
    """Whether shared labels say anything about it."""

    def __str__(self) -> str:
        if self.key == "group_pattern":
            return "a part of their path"
        return "a burst, by their EXIF times" if self.value == BURSTS else f"their {self.value}"


class _Finding(NamedTuple):
    candidate: _Candidate
    shared: str
    strength: float


def hidden_groups(rows: Rows, grouped_by: str | None) -> str | None:
    """Why the units are not independent, if they show it, with the setting that mends it."""
    candidates = [c for c in _candidates(rows) if FEWEST <= c.codes.max() + 1 < len(rows)]
    findings = _findings(rows, rows.keys, candidates)
    if not findings:
        return None
    # A finer group does not answer for a coarser one, nor one for another that cuts across it.
    enough = (f for f in findings if not _findings(rows, f.candidate.codes, candidates))
    settling = next(enough, None)
    candidate, shared, _ = settling or findings[0]
    if settling:
        flag = "--" + candidate.key.replace("_", "-") + ("=" if candidate.value[0] == "-" else " ")
        entry = f"{candidate.key}: {json.dumps(candidate.value, ensure_ascii=False)}"
        remedy = f"pass {flag}{shlex.quote(candidate.value)} (in a config, {entry})"
    else:
        others = " and ".join(dict.fromkeys(str(finding.candidate) for finding in findings))
        remedy = f"set `group` to a new column that joins all images which share {others}"
    units = f"images of different groups by {grouped_by}" if grouped_by else "images"
    return (
        f"The data has groups that are not named: {units} that share {candidate} also share their "
        f"{shared}, far beyond chance ({candidate.codes.max() + 1:,} groups of {len(rows):,} "
        f"images). A certificate that ignores this does not hold for new groups, so {remedy}. If "
        "that is only a property of independent images, set `independent: true`."
    )


def _findings(rows: Rows, units: np.ndarray, candidates: list[_Candidate]) -> list[_Finding]:
    """The strongest first. One row stands for each unit, since those would be independent."""
    order = np.argsort(rows.digests, kind="stable")
    chosen = order[np.unique(units[order], return_index=True)[1]]
    numbered = [(candidate, _numbered(candidate.codes[chosen])) for candidate in candidates]
    numbered = [pair for pair in numbered if FEWEST <= pair[1].max() + 1 < len(chosen)]
    if not numbered:
        return []
    given, labels = rows.given[chosen], _numbered(rows.labels[chosen])
    cells = _numbered(3 * labels + given)
    by_label = Vectors.of_labels(labels)
    by_look = None if rows.looks is None else Vectors.of_looks(rows.looks[chosen], cells)
    findings = []
    for candidate, codes in numbered:
        count, look, label = codes.max() + 1, 0.0, 0.0
        if by_look:
            look = by_look.correlation(codes, candidate.numeric)
        # Few values may be the classes by other names. A counter may restart in each given split.
        if candidate.by_label and count >= max(MANY, 1.5 * (cells.max() + 1)):
            within = _numbered(given * count + codes)
            label = by_label.correlation(within, candidate.numeric)
        if max(look, label) >= (WEAK if count >= MANY else STRONG):
            findings.append(_Finding(candidate, "look" if look else "label", look + label))
    return sorted(findings, key=lambda found: (found.candidate.key, -round(found.strength, 3)))


def _candidates(rows: Rows) -> Iterator[_Candidate]:
    for title, cells in rows.columns.items():
        numbers = _as_numbers(cells)
        measured = numbers is not None and bool((numbers % 1 > 0).any())
        yield _Candidate("group", title, _codes(cells, numbers), numbers is not None, not measured)
    if not rows.are_files:
        return
    stems = [name.rpartition(".")[0] for name in rows.names]
    for pattern in _PLACES + _SPANS:
        found = captures(rows.names, pattern)
        if len(set(found)) < FEWEST:
            continue
        numbers = _as_numbers(found)
        # The last number of a name is a counter, which scripts deal out to the classes in turn.
        counters = sum(
            word[-1:].isdigit() and stem.endswith(word)
            for word, stem in zip(found, stems, strict=True)
        )
        by_label = pattern in _PLACES and counters < len(rows) / 2
        whole = pattern if all(found) else f"^(?:.*?(?:{pattern})|(.+))"
        yield _Candidate("group_pattern", whole, _codes(found, numbers), numbers is not None, by_label)


def _as_numbers(cells: Sequence[str]) -> np.ndarray | None:
    try:
        return np.array([float(cell.replace(",", ".") or "nan") for cell in cells])
    except ValueError:
        return None


def _codes(cells: Sequence[str], numbers: np.ndarray | None) -> np.ndarray:
    """A row with an empty cell shares it with no other."""
    if numbers is not None:
        return np.unique(numbers, return_inverse=True, equal_nan=False)[1]
    first: dict[str | int, int] = {}
    return np.array([first.setdefault(cell or row, len(first)) for row, cell in enumerate(cells)])


def _numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]
