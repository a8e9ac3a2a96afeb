"""Hold a deployed classifier's claims against new images, with labels or without."""

import re
from dataclasses import dataclass
from itertools import compress
from pathlib import PurePosixPath

import numpy as np

from pacssl.certificates.reading import claim_context, monitor_claims
from pacssl.classifier.alarms import ClaimChecks, Likeness, monitor_likeness
from pacssl.config.data_settings import DataSettings
from pacssl.data.readers.assembly import UnknownLabelsError
from pacssl.data.readers.detection import list_files
from pacssl.data.readers.labels.hierarchy import LEVELS
from pacssl.data.readers.listing import is_image
from pacssl.data.transition import new_units
from pacssl.deploy.deployed import Deployed
from pacssl.evaluation.scores import Scores, labels_among
from pacssl.store.sources import data_settings
from pacssl.utils.errors import InputError
from pacssl.utils.progress import progress
from pacssl.utils.schema import validate_as
from pacssl.utils.storage import Record
from pacssl.utils.text import format_list

_IMAGES_AT_ONCE = 32
_COLUMN = re.compile(r"the column (.+?) of (?:(?! of ).)+?\.\w")  # in `labels_from`
_SAME_IMAGE = 1e-3  # a cosine distance; the fitted features are kept in float16


@dataclass(frozen=True)
class Verdict:
    images: int
    units: int
    fitted: int
    """Images that look identical to one on which the classifier was fitted."""
    claims: ClaimChecks | None
    likeness: Likeness | None
    labels_from: str | None

    @property
    def alarm(self) -> bool:
        return any(test.alarm for test in (self.claims, self.likeness) if test)

    @property
    def false_alarm_rate(self) -> float:
        return round(sum(test.rate for test in (self.claims, self.likeness) if test), 12)


def monitor(deployed: Deployed, given: Record) -> Verdict:
    """`given` holds the keys of a data set that say where the images are and how to read them."""
    deployed.require_classifier()
    if "holdout.top1_error" not in deployed.certificates:
        raise InputError(f"{deployed.run.folder} has no certificate of its classifier to check.")
    pixels, labels, units, source = _read(deployed, given)
    parts = []
    with progress("classify", len(pixels), unit="images") as bar:
        for start in range(0, len(pixels), _IMAGES_AT_ONCE):
            parts.append(deployed.judge(batch := pixels[start : start + _IMAGES_AT_ONCE]))
            bar.update(len(batch))
    logits, distances = map(np.concatenate, zip(*parts, strict=True))
    claims, likeness, certified = None, None, deployed.certified
    if certified and certified.distances is not None:
        likeness = monitor_likeness(certified, distances, units)
    if labels is not None:
        scores = Scores(logits, labels, units, counted=np.ones(len(units), bool))
        claims = monitor_claims(deployed.certificates, scores)
    elif not likeness:
        raise InputError(
            "These images have no labels, and the run is of an earlier version, which kept nothing "
            "to compare them with. Label them, or run it again."
        )
    fitted = int((distances < _SAME_IMAGE).sum())
    return Verdict(len(units), len(np.unique(units)), fitted, claims, likeness, source)


def _read(
    deployed: Deployed, given: Record
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, str | None]:
    """Pixels, labels, units and the labels' source, read as the run's were or as `given` says."""
    certified = data_settings(deployed.run)
    inherited = {"copies", "independent", "exclude_labels", "keep_labels"}
    if not given.keys() & {"group", "group_pattern", "independent"}:
        inherited |= {"group", "group_pattern"}
    keys = certified.model_dump(include=inherited) | given | {"name": "new"}
    settings = validate_as(DataSettings, keys, "--")
    if certified.label_column and not settings.label_column and _may_have(certified, settings):
        settings = settings.model_copy(update={"label_column": certified.label_column})
    try:
        files, pixels, names, units, source = _new_units(settings, deployed, given)
    except InputError as error:
        if "group" not in inherited or not certified.grouped_by or "group" not in str(error):
            raise
        raise InputError(
            f"{error}\nThe claims are about groups by {certified.grouped_by}, so new images need "
            "groups too. If each is of another group, say so with `independent`."
        ) from error
    origin = claim_context(deployed.certificates["holdout.top1_error"]).population.labels_from
    own, new = (set(_COLUMN.findall((text or "").casefold())) for text in (origin, source))
    if names and not source:  # the reader does not say where a single class comes from
        source, new = f"the column {settings.label_column or 'that has one label'}", {""}
    if not settings.label_column and own and new - own:
        raise InputError(
            f"The run's labels are from {origin}, and these would be from {source}. Name the "
            "column of true labels with `label_column`, or set `label_column: none`."
        )
    # A data set needs two folders to have classes, but new images may all be of one.
    folders = [PurePosixPath(file).parent.name for file in files]
    if names is None and "label_column" not in given and set(folders) <= set(deployed.classes):
        names, source = folders, "the class folders"
    if names is None:
        return pixels, None, units, None
    # Nothing was claimed for the labels that the run left out.
    kept = np.array([name not in certified.exclude_labels for name in names])
    labels = labels_among(compress(names, kept), deployed.classes)
    if not (labels >= 0).any():
        raise InputError(
            f"The labels {format_list(sorted(set(names)))} are none of the classes "
            f"{format_list(deployed.classes)}. If they are no labels, set `label_column: none`."
        )
    return pixels[kept], labels, units[kept], source


def _may_have(certified: DataSettings, settings: DataSettings) -> bool:
    """Whether the new images could have the run's column or folder level of labels at all."""
    listing = list_files(settings)
    nested = certified.label_column in LEVELS and any("/" in listing.name(f) for f in listing.files)
    return nested or not all(map(is_image, listing.files))


def _new_units(
    settings: DataSettings, deployed: Deployed, given: Record
) -> tuple[list[str], np.ndarray, list[str] | None, np.ndarray, str | None]:
    """New images need not have each label that the run left out."""
    try:
        return new_units(settings, deployed.decoding)
    except UnknownLabelsError as error:
        if "exclude_labels" in given:
            raise
        present = [label for label in settings.exclude_labels if label not in error.labels]
        return new_units(settings.model_copy(update={"exclude_labels": present}), deployed.decoding)
