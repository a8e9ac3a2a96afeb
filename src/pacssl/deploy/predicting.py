"""`pacssl predict`: classify image files, and apply the certified thresholds to each."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.special import softmax

from pacssl.certificates.reading import claim_context
from pacssl.classifier.alarms import monitor_likeness
from pacssl.data.readers.listing import image_files
from pacssl.deploy.deployed import DeployedModel
from pacssl.utils.errors import InputError

Row = dict[str, str | float | bool | list[str] | None]
"""The prediction for one image, by the name of each field of the output."""

_FAR_SHARE = 0.02  # an image is far if only this share of the certifying images was farther


class FileClassifier:
    """Classifies image files, and keeps track of how unlike the certified images they are."""

    def __init__(self, model: DeployedModel) -> None:
        model.check_has_classifier()
        self._model = model
        self._distances: list[float] = []
        self._distance_by_pixels: dict[bytes, float] = {}
        self.fields = ["file", "label", "confidence", "abstain", "set"]
        if model.decisions.least_positive is not None:
            self.fields.append("positive")

    def classify(self, paths: Iterable[Path]) -> Iterator[Row | InputError]:
        """Yield a row for each image in or below `paths`, in order.

        A file or folder that cannot be read yields its error, so that the others still get a row.
        """
        for path in paths:
            try:
                files = _list_images(path)
            except InputError as error:
                yield error
                continue
            for file in files:
                try:
                    yield self._classify_file(file)
                except InputError as error:
                    yield error

    def shift_warning(self) -> str | None:
        """Return a warning if the images so far are several, and unlike the certified ones."""
        top1 = self._model.certificates.get("holdout.top1_error")
        certified = self._model.certified_predictions
        if not (top1 and certified) or certified.distances is None:
            return None
        population = claim_context(top1).population
        # Equal images count as they did on the certificate split: each time, or only once.
        distances = np.array(
            self._distances if population.recurring else list(self._distance_by_pixels.values())
        )
        if len(distances) < 2:
            return None
        if population.unit == "group":  # the new images' groups are unknown, so no test is valid
            if np.mean(distances > np.quantile(certified.distances, 1 - _FAR_SHARE)) <= 0.5:
                return None
            evidence = (
                f"Most lie farther from the fitted images than all but {_FAR_SHARE:.0%} of the "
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

    def _classify_file(self, file: Path) -> Row:
        model, decisions = self._model, self._model.decisions
        pixels = model.decoding.pixels(file)
        try:  # one image at a time, since rounding depends on the size of a batch
            (logits,), (distance,) = model.classify(pixels[None])
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
        self._distances.append(distance)
        self._distance_by_pixels[hashlib.sha256(pixels.tobytes()).digest()] = distance
        probabilities = softmax(logits.astype(float))
        prediction_set = list(compress(model.classes, decisions.sets(probabilities)))
        row: Row = {
            "file": str(file),
            "label": model.classes[logits.argmax()],
            "confidence": float(probabilities.max()),
            "abstain": bool(decisions.abstains(probabilities)),
            "set": None if decisions.least_chance is None else prediction_set,
        }
        if "positive" in self.fields:
            row["positive"] = bool(decisions.positive(probabilities))
        return row


def _list_images(path: Path) -> list[Path]:
    try:
        files = image_files(path) if path.is_dir() else [path]
    except OSError as error:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.") from error
    if not files:
        raise InputError(f"{path} holds no image files.")
    return files
