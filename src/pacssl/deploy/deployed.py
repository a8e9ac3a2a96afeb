"""The fixed network that `predict`, `monitor` and `export` use, and its predictions on files.

It is the one that `holdout.*` covers: the prior's mean, or a frozen or fine-tuned encoder.
"""

import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from functools import cached_property, partial
from itertools import compress, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import nn

from pacssl.certificates.reading import certified_decisions, claim_context, refutations
from pacssl.classifier.alarms import monitor_likeness
from pacssl.data.decoding import Decoding
from pacssl.data.readers.listing import image_files
from pacssl.deploy.trained import TrainedEncoder, holdout_predictor
from pacssl.evaluation.pilot import nearest_distances
from pacssl.evaluation.scores import Predictions
from pacssl.evaluation.terms import apply_probe
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.models.inference import FeatureExtractor
from pacssl.runtime.arithmetic import strict
from pacssl.store.evaluation_files import read_pilot, read_scores
from pacssl.store.finished_runs import open_run
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import import_object
from pacssl.utils.progress import progress
from pacssl.utils.storage import Record

_FAR_SHARE = 0.02  # an image is far if only this share of the certifying images was farther
_FILES_AT_ONCE = 64
_NOT_FINITE = "The encoder gave values that are not finite."


class DeployedModel:
    """A run's fixed network on the CPU, with its certificates and their thresholds.

    `encoder` names the user's `module:Class`, if the run has one. It is imported, so it must come
    from the user and never from a file.
    """

    def __init__(self, folder: Path, encoder: str | None = None) -> None:
        self.run, backbone = open_run(folder), partial(_build_backbone, encoder)
        with redirect_stdout(sys.stderr):  # what a user's module prints must not enter the output
            predictor = holdout_predictor(self.run)
            trained = TrainedEncoder(self.run, predictor, backbone, torch.device("cpu"))
        self.module, self.description = trained.module(copy=False), trained.predictor
        self._features = FeatureExtractor(self.module.encoder)
        self.precision = self.module.encoder.precision
        self.decoding = Decoding(**trained.decoding)
        self.classes, self.certificates = trained.classes, trained.certificates
        self.decisions = certified_decisions(self.certificates)

    @cached_property
    def certified_predictions(self) -> Predictions | None:
        """Its outputs on the certificate split. Runs without labels, or of version 1, have none."""
        return read_scores(*self.run.files["scores"]) if "scores" in self.run.files else None

    def warnings(self) -> list[str]:
        """List the evidence against its claims, and where it falls short of what was requested."""
        warnings = refutations(self.certificates) + self.decisions.unmet
        if self.precision != "float32":
            warnings.append(
                f"It was certified in {self.precision}, which rounds differently on other "
                "hardware. `pacssl export` certifies it in float32."
            )
        return warnings

    def check_has_classifier(self) -> None:
        """Raise an `InputError` if the run can only embed images."""
        if not self.classes:
            raise InputError(
                f"{self.run.folder} has no classifier: its images had no labels, or it is only in "
                "the sweep. `pacssl export` and `pacssl.load` give its embeddings."
            )

    def classify(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits of decoded images, and each one's distance to the nearest fitted image.

        The distances are NaN for a run of an earlier version, which kept no features to compare.
        """
        logits, distances = self.outputs(pixels, exact=False)
        if not np.isfinite(logits).all():
            raise InputError(_NOT_FINITE)
        return logits, distances

    @strict
    def outputs(self, pixels: np.ndarray, exact: bool) -> tuple[np.ndarray, np.ndarray]:
        """Like `classify`, but leave it to the caller to check that the logits are finite.

        With `exact`, an image's logits are to the last bit those that it gets alone.
        """
        probe = self.module.probe
        assert probe is not None
        features = self._features(self.module.normalise(torch.tensor(pixels)), exact).float()
        logits = torch.cat([apply_probe(probe, row.clone()) for row in features.split(1)]).numpy()
        if self._reference_features is None:
            return logits, np.full(len(logits), np.nan)
        finite = features.nan_to_num(0, 0, 0).numpy()
        return logits, nearest_distances(finite, self._reference_features)

    @cached_property
    def _reference_features(self) -> np.ndarray | None:
        return read_pilot(*self.run.files["pilot"]).reference_features


def _build_backbone(encoder: str | None, settings: EncoderSettings) -> nn.Module | None:
    """Build the module that `--encoder` names with the run's stored arguments, if it needs one."""
    name, arguments = settings.name, settings.arguments
    if not settings.custom:
        if encoder not in (None, name):
            raise InputError(f"This run has the encoder {name}. Leave --encoder out.")
        return None
    if not encoder:
        raise InputError(
            f"This run has the module {name!r}, with the arguments {arguments}. No code that "
            "a file names is run, so if you trust these, name the module with --encoder."
        )
    build = import_object(encoder)
    try:
        module = build(**arguments)
    except Exception as error:  # the user's module may raise anything
        raise InputError(f"Cannot build {encoder} with {arguments}: {error!r}.") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{encoder} gives a {type(module).__name__}, not a torch.nn.Module.")
    return module


def in_batches(images: np.ndarray, size: int, label: str) -> Iterator[np.ndarray]:
    """Yield the images in batches, with a progress bar."""
    with progress(label, len(images), unit="images") as bar:
        for start in range(0, len(images), size):
            yield (batch := np.array(images[start : start + size]))
            bar.update(len(batch))


class _DecodedFile(NamedTuple):
    file: Path
    pixels: np.ndarray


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

    def classify(self, paths: Iterable[Path]) -> Iterator[Record | InputError]:
        """Yield a row with the `fields` for each image in or below `paths`, in order.

        A file or folder that cannot be read yields its error, so that the others still get a row.
        """
        images = _decode_files(paths, self._model.decoding)
        while batch := list(islice(images, _FILES_AT_ONCE)):
            outputs: Iterator[tuple[np.ndarray, float]] = iter(())
            if pixels := [image.pixels for image in batch if isinstance(image, _DecodedFile)]:
                outputs = zip(*self._model.outputs(np.stack(pixels), exact=True), strict=True)
            for image in batch:
                yield image if isinstance(image, InputError) else self._row(image, *next(outputs))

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

    def _row(self, image: _DecodedFile, logits: np.ndarray, distance: float) -> Record | InputError:
        model, decisions, (file, pixels) = self._model, self._model.decisions, image
        if not np.isfinite(logits).all():
            return InputError(f"{file}: {_NOT_FINITE}")
        self._distances.append(distance)
        self._distance_by_pixels[hashlib.sha256(pixels.tobytes()).digest()] = distance
        probabilities = softmax(logits.astype(float))
        prediction_set = list(compress(model.classes, decisions.sets(probabilities)))
        row: Record = {
            "file": str(file),
            "label": model.classes[logits.argmax()],
            "confidence": float(probabilities.max()),
            "abstain": bool(decisions.abstains(probabilities)),
            "set": None if decisions.least_chance is None else prediction_set,
        }
        if "positive" in self.fields:
            row["positive"] = bool(decisions.positive(probabilities))
        return row


def _decode_files(paths: Iterable[Path], decoding: Decoding) -> Iterator[_DecodedFile | InputError]:
    for path in paths:
        try:
            files = _list_images(path)
        except InputError as error:
            yield error
            continue
        for file in files:
            try:
                yield _DecodedFile(file, decoding.pixels(file))
            except InputError as error:
                yield error


def _list_images(path: Path) -> list[Path]:
    try:
        files = image_files(path) if path.is_dir() else [path]
    except OSError as error:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.") from error
    if not files:
        raise InputError(f"{path} holds no image files.")
    return files
