"""A fixed classifier's answer for each new image file."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.special import softmax

from pacssl.certificates.reading import claim_context
from pacssl.classifier.alarms import monitor_likeness
from pacssl.data.readers.listing import image_files
from pacssl.deploy.deployed import Deployed
from pacssl.utils.errors import InputError

Answer = dict[str, str | float | bool | list[str] | None]
"""By field."""

_FARTHEST = 0.02


class Answerer:
    def __init__(self, deployed: Deployed) -> None:
        deployed.require_classifier()
        self._deployed = deployed
        self._distances: list[tuple[bytes, float]] = []  # each with the digest of its pixels
        self.fields = ["file", "label", "confidence", "abstain", "set"]
        if deployed.decisions.least_positive is not None:
            self.fields.append("positive")

    def answers(self, paths: Iterable[Path]) -> Iterator[Answer | InputError]:
        """In the order of `paths`. A file or folder that cannot be read gives its error instead."""
        for file in (file for path in paths for file in _image_files(path)):
            try:
                yield file if isinstance(file, InputError) else self._answer(file)
            except InputError as error:
                yield error

    def unlikeness(self) -> str | None:
        """A warning, if the images answered so far are several, and unlike the certified ones."""
        top1, certified = (
            self._deployed.certificates.get("holdout.top1_error"),
            self._deployed.certified,
        )
        if not (top1 and certified) or certified.distances is None:
            return None
        population = claim_context(top1).population
        # Equal images count as they did on the certificate split.
        drawn = self._distances if population.recurring else dict(self._distances).items()
        if len(distances := np.array([distance for _, distance in drawn])) < 2:
            return None
        if population.unit == "group":  # no rate would hold, since their groups are unknown
            if np.mean(distances > np.quantile(certified.distances, 1 - _FARTHEST)) <= 0.5:
                return None
            evidence = (
                f"Most lie farther from the fitted images than all but {_FARTHEST:.0%} of the "
                "certifying ones did."
            )
        else:
            likeness = monitor_likeness(certified, distances, np.arange(len(distances)))
            if not likeness.alarm:
                return None
            evidence = (
                f"At most {likeness.rate:.0%} of batches of independent images from the certified "
                "source raise this alarm."
            )
        return (
            "These images are unlike the certified ones, so the claims may not hold for them. "
            f"{evidence} Label some, and check with `pacssl monitor`."
        )

    def _answer(self, file: Path) -> Answer:
        deployed, decisions = self._deployed, self._deployed.decisions
        pixels = deployed.decoding.pixels(file)
        try:  # alone, since rounding depends on the size of a batch
            (logits,), (distance,) = deployed.judge(pixels[None])
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
        self._distances.append((hashlib.sha256(pixels.tobytes()).digest(), distance))
        chances = softmax(logits.astype(float))
        members = list(compress(deployed.classes, decisions.sets(chances)))
        answer: Answer = {
            "file": str(file),
            "label": deployed.classes[logits.argmax()],
            "confidence": float(chances.max()),
            "abstain": bool(decisions.abstains(chances)),
            "set": None if decisions.least_chance is None else members,
        }
        if "positive" in self.fields:
            answer["positive"] = bool(decisions.positive(chances))
        return answer


def _image_files(path: Path) -> list[Path] | list[InputError]:
    try:
        files = image_files(path) if path.is_dir() else [path]
    except OSError as error:
        return [InputError(f"Cannot list {error.filename}: {error.strerror}.")]
    except InputError as error:
        return [error]
    return files or [InputError(f"{path} holds no image files.")]
