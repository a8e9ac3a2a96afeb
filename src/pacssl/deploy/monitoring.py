"""`pacssl monitor`: test a deployed classifier's claims on new images, with labels or without."""

import re
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import PurePosixPath

import numpy as np

from pacssl.certificates.reading import claim_context, monitor_claims
from pacssl.classifier.alarms import ClaimChecks, Likeness, monitor_likeness
from pacssl.config.data_settings import DataSettings
from pacssl.data.pipeline import decode_new_images
from pacssl.data.readers.assembly import UnknownLabelsError
from pacssl.data.readers.detection import list_files, read_images
from pacssl.data.readers.labels.hierarchy import LEVELS
from pacssl.data.readers.listing import is_image
from pacssl.deploy.deployed import DeployedModel
from pacssl.evaluation.scores import Scores, labels_among
from pacssl.store.finished_runs import read_data_settings
from pacssl.utils.errors import InputError
from pacssl.utils.progress import progress
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record
from pacssl.utils.text import format_list

_IMAGES_AT_ONCE = 32
_SAME_IMAGE_DISTANCE = 1e-3  # a cosine distance; the fitted features are stored in float16
# A certificate names its label columns only in `labels_from`: "the column truth of labels.csv".
_LABEL_COLUMN = re.compile(r"the column (.+?) of (?:(?! of ).)+?\.\w")


@dataclass(frozen=True)
class MonitoringResult:
    """What the new images say about the claims."""

    images: int
    units: int
    fitted_images: int
    """How many look identical to an image on which the classifier was fitted."""
    claims: ClaimChecks | None
    """The test of each claim. It needs labels."""
    likeness: Likeness | None
    """The test for distribution shift. It needs a run that kept its distances."""
    labels_from: str | None
    """Where the labels came from, in words."""

    @property
    def alarm(self) -> bool:
        """Whether either test raises an alarm."""
        return any(test.alarm for test in (self.claims, self.likeness) if test)

    @property
    def false_alarm_rate(self) -> float:
        """A union bound on the probability of an alarm, if nothing has changed."""
        return round(sum(test.rate for test in (self.claims, self.likeness) if test), 12)


@dataclass(frozen=True)
class _NewImages:
    files: list[str]
    pixels: np.ndarray
    label_names: list[str] | None
    units: np.ndarray
    labels_from: str | None


def monitor(model: DeployedModel, options: Record) -> MonitoringResult:
    """Classify new images, and test whether they refute a claim or come from another source.

    `options` has the data settings that the user gave: where the images are and how to read them.
    """
    model.check_has_classifier()
    if "holdout.top1_error" not in model.certificates:
        raise InputError(f"{model.run.folder} has no certificate of its classifier to check.")
    run_settings = read_data_settings(model.run)
    images = _read_images(model, run_settings, options)
    pixels, units, labels = images.pixels, images.units, None
    if (names := images.label_names) is not None:
        # Nothing was claimed for the labels that the run left out.
        covered = np.array([name not in run_settings.exclude_labels for name in names])
        pixels, units = pixels[covered], units[covered]
        labels = labels_among(compress(names, covered), model.classes)
        if not (labels >= 0).any():
            raise InputError(
                f"The labels {format_list(sorted(set(names)))} are none of the classes "
                f"{format_list(model.classes)}. If they are no labels, set `label_column: none`."
            )
    logits, distances = _classify(model, pixels)

    claims, likeness, certified = None, None, model.certified_predictions
    if certified and certified.distances is not None:
        likeness = monitor_likeness(certified, distances, units)
    if labels is not None:
        scores = Scores(logits, labels, units, counted=np.ones(len(units), bool))
        claims = monitor_claims(model.certificates, scores)
    elif not likeness:
        raise InputError(
            "These images have no labels, and the run is of an earlier version, which kept nothing "
            "to compare them with. Label them, or run it again."
        )
    return MonitoringResult(
        images=len(units),
        units=len(np.unique(units)),
        fitted_images=int((distances < _SAME_IMAGE_DISTANCE).sum()),
        claims=claims,
        likeness=likeness,
        labels_from=images.labels_from if claims else None,
    )


def _classify(model: DeployedModel, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    results = []
    with progress("classify", len(pixels), unit="images") as bar:
        for start in range(0, len(pixels), _IMAGES_AT_ONCE):
            results.append(model.classify(batch := pixels[start : start + _IMAGES_AT_ONCE]))
            bar.update(len(batch))
    logits, distances = zip(*results, strict=True)
    return np.concatenate(logits), np.concatenate(distances)


def _read_images(model: DeployedModel, run_settings: DataSettings, options: Record) -> _NewImages:
    """Read the images with the run's groups and labels, unless `options` names others."""
    inherits_groups = not options.keys() & {"group", "group_pattern", "independent"}
    inherited = {"copies", "independent", "exclude_labels", "keep_labels"}
    if inherits_groups:
        inherited |= {"group", "group_pattern"}
    keys = run_settings.model_dump(include=inherited) | options | {"name": "new"}
    settings = validate_as(DataSettings, keys, "--")
    column = run_settings.label_column
    if column and not settings.label_column and _could_have_column(settings, column):
        settings = settings.model_copy(update={"label_column": column})
    try:
        images = _decode(model, settings, "exclude_labels" in options)
    except InputError as error:
        if not (inherits_groups and run_settings.grouped_by and "group" in str(error)):
            raise
        raise InputError(
            f"{error}\nThe claims are about groups by {run_settings.grouped_by}, so new images "
            "need groups too. If each is of another group, say so with `independent`."
        ) from error

    columns = _label_columns(images.labels_from)
    if images.label_names and not images.labels_from:  # a reader names no source for one class
        source = f"the column {settings.label_column or 'that has one label'}"
        images, columns = replace(images, labels_from=source), {""}
    run_source = claim_context(model.certificates["holdout.top1_error"]).population.labels_from
    run_columns = _label_columns(run_source)
    if not settings.label_column and run_columns and not columns <= run_columns:
        raise InputError(
            f"The run's labels are from {run_source}, and these would be from "
            f"{images.labels_from}. Name the column of true labels with `label_column`, or set "
            "`label_column: none`."
        )
    if images.label_names is None and "label_column" not in options:
        # A data set needs two folders to have classes, but new images may all be of one class.
        folders = [PurePosixPath(file).parent.name for file in images.files]
        if set(folders) <= set(model.classes):
            return replace(images, label_names=folders, labels_from="the class folders")
    return images


def _decode(
    model: DeployedModel, settings: DataSettings, user_named_exclusions: bool
) -> _NewImages:
    """Read and decode the images. They need not have each label that the run excluded."""
    try:
        table = read_images(list_files(settings))
    except UnknownLabelsError as error:
        if user_named_exclusions:
            raise
        present = [label for label in settings.exclude_labels if label not in error.labels]
        settings = settings.model_copy(update={"exclude_labels": present})
        table = read_images(list_files(settings))
    table, pixels = decode_new_images(table, settings, model.decoding)
    return _NewImages(
        list(table.names), pixels, table.label_names(), table.units, table.labels_from
    )


def _could_have_column(settings: DataSettings, label_column: str) -> bool:
    """Return whether the new images come with a table, or with the folders that it would name."""
    listing = list_files(settings)
    in_folders = any("/" in listing.name(file) for file in listing.files)
    return (label_column in LEVELS and in_folders) or not all(map(is_image, listing.files))


def _label_columns(labels_from: str | None) -> set[str]:
    return set(_LABEL_COLUMN.findall((labels_from or "").casefold()))
