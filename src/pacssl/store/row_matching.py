"""Find an earlier attempt's rows in today's data, to see which were removed or relabelled.

Rows are matched by keys: digests of their pixels, their names or a classifier's outputs, which do
not depend on their labels. docs/certificates.md ("Edited mistakes") says why this matters.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pacssl.certificates.claims import EvaluatedModel
from pacssl.classifier.tallies import REMOVED, EditedMistakes
from pacssl.utils.arrays import digests_of

ROWS = "rows"
"""The data set's name for all embeddings and tables that are certified in one output folder."""

_NAME_KEYS = ("file names", "names")
_OUTPUT_KEYS = ("probabilities", "predictions")
# Unrelated data sets may have these in common, as two folders of numbered files do.
_WEAK_KEYS = (*_NAME_KEYS, *_OUTPUT_KEYS)
# Unrelated data sets may share a few images, such as a blank one.
_LEAST_OVERLAP = 0.05
# Equal names are taken for the same images only if at least this share of their labels agree.
_LEAST_LABEL_AGREEMENT = 0.75
# Large odd multipliers, which mix a small integer into a 64-bit key.
_LABEL_STEP, _OCCURRENCE_STEP = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)
# The columns of a table of edited mistakes. All but the first are the fields of `EditedMistakes`.
_IDENTITY, _ROW, _LABEL, _UNIT, _SPLIT = range(5)


@dataclass(frozen=True)
class EvaluationSet:
    """The identity and the label of every row in one attempt's data, in all its splits."""

    name: str
    """Tells the data sets of one study apart."""
    checksums: list[str]
    """If one of these is unchanged, then no row was removed or relabelled."""
    keys: dict[str, np.ndarray]
    """By kind of key, a 64-bit digest of each row. The most reliable kind comes first."""
    labels: np.ndarray
    """Indices into `label_names`."""
    label_names: list[str]
    first_certifying: int
    """The certifying rows follow one another, from this one."""
    units: np.ndarray
    """The unit of each certifying row, numbered as in the classifier's `Scores.groups`."""
    grouped: bool
    splits: np.ndarray | None = None
    """For each certifying row, the split that it had in the data."""
    validation_mistakes: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """The rows that do not certify, and that the user can see to be misclassified."""
    given_test: bool = False
    """Whether the data's own test split certifies, so that the user decides which rows do."""
    split_settings: str | None = None
    """A digest of the settings by which images were split."""

    @property
    def certifying(self) -> slice:
        """The certifying rows."""
        return slice(self.first_certifying, self.first_certifying + len(self.units))

    def is_unedited(self, earlier: "EvaluationSet") -> bool:
        """Return whether a checksum shows that it has the rows and labels of `earlier`."""
        return bool(set(self.checksums) & set(earlier.checksums))

    def shares_images(self, earlier: "EvaluationSet") -> bool:
        """Return whether it holds an image that certified the `earlier` attempt."""
        kinds = (self.keys.keys() & earlier.keys.keys()) - {*_WEAK_KEYS}
        return any(np.isin(earlier.keys[k][earlier.certifying], self.keys[k]).any() for k in kinds)


def identify_rows(
    model: EvaluatedModel,
    *,
    dataset: str,
    checksums: list[str],
    keys: dict[str, np.ndarray],
    names: Sequence[str],
    labels: np.ndarray,
    label_names: list[str],
    certifying: slice,
    split_settings: str | None = None,
) -> EvaluationSet:
    """Describe the data on which `model` was evaluated, so that a later attempt can match it.

    `keys`, `names` and `labels` cover the rows of all splits, the prior split's first.
    """
    predictions = model.predictions
    if predictions and model.context.external:  # a table of predictions shows all its mistakes
        visible = np.flatnonzero(predictions.validation.without_forced_errors.wrong)
    else:
        on_card = set(predictions.mistaken_files if predictions else ())
        visible = np.flatnonzero([name in on_card for name in names])
    return EvaluationSet(
        name=dataset,
        checksums=checksums,
        keys=keys,
        labels=labels,
        label_names=label_names or [""],
        first_certifying=certifying.start,
        units=predictions.held_out.groups if predictions else np.arange(len(labels[certifying])),
        grouped=model.context.population.grouped,
        splits=model.splits,
        validation_mistakes=visible,
        given_test=model.context.population.given_test,
        split_settings=split_settings,
    )


def file_name_keys(paths: Sequence[str]) -> np.ndarray | None:
    """Return a digest of each path's last part, which survives a move to another class's folder.

    The result is None if the paths have no folders, or if only their folders tell two rows apart.
    """
    if not any("/" in path or "\\" in path for path in paths[:100]):
        return None
    files = [path.rpartition("/")[2].rpartition("\\")[2] for path in paths]
    return digests_of(files) if len(set(files)) == len(files) else None


