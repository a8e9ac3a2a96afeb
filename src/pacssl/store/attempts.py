"""`AttemptLog`: the attempts that have been made to certify something on the same images.

Whoever certifies several classifiers, requests or splits may keep the best, so each further attempt
gets a smaller share of δ. Repeating an attempt reveals nothing new, and is free.

Each attempt is stored twice: in its study's folder, and in a folder that all studies share. The
file's name holds the attempt's number and its study, so it counts even if it cannot be read.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pacssl.certificates.certificate import Certificate
from pacssl.certificates.claims import EvaluatedModel, certify
from pacssl.certificates.evidence import Attempt
from pacssl.certificates.reading import certified_decisions
from pacssl.certificates.request import CertificateSettings
from pacssl.classifier.tallies import NO_EDITS, EditedMistakes
from pacssl.store.contents import measurement_to_json
from pacssl.store.row_matching import ROWS, EarlierResult, EvaluationSet, find_edits
from pacssl.utils.arrays import checksum, digests_of, read_arrays, write_arrays
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, digest, file_lock, read_record

SHARED_ATTEMPTS = ".tries"
"""The folder in `results/` that holds the attempts of all its studies."""
STUDY_ATTEMPTS = ".attempts"
"""The folder in a study's folder that holds its own attempts."""

_FILE_KIND = "try"
_FILE_NAME = re.compile(r"(?P<number>[1-9]\d{0,8})-(?P<study>\w+)-(?P<key>\w+)\.safetensors")
_HEADER_FIELDS = (
    "name",
    "checksums",
    "label_names",
    "first_certifying",
    "grouped",
    "given_test",
    "split_settings",
)


@dataclass(frozen=True)
class _StoredAttempt:
    key: str
    """A digest of all that the attempt revealed. Equal keys mean that it was repeated."""
    number: int
    same_study: bool
    result: EarlierResult | None = None
    """None if the file cannot be read."""
    plan: str | None = None
    candidates: int = 1
    version_3_labels: Record | None = None
    """Set if format version 3 stored it. That version's keys were computed from these."""


@dataclass(frozen=True)
class AttemptLog:
    """Counts the attempts on one data set, in files."""

    results: Path
    """The folder that holds the studies."""
    study: Path
    """The study's own folder."""
    data: EvaluationSet
    plan: str | None = None
    """Identifies the study's config. Its candidates were fixed together, and share one attempt."""

    def certify(
        self, model: EvaluatedModel, settings: CertificateSettings
    ) -> tuple[dict[str, Certificate], EditedMistakes]:
        """Certify `model` as one more attempt, or as a repeated one, and store that attempt.

        The study's earlier attempts count, and so do other studies' that may share images with it.
        Return the certificates, and the earlier mistakes that were since removed or relabelled.
        """
        with file_lock(self.results / SHARED_ATTEMPTS / "lock"):
            stored = self._read_all()
            key = self._key_of(model, settings, stored)
            # An attempt of version 3 may have been stored again with its mistakes; that one wins.
            counted = {
                one.key: one
                for one in stored
                if one.same_study or not one.result or self.data.shares_images(one.result.data)
            }
            repeated = counted.get(key)
            earlier = list(counted.values())
            number = repeated.number if repeated else self._next_number(earlier, model.candidates)
            attempt, edits = self._describe(number, earlier, stored, settings.blind_edits)
            if edits and not model.predictions:
                raise InputError(
                    f"Mistakes of an earlier attempt have been removed ({len(edits):,} in all), "
                    "and without labels they cannot be counted as errors. Put them back; or, if "
                    "they were removed without regard to any model's output, pass --blind-edits."
                )
            certificates = certify(model, settings, attempt, edits)

            mistakes, plan = np.zeros(len(self.data.units), bool), self.plan
            if model.predictions:
                decisions = certified_decisions(certificates)
                mistakes = decisions.find_mistakes(model.predictions.held_out)
            if repeated:  # it keeps its place among the candidates, and what it showed before
                plan = repeated.plan
                if repeated.result and not repeated.version_3_labels:
                    mistakes |= repeated.result.mistakes
            for folder in self._folders:
                path = folder / f"{number}-{digest(self.study.name)}-{key}.safetensors"
                _write(path, self.data, mistakes, {"plan": plan, "candidates": model.candidates})
        return certificates, edits

    @property
    def _folders(self) -> list[Path]:
        return [self.study / STUDY_ATTEMPTS, self.results / SHARED_ATTEMPTS]

    def _key_of(
        self, model: EvaluatedModel, settings: CertificateSettings, stored: list[_StoredAttempt]
    ) -> str:
        """Return a digest of all that this attempt reveals about the certifying units.

        Stored attempts are known by it, so a change to it would make repeating them cost δ.
        """
        measurements = [measurement_to_json(measurement) for measurement in model.measurements]
        for measurement in measurements:
            # The fields that came after format version 3 reveal nothing, and would change its keys.
            del measurement["tested"]
            for key in ("stated_sensitivity", "supje", "folded"):
                (measurement["observed"]["own_loss"] or {}).pop(key, None)
        predictions, data = model.predictions, self.data
        outcome = [
            measurements,
            predictions and predictions.held_out.digest,
            settings.model_dump(mode="json", exclude_defaults=True, exclude={"blind_edits"}),
            model.candidates,
        ]
        for old in reversed(stored):
            if old.version_3_labels and old.key == digest([outcome, old.version_3_labels]):
                return old.key
        labels = checksum({"labels": data.labels[data.certifying]})
        validation = predictions and predictions.validation.digest
        return digest([outcome, validation, data.label_names, labels])

    def _next_number(self, earlier: list[_StoredAttempt], candidates: int) -> int:
        """Return the last attempt's number if this is one more of its candidates, else the next."""
        last = max((one.number for one in earlier), default=0)
        latest = [one for one in earlier if one.number == last]
        if not self.plan or {one.plan for one in latest} != {self.plan}:
            return last + 1
        # Each data set of a study has candidates of its own.
        on_this_data = [
            one
            for one in latest
            if (old := one.result and one.result.data)
            and (self.data.is_unedited(old) or self.data.shares_images(old))
        ]
        same_search = all(one.candidates == candidates for one in on_this_data)
        return last if same_search and len(on_this_data) < candidates else last + 1

    def _describe(
        self,
        number: int,
        earlier: list[_StoredAttempt],
        stored: list[_StoredAttempt],
        blind_edits: bool,
    ) -> tuple[Attempt, EditedMistakes]:
        """Return the attempt with this number, and the edited mistakes of those before it."""
        before = [one for one in earlier if one.number < number]
        changed, edits = find_edits([one.result for one in before if one.result], self.data)
        if blind_edits:
            edits = NO_EDITS
        has_gap = len({one.number for one in stored if one.number < number}) < number - 1
        attempt = Attempt(
            number=number,
            labels_changed=changed,
            edited_mistakes=len(edits),
            blind_edits=changed and blind_edits,
            unreadable=has_gap or any(not one.result for one in before),
        )
        return attempt, edits

    def _read_all(self) -> list[_StoredAttempt]:
        """Return the stored attempts: those of version 3 first, and this study's own last."""
        study = digest(self.study.name)
        by_file_name: dict[str, _StoredAttempt] = {}
        for folder in self._folders:
            for path in sorted(folder.glob("*.safetensors")):
                name = _FILE_NAME.fullmatch(path.name)
                other_copy = by_file_name.get(path.name)
                if not name or (other_copy and other_copy.result):
                    continue
                # What lies in the study's own folder is its own, even if it has been renamed.
                same_study = name["study"] == study or folder.name == STUDY_ATTEMPTS
                attempt = _StoredAttempt(name["key"], int(name["number"]), same_study)
                by_file_name[path.name] = _with_contents(attempt, path)
        old = _read_version_3(self.results / SHARED_ATTEMPTS, of_rows=self.data.name == ROWS)
        return old + sorted(by_file_name.values(), key=lambda one: one.same_study)


