"""Find an earlier attempt's rows in today's data, to see which were removed or relabelled."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pacssl.classifier.edits import REMOVED, EditedMistakes
from pacssl.evaluation.scores import Predictions, Scores
from pacssl.utils.digests import digests_of

_NAMES = ("file names", "names")
WEAK_KEYS = (*_NAMES, "probabilities", "predictions")
"""Unrelated data sets may have these in common, as two folders of numbered files do."""
_LEAST_OVERLAP = 0.05  # unrelated data sets may share a few images, such as a blank one
_LEAST_AGREEMENT = 0.75  # of labels, for equal names to be taken for the same images
_LABEL_STEP, _OCCURRENCE_STEP = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)


@dataclass(frozen=True)
class EvaluationSet:
    """The rows of all splits of one attempt's data."""

    name: str
    """Tells the data sets of one study apart."""
    checksums: list[str]
    """If one of these is unchanged, then no row was removed or relabelled."""
    keys: dict[str, np.ndarray]
    """By kind, a 64-bit digest of each row that ignores its label. The surest kind comes first."""
    labels: np.ndarray
    """Indices into `label_names`."""
    label_names: list[str]
    first_certifying: int
    units: np.ndarray
    """Of the certifying rows, which follow one another from `first_certifying`."""
    grouped: bool
    splits: np.ndarray | None = None
    """The data's own split of each certifying row."""
    validation_mistakes: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """The rows that do not certify, and that the user can see to be misclassified."""

    @property
    def certifying(self) -> slice:
        return slice(self.first_certifying, self.first_certifying + len(self.units))

    def shares_images(self, earlier: "EvaluationSet") -> bool:
        """Whether it holds an image that certified the `earlier` attempt."""
        kinds = (self.keys.keys() & earlier.keys.keys()) - {*WEAK_KEYS}
        return any(np.isin(earlier.keys[k][earlier.certifying], self.keys[k]).any() for k in kinds)


@dataclass(frozen=True)
class Shown:
    """What an earlier attempt showed."""

    data: EvaluationSet
    mistakes: np.ndarray
    """Whether each certifying row counted against a claim."""
    same_study: bool


def pictured_mistakes(predictions: Predictions | None, names: Sequence[str]) -> np.ndarray:
    """The rows of the validation mistakes that the model card shows."""
    shown = set(predictions.mistaken_files if predictions else ())
    return np.flatnonzero([name in shown for name in names])


def file_digests(paths: Sequence[str]) -> np.ndarray | None:
    """Of the last part of each path, which outlasts a move to another class's folder.

    None if there are no folders, or if only they tell two rows apart.
    """
    if not any("/" in path or "\\" in path for path in paths[:100]):
        return None
    files = [path.rpartition("/")[2].rpartition("\\")[2] for path in paths]
    return digests_of(files) if len(set(files)) == len(files) else None


def output_keys(scores: Scores, classes: Sequence[str]) -> dict[str, np.ndarray]:
    """Keys of a table's rows by what the classifier said of them, which an edit leaves alone."""
    keys = {"predictions": digests_of(classes)[scores.predicted]}
    outputs = scores.logits if scores.logits.shape[1] else scores.chances
    # In single precision, since a spreadsheet drops the last digits.
    bits = outputs.astype(np.float32).view(np.uint32)
    steps = digests_of(map(str, range(bits.shape[1])))
    return keys | {"probabilities": np.einsum("ij,j->i", bits, steps) + keys["predictions"]}


def edits_since(earlier: Sequence[Shown], data: EvaluationSet) -> tuple[bool, EditedMistakes]:
    """Whether a row that certified before was removed or relabelled, and which mistakes were."""
    changed, found = False, [np.zeros((0, 5), np.int64)]
    for shown in earlier:
        if kind := _kind_of_key(shown, data):
            unused = max(data.units.max(initial=0), *(f[:, 3].max(initial=0) for f in found)) + 1
            edited, entries = _edited(shown, data, kind, unused)
            changed, found = changed or edited, [*found, entries]
    entries = np.concatenate(found)
    distinct = entries[np.unique(entries[:, 0], return_index=True)[1]]
    _, rows, labels, units, splits = distinct.T.tolist()
    return changed, EditedMistakes(rows=rows, labels=labels, units=units, splits=splits)


def _kind_of_key(shown: Shown, data: EvaluationSet) -> str | None:
    """The surest kind that finds most rows. None if nothing was edited, or the data is other."""
    if set(shown.data.checksums) & set(data.checksums):
        return None
    shares = {}
    for kind in (kind for kind in data.keys if kind in shown.data.keys):
        if (share := _share_found(shown, data, kind)) >= 0.5:
            return kind
        if share > _LEAST_OVERLAP:
            shares[kind] = share
    return max(shares, key=shares.__getitem__, default=None)


def _share_found(shown: Shown, data: EvaluationSet, kind: str) -> float:
    """Of the rows that certified, or of today's if those are fewer. A chance match gives 0."""
    old, before, now = shown.data, shown.data.keys[kind], data.keys[kind]
    if kind in WEAK_KEYS and not (shown.same_study and old.name == data.name):
        return 0
    places = _places(before, now)
    found = (own := places[old.certifying]) >= 0
    if kind in ("probabilities", "predictions") and _by_chance(before, now, places):
        return 0
    if kind in _NAMES and (right := found & ~shown.mistakes).any():
        labels = _renamed(old, data, kind)[old.labels[old.certifying]]
        if np.mean(labels[right] == data.labels[own[right]]) < _LEAST_AGREEMENT:
            return 0
    return np.count_nonzero(found) / min(len(own), len(now))