@dataclass(frozen=True)
class EarlierResult:
    """What the user could learn from an earlier attempt."""

    data: EvaluationSet
    mistakes: np.ndarray
    """Whether each certifying row counted against a claim."""
    same_study: bool


def find_edits(
    earlier: Sequence[EarlierResult], data: EvaluationSet
) -> tuple[bool, EditedMistakes]:
    """Compare today's `data` with that of earlier attempts.

    Return whether any row that certified before was removed or relabelled, and those of them that
    were mistakes.
    """
    changed, table = False, np.zeros((0, 5), np.int64)
    for result in earlier:
        if kind := _choose_key(result, data):
            next_unit = max(data.units.max(initial=0), table[:, _UNIT].max(initial=0)) + 1
            any_edit, mistakes = _compare_rows(result, data, kind, next_unit)
            changed, table = changed or any_edit, np.concatenate([table, mistakes])
    # Several attempts may have shown the same mistake.
    table = table[np.unique(table[:, _IDENTITY], return_index=True)[1]]
    _, rows, labels, units, splits = table.T.tolist()
    return changed, EditedMistakes(rows=rows, labels=labels, units=units, splits=splits)


def _choose_key(result: EarlierResult, data: EvaluationSet) -> str | None:
    """Return the most reliable kind of key that finds most rows, or else the one that finds most.

    The result is None if nothing was edited, or if the two data sets are unrelated.
    """
    if data.is_unedited(result.data):
        return None
    shares = {}
    for kind in (kind for kind in data.keys if kind in result.data.keys):
        share = _share_matched(result, data, kind)
        if share >= 0.5:
            return kind
        if share > _LEAST_OVERLAP:
            shares[kind] = share
    return max(shares, key=shares.__getitem__, default=None)


def _share_matched(result: EarlierResult, data: EvaluationSet, kind: str) -> float:
    """Return the share of the earlier certifying rows that this kind of key finds today.

    If today's rows are fewer, it is a share of those. Matches that may be coincidence give 0.
    """
    old, old_keys, new_keys = result.data, result.data.keys[kind], data.keys[kind]
    if kind in _WEAK_KEYS and not (result.same_study and old.name == data.name):
        return 0
    matches = _match_keys(old_keys, new_keys)
    if kind in _OUTPUT_KEYS and _may_be_coincidence(old_keys, new_keys, matches):
        return 0
    matches = matches[old.certifying]
    matched_and_right = (matches >= 0) & ~result.mistakes
    if kind in _NAME_KEYS and matched_and_right.any():
        old_labels = _translate_labels(old, data, kind)[old.certifying]
        agree = old_labels[matched_and_right] == data.labels[matches[matched_and_right]]
        if np.mean(agree) < _LEAST_LABEL_AGREEMENT:
            return 0
    return np.count_nonzero(matches >= 0) / min(len(matches), len(new_keys))


def _may_be_coincidence(old_keys: np.ndarray, new_keys: np.ndarray, matches: np.ndarray) -> bool:
    """Return whether an unrelated table could match as well.

    Outputs that repeat within one table, as rounded ones do, also recur in any other.
    """
    repeated_share = 1 - len(np.unique(old_keys)) / len(old_keys)
    matched = np.count_nonzero(matches >= 0)
    if repeated_share <= 0.01 or matched == len(new_keys):  # deleting or relabelling adds no output
        return False
    return repeated_share > 0.5 or bool(matched < 0.8 * max(len(old_keys), len(new_keys)))


def _compare_rows(
    result: EarlierResult, data: EvaluationSet, kind: str, next_unit: int
) -> tuple[bool, np.ndarray]:
    """Return whether a row that matters was edited, and a table of the edited mistakes.

    Units that are wholly gone are numbered from `next_unit`.
    """
    old, count = result.data, len(result.data.labels)
    matters, was_mistake = np.zeros((2, count), bool)  # a row matters if it may bear on a claim
    matters[old.certifying] = True
    was_mistake[old.certifying] = result.mistakes
    was_mistake[old.validation_mistakes] = True
    labels = _translate_labels(old, data, kind)
    suspicion = matters + 2 * was_mistake  # highest for a mistake that certified
    identities, matches, edited = _match_rows(old.keys[kind], labels, suspicion, data, kind)
    rows = matches - data.first_certifying
    certifies = (matches >= 0) & (rows >= 0) & (rows < len(data.units))
    rows[~certifies] = REMOVED
    split_anew = (certifies & ~matters).any()
    same_hash = old.split_settings and old.split_settings == data.split_settings and not split_anew
    if same_hash or (old.given_test and data.given_test):
        edited |= matters & ~certifies  # only the user can have moved these, which removes them
    if split_anew:  # any row might certify today
        matters |= was_mistake

    splits = np.zeros(count, int)
    if old.splits is not None:
        splits[old.certifying] = old.splits
    units = _units_today(old, data, rows, next_unit)
    columns = identities.view(np.int64), rows, labels, units, splits
    counted = edited & matters & was_mistake
    table = np.column_stack([column[counted] for column in columns])
    return bool((edited & matters).any()), table if data.grouped else _with_copies(table, data)


