"""The attempts that a study has made on its certifying units.

Whoever tries several classifiers, requests or splits and keeps the best pays for each further
attempt, with the share of δ of its `Attempt`. Repeating one reveals nothing new, and is free.

Each attempt is stored twice, in the study's folder and beside it. The file's name holds its number
and its study, so it counts also when it cannot be read.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pacssl.certificates.evidence import Attempt
from pacssl.certificates.matching import EvaluationSet, Shown, edits_since
from pacssl.certificates.reading import Issued
from pacssl.certificates.request import CertificateSettings
from pacssl.classifier.edits import EditedMistakes, mistakes
from pacssl.evaluation.measurement import Measurement
from pacssl.evaluation.scores import Predictions
from pacssl.store.contents import measurement_to_json
from pacssl.utils.arrays import checksum, read_arrays, write_arrays
from pacssl.utils.digests import digests_of
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, digest, file_lock, read_record

TRIES = ".tries"
"""A folder in `results/`, for the attempts of all its studies."""
ATTEMPTS = ".attempts"
"""A folder in a study's own."""
ROWS = "rows"
"""The name of all embeddings and predictions of one output folder."""
_FILE_NAME = re.compile(r"([1-9]\d{0,8})-(\w+)-(\w+)\.safetensors")
_HEADER = ("name", "checksums", "label_names", "first_certifying", "grouped")


@dataclass
class OpenAttempt:
    """The default is that of a study whose attempts are not counted."""

    scope: Attempt | None = None
    edits: EditedMistakes = field(default_factory=EditedMistakes)
    issued: Issued = ()
    """Set by the caller, so that the mistakes against these claims are remembered."""


@dataclass(frozen=True)
class _Stored:
    key: str
    """A digest of all that the attempt showed."""
    number: int
    same_study: bool
    shown: Shown | None = None
    """None if the file cannot be read."""
    plan: str | None = None
    candidates: int = 1
    labels_of_version_3: Record | None = None


@contextmanager
def attempt_of(
    results: Path,
    study: Path,
    data: EvaluationSet,
    predictors: Sequence[Measurement],
    predictions: Predictions | None,
    asked: CertificateSettings,
    plan: str | None = None,
    candidates: int = 1,
) -> Iterator[OpenAttempt]:
    """Yield the attempt that certifying `data` makes, and store it afterwards.

    It follows all attempts of the study, and those of other studies on any of the same images.
    The `candidates` of one `plan` were fixed together beforehand, and divide one attempt's share.
    """
    outcome = [
        [
            {k: v for k, v in measurement_to_json(predictor).items() if k != "tested"}
            for predictor in predictors
        ],
        predictions and predictions.held_out.digest,
        asked.model_dump(mode="json", exclude_defaults=True, exclude={"blind_edits"}),
        candidates,
    ]
    labels = checksum({"labels": data.labels[data.certifying]})
    key = digest([outcome, predictions and predictions.trial.digest, data.label_names, labels])
    folders = [study / ATTEMPTS, results / TRIES]
    with file_lock(results / TRIES / "lock"):
        stored = _read_all(folders, digest(study.name), data.name == ROWS)
        for old in stored:
            if old.labels_of_version_3 and old.key == digest([outcome, old.labels_of_version_3]):
                key = old.key
        # A repeated attempt of version 3 is stored again, with its mistakes.
        known = {one.key: one for one in stored if _counts(one, data)}
        earlier = list(known.values())
        number = known[key].number if key in known else _next(earlier, data, plan, candidates)
        before = [one for one in earlier if one.number < number]
        changed, edits = edits_since([one.shown for one in before if one.shown], data)
        if asked.blind_edits:
            edits = EditedMistakes()
        if edits and not predictions:
            raise InputError(
                f"Mistakes of an earlier try have been removed ({len(edits):,} in all), and "
                "without labels they cannot be counted as errors. Put them back; or, if they were "
                "removed without regard to any model's output, pass --blind-edits."
            )
        missing = len({one.number for one in stored if one.number < number}) < number - 1
        scope = Attempt(
            number=number,
            labels_changed=changed,
            edited_mistakes=len(edits),
            blind_edits=changed and asked.blind_edits,
            unreadable=missing or any(not one.shown for one in before),
        )
        yield (attempt := OpenAttempt(scope, edits))

        shown = np.zeros(len(data.units), bool)
        if predictions:
            shown = mistakes(predictions.held_out, attempt.issued)
        if key in known:  # it keeps its place among the candidates, and what it showed before
            plan, old_shown = known[key].plan, known[key].shown
            if old_shown and not known[key].labels_of_version_3:
                shown |= old_shown.mistakes
        for folder in folders:
            path = folder / f"{number}-{digest(study.name)}-{key}.safetensors"
            _write(path, data, shown, {"plan": plan, "candidates": candidates})


