"""From a source to its units and splits: the one path of `inspect`, planning and preparing."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array, csgraph

from pacssl.certificates.population import Population
from pacssl.config.data_settings import DataSettings
from pacssl.data.copies import near_copies
from pacssl.data.decoding import Decoding
from pacssl.data.groups import columns_of, group_names
from pacssl.data.image_table import GIVEN, first_equal
from pacssl.data.locate import read_source
from pacssl.data.readers.detection import list_files
from pacssl.data.rows import Rows
from pacssl.data.scan import Decoded, Scan, file_digests, scan
from pacssl.data.scan_cache import for_now
from pacssl.data.shape import choose_decoding, decoding_notes
from pacssl.data.source import Source, some
from pacssl.data.units import Division, divide, objections_to
from pacssl.utils.errors import InputError
from pacssl.utils.text import format_count

Keeper = Callable[[Decoding, np.ndarray], AbstractContextManager[Decoded]]
"""Where decoded images go: one of the functions of `scan_cache`."""

SAMPLES, SAMPLE_IMAGES = 8, 4


@dataclass(frozen=True)
class Collection:
    settings: DataSettings
    source: Source
    scan: Scan
    rows: Rows
    """The readable images. All other row numbers here count among these."""
    pairs: np.ndarray
    """Of copies, the least alike first."""
    division: Division
    known_classes: np.ndarray
    """Whether each of the source's classes is one of the prior split's."""

    @property
    def classes(self) -> list[str]:
        return list(compress(self.source.classes, self.known_classes))

    @property
    def distinct(self) -> int:
        originals = self.scan.slots[~self.rows.is_copy]
        return len(np.unique(self.scan.decoded.records["image"][originals]))

    @property
    def population(self) -> Population:
        source = self.source
        left_out = {f"labelled {label}": count for label, count in source.excluded.items()}
        left_out |= {"unlabelled": source.unlabelled, "unreadable": len(self.scan.unreadable)}
        left_out |= self.division.population.left_out
        left_out = {kind: count for kind, count in left_out.items() if count}
        known = {"labels_from": source.labels_from, "left_out": left_out}
        return self.division.population.model_copy(update=known)

    @property
    def notes(self) -> list[str]:
        notes = self.source.notes + decoding_notes(self.scan.decoded.decoding, self.settings)
        population = self.division.population
        if unreadable := self.scan.unreadable:
            count = format_count(len(unreadable), "unreadable image")
            notes.append(f"Left out {count}: {'; '.join(unreadable)}.")
        notes += _about_copies(self.rows, population.unit) + self.division.notes
        if population.faults:
            notes.append(
                "Certifying images that share a group or a copy with the prior split, and count "
                f"as faults: {population.faults:,}."
            )
        if others := list(compress(self.source.classes, ~self.known_classes)):
            notes.append(f"The prior split lacks {some(others)}: such images count as errors.")
        return notes

    def samples_of_copies(self) -> list[list[int]]:
        originals, samples = self.rows.originals, []
        firsts = np.sort(np.unique(originals[self.pairs[:, 0]], return_index=True)[1])
        for pair in self.pairs[firsts[:SAMPLES]].tolist():
            others = np.flatnonzero(originals == originals[pair[0]])[:SAMPLE_IMAGES].tolist()
            samples.append(list(dict.fromkeys([*sorted(pair), *others]))[:SAMPLE_IMAGES])
        return samples

    def check(self) -> None:
        self.division.check(self.settings)
        if self.source.classes and len(self.classes) < 2:
            raise InputError(
                f"Too little data in {self.settings.name}: the prior split has only the class "
                f"{some(self.classes)}. Add images of the others, or set `label_column: none`."
            )


@contextmanager
def collect(source: Source, settings: DataSettings, keeper: Keeper) -> Iterator[Collection]:
    names, digests = source.names(), file_digests(source)
    columns = columns_of(source, digests)
    groups = group_names(names, columns, settings)
    decoding = choose_decoding(source, settings)
    if settings.shuffled:  # as the releases that cut so read their images
        plain = {"colour_managed": False, "fit": settings.fit or "crop"}
        decoding = decoding.model_copy(update=plain)

    # The first decoding is a guess, in which the certifying images have a say.
    for last in (False, True):
        with keeper(decoding, digests) as decoded:
            found = scan(source, digests, decoded, settings)
            rows, pairs = _rows(source, found, names, columns, groups, settings)
            division, known = divide(rows, settings), np.ones(len(source.classes), bool)
            if not settings.by_count and len(prior := division.cut.prior):
                known = np.isin(range(len(known)), rows.labels[prior])
                decoding = choose_decoding(source, settings, found.rows[prior])
            if last or decoding == decoded.decoding:
                yield Collection(settings, source, found, rows, pairs, division, known)
                return


def new_units(
    settings: DataSettings, decoding: Decoding
) -> tuple[list[str], np.ndarray, list[str] | None, np.ndarray, str | None]:
    """The names, pixels, labels, units and source of labels of images that are only evaluated."""
    source = read_source(list_files(settings), settings)
    names, digests = source.names(), file_digests(source)
    columns = columns_of(source, digests)
    groups = group_names(names, columns, settings)
    with for_now(Path(tempfile.gettempdir()), decoding) as decoded:
        found = scan(source, digests, decoded, settings)
        rows, _ = _rows(source, found, names, columns, groups, settings)
        if objections := list(objections_to(rows, settings)):
            raise InputError("\n".join(objections))
        pixels = np.stack([decoded.pixels(slot) for slot in found.slots])
    # A data set needs two classes, but new images may all be of one.
    stated = [label for part in source.parts for label in part.labels or ()]
    labels = [stated[row] for row in found.rows.tolist()] if stated else None
    units = np.unique(rows.keys, return_inverse=True)[1]
    return list(rows.names), pixels, labels, units, source.labels_from


def _rows(
    source: Source,
    found: Scan,
    names: list[str],
    columns: dict[str, list[str]],
    groups: list[str] | None,
    settings: DataSettings,
) -> tuple[Rows, np.ndarray]:
    def readable(cells: list[str]) -> list[str]:
        return [cells[row] for row in found.rows.tolist()]

    records, count = found.decoded.records, len(found.rows)
    pairs = np.zeros((0, 2), int) if settings.copies == "keep" else _copies(found, settings)
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    rows = Rows(
        names=readable(names),
        digests=records["file"][found.slots],
        originals=first_equal(csgraph.connected_components(graph, directed=False)[1]),
        groups=groups and readable(groups),
        labels=source.labels()[found.rows],
        given=np.array([GIVEN[split] for split in readable(source.given_splits())]),
        columns={title: readable(cells) for title, cells in columns.items()},
        looks=records["look"][found.slots],
        are_files=not any(part.shape for part in source.parts),
        nesting=source.nesting,
    )
    return rows, pairs


def _copies(found: Scan, settings: DataSettings) -> np.ndarray:
    records, own = found.decoded.records, np.arange(len(found.rows))
    images = records["image"][found.slots]
    first = first_equal(images)
    exact = np.c_[own, first][first != own]
    if settings.benchmark:
        return exact
    # The search is approximate, so it gets an order that no name or label changes.
    distinct = np.unique(images, return_index=True)[1]
    near = near_copies(records["sketch"], found.slots[distinct])
    row_of = np.zeros(len(records), int)
    row_of[found.slots[distinct]] = distinct
    return np.r_[row_of[near["rows"][np.argsort(near["likeness"], kind="stable")]], exact]


def _about_copies(rows: Rows, unit: str) -> list[str]:
    copies = np.flatnonzero(rows.is_copy)
    originals = rows.originals[copies]
    done = {
        "first": "Removed exact copies, so that no image is in two splits",
        "group": "Exact and near copies",
    }.get(unit, "Joined exact and near copies to their originals")
    kinds = {
        done: np.ones(len(copies), bool),
        "Copies that span the data's own splits": rows.given[copies] != rows.given[originals],
        "Copies whose label differs from the original's": rows.labels[copies]
        != rows.labels[originals],
    }
    notes = []
    for text, chosen in kinds.items():
        pairs = zip(copies[chosen][:3], originals[chosen][:3], strict=True)
        if examples := [f"{rows.names[copy]} = {rows.names[first]}" for copy, first in pairs]:
            notes.append(f"{text}: {chosen.sum():,} (such as {some(examples)}).")
    return notes