def _units_today(
    old: EvaluationSet, data: EvaluationSet, rows: np.ndarray, next_unit: int
) -> np.ndarray:
    """Return today's unit for each old row, given its row in today's certificate split.

    A removed image returns to the unit that the rest of its former unit is in today. If nothing of
    that is left, the unit gets a new number.
    """
    count, certifies = len(old.labels), rows != REMOVED
    first_of_unit = np.arange(count)  # each former unit is known by its first row
    if old.grouped == data.grouped:
        _, first, unit = np.unique(old.units, return_index=True, return_inverse=True)
        first_of_unit[old.certifying] = old.first_certifying + first[unit]
    successors = next_unit + np.arange(count)
    successors[first_of_unit[certifies]] = data.units[rows[certifies]]
    return np.where(certifies, data.units[rows], successors[first_of_unit])


def _match_rows(
    keys: np.ndarray, labels: np.ndarray, suspicion: np.ndarray, data: EvaluationSet, kind: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each old row's identity, its row today or −1, and whether it was edited.

    Of rows that cannot be told apart, those with the highest `suspicion` are taken to be edited.
    """
    order, new_keys = np.argsort(suspicion, kind="stable"), data.keys[kind]
    # First match by key and label together. A row without such a match was edited.
    identities = _make_distinct((keys + labels.astype(np.uint64) * _LABEL_STEP)[order])
    matches = _match_keys(identities, new_keys + data.labels.astype(np.uint64) * _LABEL_STEP)
    edited = matches < 0
    # Then match the rest by key alone, which finds those that were relabelled.
    unmatched = np.delete(np.arange(len(new_keys)), matches[~edited])
    relabelled = _match_keys(keys[order][edited], new_keys[unmatched])
    matches[edited] = np.append(unmatched, -1)[relabelled]
    unsort = np.argsort(order)
    return identities[unsort], matches[unsort], edited[unsort]


def _with_copies(table: np.ndarray, data: EvaluationSet) -> np.ndarray:
    """Extend a table of edited mistakes to all that is left of their units.

    Without named groups, a bound counts one random copy in each unit, so every copy must be marked.
    """
    units, first = np.unique(table[:, _UNIT], return_index=True)
    rows = np.flatnonzero(np.isin(data.units, units))
    copies = table[first[np.searchsorted(units, data.units[rows])]]
    copies[:, _IDENTITY] = copies[:, _ROW] = rows
    wholly_removed = table[first[~np.isin(units, data.units)]]
    return np.r_[copies, wholly_removed]


def _translate_labels(old: EvaluationSet, data: EvaluationSet, kind: str) -> np.ndarray:
    """Return each old row's former label, in today's numbering.

    A label whose name no longer exists is taken to be renamed to what most of its images have now.
    """
    numbers = {name: number for number, name in enumerate(data.label_names)}
    translation = np.array([numbers.get(name, -1) for name in old.label_names])
    if len(gone := np.flatnonzero(translation < 0)):
        matches = _match_keys(old.keys[kind], data.keys[kind])
        before, after = old.labels[matches >= 0], data.labels[matches[matches >= 0]]
        changes = np.c_[before, after][np.isin(before, gone)]
        pairs, counts = np.unique(changes, axis=0, return_counts=True)
        for label, successor in pairs[np.argsort(counts, kind="stable")].tolist():
            translation[label] = successor
    return np.asarray(translation[old.labels])


def _match_keys(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each key, return a row of `among` that has it, or −1. No row is matched twice."""
    if not len(among):
        return np.full(len(keys), -1)
    keys, among = _make_distinct(keys), _make_distinct(among)
    order = np.argsort(among)
    rows = order[np.searchsorted(among[order], keys) % len(among)]
    return np.where(among[rows] == keys, rows, -1)


def _make_distinct(keys: np.ndarray) -> np.ndarray:
    """Make equal keys differ, by mixing in how many equal ones come before each."""
    order = np.argsort(keys, kind="stable")
    ranked, occurrences = keys[order], np.zeros(len(keys), np.uint64)
    occurrences[order] = np.arange(len(keys)) - np.searchsorted(ranked, ranked)
    return np.asarray(keys + occurrences * _OCCURRENCE_STEP)