def _counts(stored: _Stored, data: EvaluationSet) -> bool:
    return stored.same_study or not stored.shown or data.shares_images(stored.shown.data)


def _next(earlier: list[_Stored], data: EvaluationSet, plan: str | None, candidates: int) -> int:
    """The last number, if this is one of its plan's candidates; else the next."""
    last = max((one.number for one in earlier), default=0)
    latest = [one for one in earlier if one.number == last]
    # Each data set of a study has candidates of its own.
    rivals = [one.candidates for one in latest if one.shown and _same_data(data, one.shown.data)]
    planned = plan and {one.plan for one in latest} == {plan}
    return (
        last if planned and set(rivals) <= {candidates} and len(rivals) < candidates else last + 1
    )


def _same_data(data: EvaluationSet, other: EvaluationSet) -> bool:
    return bool(set(data.checksums) & set(other.checksums)) or data.shares_images(other)


def _write(path: Path, data: EvaluationSet, shown: np.ndarray, header: Record) -> None:
    numbers = {"labels": data.labels, "units": data.units}
    numbers["validation_mistakes"] = data.validation_mistakes
    numbers |= {} if data.splits is None else {"splits": data.splits}
    arrays = {k: v.astype(np.min_scalar_type(v.max(initial=0))) for k, v in numbers.items()}
    arrays |= {"mistakes": shown} | {f"keys/{kind}": keys for kind, keys in data.keys.items()}
    write_arrays(path, "try", arrays, header | {name: getattr(data, name) for name in _HEADER})


def _read_all(folders: Sequence[Path], study: str, of_rows: bool) -> list[_Stored]:
    """Those of version 3 first, and one study's own last."""
    found: dict[str, _Stored] = {}
    for path in (path for folder in folders for path in sorted(folder.glob("*.safetensors"))):
        if (name := _FILE_NAME.fullmatch(path.name)) and not (
            path.name in found and found[path.name].shown
        ):
            own = name[2] == study or path.parent.name == ATTEMPTS  # which may have been renamed
            found[path.name] = _read(path, _Stored(name[3], int(name[1]), own))
    current = sorted(found.values(), key=lambda one: one.same_study)
    return [*_of_version_3(folders[-1], of_rows), *current]


def _read(path: Path, named: _Stored) -> _Stored:
    with suppress(InputError):
        arrays, header = read_arrays(path, "try")
        data = EvaluationSet(
            keys={k.removeprefix("keys/"): v for k, v in arrays.items() if k.startswith("keys/")},
            labels=arrays["labels"].astype(np.int64),
            units=arrays["units"].astype(np.int64),
            splits=arrays.get("splits"),
            validation_mistakes=arrays["validation_mistakes"],
            **{name: header[name] for name in _HEADER},
        )
        shown = Shown(data, arrays["mistakes"], named.same_study)
        return replace(named, shown=shown, plan=header["plan"], candidates=header["candidates"])
    return named


def _of_version_3(folder: Path, of_rows: bool) -> list[_Stored]:
    """They name no study and no mistakes. So they count for every study, with all rows wrong."""
    found, unreadable = [], []
    for path in sorted(folder.glob("[!.]*.json")):
        try:
            record = read_record(path, "try")
            labels, number, candidates = record["labels"], record["number"], record["candidates"]
        except (InputError, KeyError):
            unreadable.append(path.stem)
            continue
        if (ROWS in labels) == of_rows:
            shown = Shown(data := _rows_of_version_3(labels), np.ones(len(data.units), bool), True)
            found.append(_Stored(path.stem, number, True, shown, None, candidates, labels))
    last = max((one.number for one in found), default=0)
    return found + [_Stored(key, last + place, True) for place, key in enumerate(unreadable, 1)]


def _rows_of_version_3(labels: dict[str, list[str]]) -> EvaluationSet:
    """A row is a file's digest, or else a name in a table. "row 17" identifies nothing."""
    rows = [(row, label) for row, own in labels.items() if row != ROWS for label in own]
    identities = [row for row, _ in rows]
    names, numbers = np.unique([label for _, label in rows], return_inverse=True)
    keys = {"names": digests_of(identities)}
    if all(row.isdecimal() and int(row) < 2**64 for row in identities):
        keys["contents"] = np.array([int(row) for row in identities], np.uint64)
    return EvaluationSet(ROWS, [], keys, numbers, names.tolist(), 0, np.arange(len(rows)), False)
