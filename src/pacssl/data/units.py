"""Join named groups and copies into the units that a certificate takes to be independent."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array, csgraph

from pacssl.data.copies import PAIR, near_copies
from pacssl.data.groups import given_test, is_benchmark, unnamed_groups
from pacssl.data.scan import Scan
from pacssl.data.source import Source, counted, some
from pacssl.data.splits import Cut, cut
from pacssl.population import Population
from pacssl.settings.data import DataSettings

SAMPLES, SAMPLE_IMAGES = 8, 4
_TUNED = (
    "The validation images are the test split, on which `pacssl certify` certifies. If they helped "
    "to choose or tune the encoder, as they usually do, its certificates do not hold. Add a test "
    "split of images that played no part."
)


@dataclass(frozen=True)
class Grouping:
    rows: np.ndarray
    """The rows of the source that are used."""
    groups: np.ndarray
    """The unit of each of them."""
    in_test: np.ndarray
    population: Population
    samples: list[list[int]]
    """Rows that were joined as copies, the least alike first."""
    notes: list[str]
    warnings: list[str]
    test_warnings: list[str]
    """Further ones, for when the test split certifies."""

    def cut(self, settings: DataSettings) -> Cut:
        """With the order as rows of the source."""
        splits = cut(self.groups, self.in_test, settings)
        return replace(splits, order=self.rows[splits.order])


def find_units(source: Source, named: np.ndarray, found: Scan, settings: DataSettings) -> Grouping:
    """`named` is what `named_groups` gives."""
    rows, benchmark = found.rows, is_benchmark(settings)
    own = np.arange(len(rows))
    originals = own
    samples: list[list[int]] = []
    if benchmark:
        originals = _first_equal(found.stored_digests)
    elif settings.copies != "keep":
        originals, samples = _copies(found)
    is_copy = originals != own
    groups = _connected(len(rows), np.c_[own, originals], np.c_[own, _first_equal(named[rows])])
    in_test = given_test(source, named)[rows]

    notes = source.notes + found.notes
    notes += _about_copies(source, rows[is_copy], rows[originals[is_copy]], benchmark)
    grouped_by = settings.group or settings.group_pattern
    if grouped_by and (merged := len(np.unique(named[rows])) - len(np.unique(groups))):
        notes.append(f"Groups that share a copy were merged, which leaves {merged:,} fewer.")
    warnings = [] if grouped_by or benchmark else list(unnamed_groups(source))
    if not benchmark:
        warnings += _recurring(source, rows[originals]) + _about_split(source, groups, in_test)

    copied = ("first" if benchmark else "distinct") if is_copy.any() else "image"
    population = Population.model_validate(
        {"unit": "group" if grouped_by else copied, "grouped_by": grouped_by or None}
        | {"copies": int(is_copy.sum())}
    )
    used = ~is_copy if benchmark else slice(None)
    samples = [rows[sample].tolist() for sample in samples]
    tuned = [_TUNED] if source.held_out == "val" else []
    return Grouping(
        rows[used], groups[used], in_test[used], population, samples, notes, warnings, tuned
    )


def _copies(found: Scan) -> tuple[np.ndarray, list[list[int]]]:
    """The first of each image's copies, and samples of those that are least alike."""
    first = _first_equal(found.digests)
    is_copy = first != np.arange(len(first))
    exact = np.ones(is_copy.sum(), PAIR)
    exact["rows"] = np.c_[np.flatnonzero(is_copy), first[is_copy]]
    near = near_copies(found.sketches, np.flatnonzero(~is_copy))
    pairs = np.concatenate([near[np.argsort(near["likeness"], kind="stable")], exact])["rows"]
    originals = _connected(len(first), pairs)
    samples = []
    for pair in pairs[np.sort(np.unique(originals[pairs[:, 0]], return_index=True)[1])[:SAMPLES]]:
        others = np.flatnonzero(originals == originals[pair[0]])[:SAMPLE_IMAGES]
        samples.append(list(dict.fromkeys([*sorted(pair), *others]))[:SAMPLE_IMAGES])
    return originals, samples


def _first_equal(values: np.ndarray) -> np.ndarray:
    _, first, index = np.unique(values, return_index=True, return_inverse=True)
    return first[index]


def _connected(count: int, *pairs: np.ndarray) -> np.ndarray:
    """For each of `count` rows, the first row that a chain of pairs links it to."""
    ends = np.concatenate(pairs).T
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(count, count))
    return _first_equal(csgraph.connected_components(graph, directed=False)[1])


def _about_copies(
    source: Source, copies: np.ndarray, originals: np.ndarray, dropped: bool
) -> list[str]:
    def examples(chosen: np.ndarray) -> str:
        pairs = zip(copies[chosen][:3], originals[chosen][:3], strict=True)
        return some([f"{source.name(copy)} = {source.name(original)}" for copy, original in pairs])

    labels, train = source.labels(), source.count("train")
    done = "Removed exact copies" if dropped else "Joined exact and near copies to their originals"
    kinds = {
        f"{done}, so that no image is in two splits": np.ones(len(copies), bool),
        "Test images among these that copied a training image": (copies >= train)
        & (originals < train),
        "Copies whose label differed from the original's": labels[copies] != labels[originals],
    }
    return [
        f"{text}: {chosen.sum():,} (such as {examples(chosen)})."
        for text, chosen in kinds.items()
        if chosen.any()
    ]


def _recurring(source: Source, originals: np.ndarray) -> list[str]:
    counts = np.bincount(originals)
    if counts.max() < max(10, 0.02 * len(originals)):
        return []
    return [
        f"{counts.max() / len(originals):.0%} of the images are copies of "
        f"{source.name(int(counts.argmax()))}, and together they count as one. If new images will "
        "repeat it as often, or these only look alike, the certificates say too little about "
        "them: pass --copies keep (in a config, copies: keep)."
    ]


def _about_split(source: Source, groups: np.ndarray, in_test: np.ndarray) -> list[str]:
    moved = int(np.isin(groups[in_test], groups[~in_test]).sum())
    if source.count("test") and moved == in_test.sum():
        return [
            "The given test images share groups or copies with the training images, so that split "
            "was set aside and all splits were cut anew. An encoder that was already trained on "
            "the given training images has seen every split, and no certificate holds for it."
        ]
    warning = (
        f"Moved {counted(moved, 'test image')} of {in_test.sum():,} to the training images, with "
        "which they share a group or a copy. What is measured on the test split speaks only of "
        "images that share none."
    )
    return [warning] if moved else []