def _by_chance(before: np.ndarray, now: np.ndarray, places: np.ndarray) -> bool:
    """Whether another table could match as well. Outputs that repeat in one recur in any other."""
    repeats, matched = 1 - len(np.unique(before)) / len(before), np.count_nonzero(places >= 0)
    if repeats <= 0.01 or matched == len(now):  # deleting and relabelling add no output
        return False
    return repeats > 0.5 or bool(matched < 0.8 * max(len(before), len(now)))


def _edited(shown: Shown, data: EvaluationSet, kind: str, unused: int) -> tuple[bool, np.ndarray]:
    """Whether a row that matters was edited, and a table of the edited mistakes.

    Its columns are an identity and those of `EditedMistakes`. New units are numbered from `unused`.
    """
    old, count = shown.data, len(shown.data.labels)
    matters, wrong = np.zeros((2, count), bool)
    matters[old.certifying], wrong[old.certifying] = True, shown.mistakes
    wrong[old.validation_mistakes] = True
    labels = _renamed(old, data, kind)[old.labels]
    identities, places, edited = _matched(old.keys[kind], labels, matters + 2 * wrong, data, kind)
    rows = places - data.first_certifying
    certifies = (places >= 0) & (rows >= 0) & (rows < len(data.units))
    rows[~certifies] = REMOVED
    if (certifies & ~matters).any():  # the split has changed, so any row might certify now
        matters |= wrong

    # A removed image returns to the unit that its former neighbours have now, or is one by itself.
    former, splits = np.arange(count), np.zeros(count, int)
    if old.grouped == data.grouped:
        _, first, unit = np.unique(old.units, return_index=True, return_inverse=True)
        former[old.certifying] = old.first_certifying + first[unit]
    if old.splits is not None:
        splits[old.certifying] = old.splits
    units = unused + np.arange(count)
    units[former[certifies]] = data.units[rows[certifies]]
    units = np.where(certifies, data.units[rows], units[former])
    counted = edited & matters & wrong
    columns = identities.view(np.int64), rows, labels, units, splits
    entries = np.column_stack([column[counted] for column in columns])
    return bool((edited & matters).any()), entries if data.grouped else _whole_units(entries, data)


def _matched(
    keys: np.ndarray, labels: np.ndarray, suspicion: np.ndarray, data: EvaluationSet, kind: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each earlier row's identity, its row today or −1, and whether it was removed or relabelled.

    Of rows that cannot be told apart, those of the highest `suspicion` are taken to be edited.
    """
    order, now = np.argsort(suspicion, kind="stable"), data.keys[kind]
    identities = _numbered((keys + labels.astype(np.uint64) * _LABEL_STEP)[order])
    places = _places(identities, now + data.labels.astype(np.uint64) * _LABEL_STEP)
    edited, free = places < 0, np.delete(np.arange(len(now)), places[places >= 0])
    places[edited] = np.append(free, -1)[_places(keys[order][edited], now[free])]
    back = np.argsort(order)
    return identities[back], places[back], edited[back]


def _whole_units(entries: np.ndarray, data: EvaluationSet) -> np.ndarray:
    """Without groups, one image stands for its unit's copies. So each that is left is marked."""
    units, first = np.unique(entries[:, 3], return_index=True)
    rows = np.flatnonzero(np.isin(data.units, units))
    left = entries[first[np.searchsorted(units, data.units[rows])]]
    left[:, 0] = left[:, 1] = rows
    return np.r_[left, entries[first[~np.isin(units, data.units)]]]


def _renamed(old: EvaluationSet, data: EvaluationSet, kind: str) -> np.ndarray:
    """Each old label's number today. One that no longer exists has that of most of its images."""
    numbers = {name: number for number, name in enumerate(data.label_names)}
    labels = np.array([numbers.get(name, -1) for name in old.label_names])
    if len(gone := np.flatnonzero(labels < 0)):
        places = _places(old.keys[kind], data.keys[kind])
        before, now = old.labels[places >= 0], data.labels[places[places >= 0]]
        pairs, counts = np.unique(
            np.c_[before, now][np.isin(before, gone)], axis=0, return_counts=True
        )
        for label, successor in pairs[np.argsort(counts, kind="stable")].tolist():
            labels[label] = successor
    return labels


def _places(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each key, a row of `among` that has it, or −1. No row is given out twice."""
    if not len(among):
        return np.full(len(keys), -1)
    keys, among = _numbered(keys), _numbered(among)
    order = np.argsort(among)
    places = order[np.searchsorted(among[order], keys) % len(among)]
    return np.where(among[places] == keys, places, -1)


def _numbered(keys: np.ndarray) -> np.ndarray:
    """Make equal keys differ, by the number of those before them."""
    order = np.argsort(keys, kind="stable")
    ranked, occurrences = keys[order], np.zeros(len(keys), np.uint64)
    occurrences[order] = np.arange(len(keys)) - np.searchsorted(ranked, ranked)
    return np.asarray(keys + occurrences * _OCCURRENCE_STEP)
