"""`pacssl monitor`: test a deployed classifier's claims on new images, with labels or without."""

import re
from dataclasses import dataclass
from itertools import compress
from pathlib import PurePosixPath

import numpy as np

from pacssl.certificates.reading import claim_context, monitor_claims
from pacssl.classifier.alarms import ClaimChecks, Likeness, monitor_likeness
from pacssl.config.data_settings import DataSettings
from pacssl.data.image_table import ImageTable
from pacssl.data.pipeline import decode_new_images
from pacssl.data.readers.assembly import UnknownLabelsError
from pacssl.data.readers.detection import list_files, read_images
from pacssl.data.readers.labels.hierarchy import LEVELS
from pacssl.data.readers.listing import is_image
from pacssl.deploy.deployed import DeployedModel, in_batches
from pacssl.evaluation.scores import Scores, labels_among
from pacssl.store.finished_runs import read_data_settings
from pacssl.utils.errors import InputError
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record
from pacssl.utils.text import format_list

_GROUP_KEYS = {"group", "group_pattern", "independent"}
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

    @property
    def alarm(self) -> bool:
        """Whether either test raises an alarm."""
        return any(test.alarm for test in (self.claims, self.likeness) if test)

    @property
    def false_alarm_rate(self) -> float:
        """A union bound on the probability of an alarm, if nothing has changed."""
        return round(sum(test.rate for test in (self.claims, self.likeness) if test), 12)


def monitor(model: DeployedModel, options: Record) -> MonitoringResult:
    """Classify new images, and test whether they refute a claim or come from another source.

    `options` has the data settings that the user gave: where the images are and how to read them.
    """
    model.check_has_classifier()
    if "holdout.top1_error" not in model.certificates:
        raise InputError(f"{model.run.folder} has no certificate of its classifier to check.")
    run_settings = read_data_settings(model.run)
    settings = _reading_settings(run_settings, options)
    table, pixels = _read_images(model, settings, run_settings, options)
    names, labels_from = _read_labels(model, table, settings, options)
    units, labels = table.units, None
    if names is not None:
        # Nothing was claimed for the labels that the run left out.
        covered = np.array([name not in run_settings.exclude_labels for name in names])
        pixels, units = pixels[covered], units[covered]
        labels = labels_among(compress(names, covered), model.classes)
        if not (labels >= 0).any():
            raise InputError(
                f"The labels {format_list(sorted(set(names)))} are none of the classes "
                f"{format_list(model.classes)}. If they are no labels, set `label_column: none`."
            )
    outputs = [model.classify(batch) for batch in in_batches(pixels, 32, "classify")]
    logits, distances = (np.concatenate(parts) for parts in zip(*outputs, strict=True))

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
        labels_from=labels_from if claims else None,
    )


def _reading_settings(run_settings: DataSettings, options: Record) -> DataSettings:
    """New images are read with the run's groups and labels, unless `options` names others."""
    inherited = {"copies", "independent", "exclude_labels", "keep_labels"}
    if _GROUP_KEYS.isdisjoint(options):
        inherited |= _GROUP_KEYS
    keys = run_settings.model_dump(include=inherited) | options | {"name": "new"}
    settings = validate_as(DataSettings, keys, "--")
    if (column := run_settings.label_column) and not settings.label_column:
        # The run's column applies if there is a table, or the level of folders that it names.
        listing = list_files(settings)
        in_folders = any("/" in listing.name(file) for file in listing.files)
        if (column in LEVELS and in_folders) or not all(map(is_image, listing.files)):
            return settings.model_copy(update={"label_column": column})
    return settings


def _read_images(
    model: DeployedModel, settings: DataSettings, run_settings: DataSettings, options: Record
) -> tuple[ImageTable, np.ndarray]:
    try:
        try:
            table = read_images(list_files(settings))
        except UnknownLabelsError as error:  # they need not have each label that the run excluded
            if "exclude_labels" in options:
                raise
            present = [label for label in settings.exclude_labels if label not in error.labels]
            settings = settings.model_copy(update={"exclude_labels": present})
            table = read_images(list_files(settings))
        return decode_new_images(table, settings, model.decoding)
    except InputError as error:
        if _GROUP_KEYS & options.keys() or not run_settings.grouped_by or "group" not in str(error):
            raise
        raise InputError(
            f"{error}\nThe claims are about groups by {run_settings.grouped_by}, so new images "
            "need groups too. If each is of another group, say so with `independent`."
        ) from error


def _read_labels(
    model: DeployedModel, table: ImageTable, settings: DataSettings, options: Record
) -> tuple[list[str] | None, str | None]:
    """Return each image's label, if they have any, and in words where the labels came from."""
    names, source = table.label_names(), table.labels_from
    run_source = claim_context(model.certificates["holdout.top1_error"]).population.labels_from
    columns, run_columns = (
        set(_LABEL_COLUMN.findall((text or "").casefold())) for text in (source, run_source)
    )
    if names and not source:  # a reader names no source for one class
        source, columns = f"the column {settings.label_column or 'that has one label'}", {""}
    if not settings.label_column and run_columns and not columns <= run_columns:
        raise InputError(
            f"The run's labels are from {run_source}, and these would be from {source}. Name the "
            "column of true labels with `label_column`, or set `label_column: none`."
        )
    if names is None and "label_column" not in options:
        # A data set needs two folders to have classes, but new images may all be of one class.
        folders = [PurePosixPath(file).parent.name for file in table.names]
        if set(folders) <= set(model.classes):
            return folders, "the class folders"
    return names, source
