"""A fixed classifier's answer for each new image file."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.special import softmax

from pacssl.bounds.alarms import Likeness
from pacssl.bounds.reading import circumstances
from pacssl.data.readers.listing import image_files
from pacssl.deploy.deployed import Deployed
from pacssl.errors import InputError

Answer = dict[str, str | float | bool | list[str] | None]
"""By field."""


class Answerer:
    def __init__(self, deployed: Deployed) -> None:
        deployed.require_classifier()
        self._deployed = deployed
        self._distances: dict[bytes, float] = {}  # by the pixels' digest: copies count once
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

    def likeness(self) -> Likeness | None:
        """Of the images answered so far, if they are several."""
        top1 = self._deployed.certificates.get("holdout.top1_error")
        if not top1 or (count := len(self._distances)) < 2:
            return None
        # Where images come in groups, these may all be of one.
        grouped = circumstances(top1).population.unit == "group"
        units = np.zeros(count, int) if grouped else np.arange(count)
        return self._deployed.likeness(np.array([*self._distances.values()]), units)

    def _answer(self, file: Path) -> Answer:
        deployed, decisions = self._deployed, self._deployed.decisions
        pixels = deployed.decoding.pixels(file)
        try:  # alone, since rounding depends on the size of a batch
            (logits,), (distance,) = deployed.judge(pixels[None])
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
        self._distances[hashlib.sha256(pixels.tobytes()).digest()] = distance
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
