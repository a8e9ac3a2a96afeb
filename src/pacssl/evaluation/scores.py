"""A fixed classifier's logits, from which its guarantees are worked out without torch."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pacssl.utils.errors import unreadable_file_error
from pacssl.utils.storage import atomic, check_format, file_digest, with_format

_SPLITS = ("held_out", "trial", "test")


def labels_among(names: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    """Each name's column, or −1 if it is none of the classes."""
    columns = {name: column for column, name in enumerate(classes)}
    return np.array([columns.get(name, -1) for name in names], np.int64)


@dataclass(frozen=True)
class Scores:
    """One row for each image of a split, in its stored order."""

    logits: np.ndarray
    """A column for each class of the prior split, and for no other."""
    labels: np.ndarray
    """One that is no column's number lies outside the classes, and is always missed."""
    groups: np.ndarray
    counted: np.ndarray
    """Whether a bound counts the row: all rows of a named group, else a random one of each unit."""
    faults: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """Whether the row counts against every claim, whatever the classifier says. Unset: none."""

    def __post_init__(self) -> None:
        if self.faults is None or not len(self.faults):
            object.__setattr__(self, "faults", np.zeros(len(self.labels), bool))

    @property
    def unmarked(self) -> "Scores":
        """Marked faults guard a bound. They are no evidence against it."""
        return replace(self, faults=np.zeros(0, bool))

    @property
    def chances(self) -> np.ndarray:
        """The softmax, worked out in place, since there may be millions of rows."""
        odds = self.logits.astype(np.float64)
        odds -= np.take_along_axis(odds, self.predicted[:, None], axis=1)
        return np.divide(np.exp(odds, out=odds), odds.sum(axis=1, keepdims=True), out=odds)

    @property
    def predicted(self) -> np.ndarray:
        return np.asarray(self.logits.argmax(axis=1))

    @property
    def wrong(self) -> np.ndarray:
        return np.asarray((self.predicted != self.labels) | self.faults)

    @property
    def digest(self) -> str:
        hashed = hashlib.sha256()
        for array in vars(self).values():
            hashed.update(array.ravel().data)
        return hashed.hexdigest()[:16]

    def worst_mistakes(self, count: int) -> np.ndarray:
        """The rows of its most confident errors, the worst first."""
        wrong = np.flatnonzero(self.predicted != self.labels)
        return wrong[np.argsort(-self.chances[wrong].max(axis=1), kind="stable")[:count]]


@dataclass(frozen=True, kw_only=True)
class TopScores(Scores):
    """The scores of a classifier that gives only its predicted class. `logits` has no columns."""

    top_class: np.ndarray
    confidence: np.ndarray
    """1 if the classifier states none."""

    @property
    def chances(self) -> np.ndarray:
        """One column, which is the predicted class's."""
        return self.confidence[:, None]

    @property
    def predicted(self) -> np.ndarray:
        return self.top_class


def positivities(chances: np.ndarray, predicted: np.ndarray, negative: int) -> np.ndarray:
    """The probability of all classes but the negative one. For `TopScores` it is 0 or 1."""
    if chances.shape[-1] == 1:
        return (predicted != negative).astype(float)
    return np.asarray(np.delete(np.asarray(chances, float), negative, axis=-1).sum(axis=-1))


@dataclass(frozen=True)
class Candidate:
    """A probe that was compared on the trial."""

    name: str
    error: float
    chosen: bool


@dataclass(frozen=True)
class Predictions:
    held_out: Scores
    """On the certificate split."""
    trial: Scores
    """On units of the prior split, by a probe that was fitted without them."""
    mistakes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """Rows of `trial`. Showing those of `held_out` would invite relabelling them."""
    pictures: np.ndarray = field(default_factory=lambda: np.zeros((0, 1, 1, 1), np.uint8))
    """Of those rows, small: (n, height, width, channels). Empty for stored embeddings."""
    mistaken_files: list[str] = field(default_factory=list)
    distances: np.ndarray | None = None
    """From each row of `held_out` to the nearest fitted image."""
    compared: list[Candidate] = field(default_factory=list)
    test: Scores | None = None

    def write(self, path: Path) -> str:
        """Returns the file's SHA-256."""
        arrays = {"mistakes": self.mistakes, "pictures": self.pictures}
        if self.distances is not None:
            arrays["distances"] = self.distances
        for split in _SPLITS:
            if scores := getattr(self, split):
                arrays |= {f"{split}/{name}": array for name, array in vars(scores).items()}
        plain = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        lists = {"mistaken_files": self.mistaken_files, "compared": [*map(asdict, self.compared)]}
        with atomic(path) as scratch:
            scratch.write_bytes(save(plain, {"pacssl": json.dumps(with_format("scores", lists))}))
        return file_digest(path)

    @classmethod
    def read(cls, path: Path, sha256: str) -> "Predictions":
        try:
            if file_digest(path) != sha256:
                raise ValueError("its checksum does not match")
            with safe_open(path, "np") as file:
                header = check_format(json.loads(file.metadata()["pacssl"]), "scores", path)
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (OSError, ValueError, SafetensorError) as error:
            raise unreadable_file_error(path, error) from error

        def scores(split: str) -> Scores:
            own = {k: array for k, array in arrays.items() if k.startswith(f"{split}/")}
            kind = TopScores if f"{split}/top_class" in own else Scores
            return kind(**{k.partition("/")[2]: array for k, array in own.items()})

        if "compared" not in header:  # version 2, whose mistakes were the certificate split's
            return cls(scores("held_out"), scores("trial"))
        return cls(
            scores("held_out"),
            scores("trial"),
            arrays["mistakes"],
            arrays["pictures"],
            header["mistaken_files"],
            arrays.get("distances"),
            [Candidate(**entry) for entry in header["compared"]],
            scores("test") if "test/logits" in arrays else None,
        )