def _write(path: Path, data: EvaluationSet, mistakes: np.ndarray, header: Record) -> None:
    integers = {
        "labels": data.labels,
        "units": data.units,
        "validation_mistakes": data.validation_mistakes,
    }
    if data.splits is not None:
        integers["splits"] = data.splits
    arrays = {
        name: values.astype(np.min_scalar_type(values.max(initial=0)))
        for name, values in integers.items()
    }
    arrays |= {"mistakes": mistakes} | {f"keys/{kind}": keys for kind, keys in data.keys.items()}
    header = header | {name: getattr(data, name) for name in _HEADER_FIELDS}
    write_arrays(path, _FILE_KIND, arrays, header)


def _with_contents(attempt: _StoredAttempt, path: Path) -> _StoredAttempt:
    """Complete an attempt that is known by its file's name, if the file can be read."""
    try:
        arrays, header = read_arrays(path, _FILE_KIND)
    except InputError:
        return attempt
    kinds = [name.removeprefix("keys/") for name in arrays if name.startswith("keys/")]
    data = EvaluationSet(
        keys={kind: arrays[f"keys/{kind}"] for kind in kinds},
        labels=arrays["labels"].astype(np.int64),
        units=arrays["units"].astype(np.int64),
        splits=arrays.get("splits"),
        validation_mistakes=arrays["validation_mistakes"],
        **{name: header[name] for name in _HEADER_FIELDS if name in header},
    )
    result = EarlierResult(data, arrays["mistakes"], attempt.same_study)
    return replace(attempt, result=result, plan=header["plan"], candidates=header["candidates"])


def _read_version_3(folder: Path, of_rows: bool) -> list[_StoredAttempt]:
    """Read the attempts of format version 3, either on embeddings and tables or on images.

    They name no study and no mistakes. So they count for every study, with every row as a mistake.
    """
    attempts, damaged = [], []
    for path in sorted(folder.glob("[!.]*.json")):
        try:
            record = read_record(path, _FILE_KIND)
            labels, number, candidates = record["labels"], record["number"], record["candidates"]
        except (InputError, KeyError):
            damaged.append(path.stem)
            continue
        if (ROWS in labels) == of_rows:
            data = _data_of_version_3(labels)
            result = EarlierResult(data, np.ones(len(data.units), bool), same_study=True)
            attempts.append(
                _StoredAttempt(path.stem, number, True, result, None, candidates, labels)
            )
    last = max((one.number for one in attempts), default=0)
    return attempts + [_StoredAttempt(key, n, True) for n, key in enumerate(damaged, last + 1)]


def _data_of_version_3(labels_by_row: dict[str, Sequence[str]]) -> EvaluationSet:
    """Rows were known by a file's digest or a name in a table. Those with neither are left out."""
    rows = [
        (row, label) for row, labels in labels_by_row.items() if row != ROWS for label in labels
    ]
    identities = [row for row, _ in rows]
    label_names, labels = np.unique([label for _, label in rows], return_inverse=True)
    keys = {"names": digests_of(identities)}
    if all(row.isdecimal() and int(row) < 2**64 for row in identities):
        keys["contents"] = np.array([int(row) for row in identities], np.uint64)
    return EvaluationSet(
        name=ROWS,
        checksums=[],
        keys=keys,
        labels=labels,
        label_names=label_names.tolist(),
        first_certifying=0,
        units=np.arange(len(rows)),
        grouped=False,
    )
