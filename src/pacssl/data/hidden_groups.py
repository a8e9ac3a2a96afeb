"""Find groups that the user has not named, in a column, the paths or the EXIF times."""

import json
import re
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
FEWEST_SERIAL = 3
STRONG, WEAK = 0.2, 0.04
INFLATION = 0.25
"""Large groups harm with less: a share s, in groups of m, adds s·(m − 1) to a mean's variance."""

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
_SERIAL = re.compile(r"[^\d/]+\d+")


@dataclass(frozen=True)
class _Candidate:
    key: str
    """`group` or `group_pattern`."""
    value: str
    codes: np.ndarray
    """Equal where the rows have one value, and rising with it if it is `numeric`."""
    filled: np.ndarray
    """Whether each row has a value. One that has none shares its code with no other."""
    numeric: bool
    serial: bool
    """Whether the values are serial names, such as P7, which no category has."""
    by_label: bool
    """Whether shared labels say anything about it."""

    def count(self, rows: np.ndarray) -> int:
        """The values that these rows have."""
        return len(np.unique(self.codes[rows][self.filled[rows]]))

    def could_group(self, rows: np.ndarray) -> bool:
        fewest = FEWEST_SERIAL if self.serial else FEWEST
        return fewest <= self.count(rows) < self.filled[rows].sum()

    def __str__(self) -> str:
        if self.key == "group_pattern":
            return "a part of their path"
        return "a burst of EXIF times" if self.value == BURSTS else f"their {self.value}"


class _Finding(NamedTuple):
    candidate: _Candidate
    shared: str
    strength: float


def hidden_groups(rows: Rows, grouped_by: str | None) -> str | None:
    """Why the units are not independent, if they show it, with the setting that mends it."""
    everyone = np.arange(len(rows))
    candidates = [candidate for candidate in _candidates(rows) if candidate.could_group(everyone)]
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
        if candidate.key == "group" and not candidate.filled.all():
            remedy = f"give each of its empty cells a value of its own, and {remedy}"
    else:
        others = " and ".join(dict.fromkeys(str(finding.candidate) for finding in findings))
        remedy = f"set `group` to a new column that joins all images which share {others}"
    units = f"images of different groups by {grouped_by}" if grouped_by else "images"
    return (
        f"The data has groups that are not named: {units} that share {candidate} also share their "
        f"{shared}, far beyond chance ({candidate.count(everyone):,} groups of {len(rows):,} "
        f"images). A certificate that ignores this does not hold for new groups, so {remedy}. If "
        "that is only a property of independent images, set `independent: true`."
    )


def _findings(rows: Rows, units: np.ndarray, candidates: list[_Candidate]) -> list[_Finding]:
    """The strongest first. One row stands for each unit, since those would be independent."""
    order = np.argsort(rows.digests, kind="stable")
    chosen = order[np.unique(units[order], return_index=True)[1]]
    candidates = [candidate for candidate in candidates if candidate.could_group(chosen)]
    if not candidates:
        return []
    given, labels = rows.given[chosen], _numbered(rows.labels[chosen])
    cells = _numbered(3 * labels + given)
    by_label = Vectors.of_labels(labels)
    by_look = None if rows.looks is None else Vectors.of_looks(rows.looks[chosen], cells)
    findings = []
    for candidate in candidates:
        codes, look, label = _numbered(candidate.codes[chosen]), 0.0, 0.0
        if by_look:
            look = by_look.correlation(codes, candidate.numeric)
        many = candidate.count(chosen) >= MANY or candidate.serial
        # Few values may be the classes by other names. A counter may restart in each given split.
        within = _numbered(given * len(codes) + codes)
        parts = len(np.unique(within[candidate.filled[chosen]]))
        if candidate.by_label and many and parts >= 1.5 * (cells.max() + 1):
            label = by_label.correlation(within, candidate.numeric)
        fellows = candidate.filled[chosen].sum() / candidate.count(chosen) - 1
        if max(look, label) >= (min(WEAK, INFLATION / fellows) if many else STRONG):
            findings.append(_Finding(candidate, rows.look_is if look else "label", look + label))
    return sorted(findings, key=lambda found: (found.candidate.key, -round(found.strength, 3)))


def _candidates(rows: Rows) -> Iterator[_Candidate]:
    for title, cells in rows.columns.items():
        yield _candidate("group", title, cells, by_label=True)
    stems = [name.rpartition(".")[0] for name in rows.names]
    for pattern in _PLACES + _SPANS if rows.are_files else ():
        words = captures(rows.names, pattern)
        if not FEWEST_SERIAL <= len(set(words)) < len(rows):
            continue
        # The last number of a name is a counter, which scripts deal out to the classes in turn.
        pairs = zip(words, stems, strict=True)
        counters = sum(word[-1:].isdigit() and stem.endswith(word) for word, stem in pairs)
        by_label = pattern in _PLACES and counters < len(rows) / 2
        for_all = pattern if all(words) else f"^(?:.*?(?:{pattern})|(.+))"
        yield _candidate("group_pattern", for_all, words, by_label)


def _candidate(key: str, value: str, cells: Sequence[str], by_label: bool) -> _Candidate:
    filled = np.array(list(map(bool, cells)))
    try:
        numbers = np.array([float(cell.replace(",", ".") or "nan") for cell in cells])
    except ValueError:
        first: dict[str | int, int] = {}
        codes = [first.setdefault(cell or row, len(first)) for row, cell in enumerate(cells)]
        serial = all(_SERIAL.fullmatch(cell) for cell in first if isinstance(cell, str))
        return _Candidate(key, value, np.array(codes), filled, False, serial, by_label)
    ranks = np.unique(numbers, return_inverse=True, equal_nan=False)[1]
    measured = bool((numbers != np.floor(numbers))[~np.isnan(numbers)].any())
    return _Candidate(key, value, ranks, filled, True, False, by_label and not measured)


def _numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]
