"""An output folder's memory of what its certifying units have judged.

Whoever tries several classifiers, requests or splits and keeps the best pays for each further try,
with the share of δ that `Try` gives it. Repeating a try reveals nothing new, and is free.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from pacssl.bounds.claims import Measured
from pacssl.bounds.evidence import Try
from pacssl.bounds.scores import Predictions
from pacssl.schema import Settings, validated
from pacssl.settings.evaluation import CertificateSettings
from pacssl.storage import digest, read_record, write_record

TRIES = ".tries"
"""A folder in `results/`."""
ALL_ROWS = "rows"
"""An image that all embeddings and predictions share, since two models' rows look nothing alike."""


class Remembered(Settings):
    number: int
    labels_changed: bool
    plan: str | None
    candidates: int
    labels: dict[str, list[str]]
    """Of each certifying image. Copies may have several."""


@dataclass(frozen=True)
class Judged:
    """The data of a try. Images have names that outlast a new label, path or size."""

    images: Sequence[str]
    """Of all splits: tries on data that shares none with these are another matter."""
    certifying: Iterable[tuple[str, str]]
    """Each image with its label."""


def register(
    results: Path,
    data: Judged,
    predictors: Sequence[Measured],
    predictions: Predictions | None,
    asked: CertificateSettings,
    plan: str | None = None,
    candidates: int = 1,
) -> Try:
    """The `candidates` of one `plan` were fixed together beforehand, and divide one try's share."""
    answer = [
        [predictor.model_dump(mode="json", exclude={"tested"}) for predictor in predictors],
        predictions and predictions.held_out.digest,
        asked.model_dump(mode="json", exclude_defaults=True),
        candidates,
    ]
    labels: dict[str, list[str]] = {}
    for image, label in sorted(set(data.certifying)):
        labels.setdefault(image, []).append(label)
    folder = results / TRIES
    path = folder / f"{digest([answer, labels])}.json"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not path.exists():
            images = set(data.images)
            stored = map(_read, folder.glob("[!.]*.json"))
            earlier = [one for one in stored if not images.isdisjoint(one.labels)]
            new = Remembered(
                number=_number(earlier, plan, candidates),
                labels_changed=any(_altered(one, labels, images) for one in earlier),
                plan=plan,
                candidates=candidates,
                labels=labels,
            )
            write_record(path, "try", new.model_dump())
        own = _read(path)
    return Try(number=own.number, labels_changed=own.labels_changed)


def _number(earlier: list[Remembered], plan: str | None, candidates: int) -> int:
    last = max((one.number for one in earlier), default=0)
    latest = [(one.plan, one.candidates) for one in earlier if one.number == last]
    joins = set(latest) == {(plan, candidates)} and len(latest) < candidates
    return last if joins else last + 1


def _altered(earlier: Remembered, labels: dict[str, list[str]], images: set[str]) -> bool:
    """Whether one of its certifying images has another label now, or is gone while others stay."""
    own = earlier.labels.keys() - {ALL_ROWS}
    if own & images and own - images:
        return True
    return any(earlier.labels[image] != labels[image] for image in own & labels.keys())


def _read(path: Path) -> Remembered:
    record = read_record(path, "try")
    return validated(Remembered, {key: record.get(key) for key in Remembered.model_fields})
