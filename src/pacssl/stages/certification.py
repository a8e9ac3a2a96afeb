"""Certify a model and save its certificates, and the stage that does so for a study's run.

Nothing is measured here. It is arithmetic on what earlier stages stored, and needs no torch.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pacssl.bounds.published import published_bounds
from pacssl.certificates import reading
from pacssl.certificates.certificate import Certificate
from pacssl.certificates.claims import EvaluatedModel, certify, explain_refuted_balance
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.request import CertificateSettings
from pacssl.classifier.tallies import NO_EDITS, EditedMistakes
from pacssl.config.recipe import Recipe
from pacssl.data.store import (
    DIGESTS,
    GIVEN_SPLITS,
    LABELS,
    PIXEL_DIGESTS,
    Manifest,
    read_array,
    read_names,
)
from pacssl.evaluation.moments import Measurement
from pacssl.evaluation.quantities import Family
from pacssl.report.predictions_file import write_predictions
from pacssl.stages.running import StageContext
from pacssl.store.attempts import AttemptLog
from pacssl.store.contents import Assessment, Estimates, Fitted, MeasurementRecord, SearchRecord
from pacssl.store.evaluation_files import read_scores
from pacssl.store.layout import weights_of
from pacssl.store.records import StageRecord
from pacssl.store.row_matching import EvaluationSet, file_name_keys, identify_rows
from pacssl.utils.arrays import digests_of
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, digest

_FILE_SUFFIX = re.compile(r"\.[A-Za-z]\w{1,4}$")


@dataclass(frozen=True)
class Certification:
    """The outcome of `certify_and_save`."""

    certificates: dict[str, Certificate]
    unmet_targets: list[str]
    """A message for each thing that was requested and could not be certified."""
    edits: EditedMistakes
    """The mistakes of earlier attempts that were removed or relabelled, and count as errors."""


def certify_and_save(
    model: EvaluatedModel,
    settings: CertificateSettings,
    attempts: AttemptLog | None,
    names: Sequence[str],
    folder: Path,
    predictions_folder: Path | None,
) -> Certification:
    """Certify `model`, and save each certificate in `folder` as `QUANTITY.json`.

    The attempt is counted in `attempts`, unless that is None. If there is a `predictions_folder`,
    it gets a predictions.csv, in which the certifying images have these `names`.
    """
    if attempts:
        certificates, edits = attempts.certify(model, settings)
    else:
        certificates, edits = certify(model, settings), NO_EDITS
    folder.mkdir(parents=True, exist_ok=True)
    for quantity, certificate in certificates.items():
        certificate.save(folder / f"{quantity}.json")

    scores = model.predictions.held_out if model.predictions else None
    if predictions_folder:
        listed = scores and edits.mark_relabelled(scores)
        decisions = reading.certified_decisions(certificates)
        write_predictions(predictions_folder, listed, names, model.classes, decisions)
    unmet = explain_refuted_balance(model, settings)
    if scores:
        unmet += reading.unmet_targets(certificates, edits.restore(scores))
    return Certification(certificates, unmet, edits)


def certify_run(
    out: StageContext,
    data: StageRecord,
    prior: StageRecord,
    recipe: Recipe,
    certificate: CertificateSettings,
    candidates: int,
    set_by_classes: list[str],
    search: StageRecord | None = None,
    holdout: StageRecord | None = None,
    validation: StageRecord | None = None,
    winner: StageRecord | None = None,
    drawn: StageRecord | None = None,
    measure: StageRecord | None = None,
    sigma: StageRecord | None = None,
) -> Assessment:
    """Certify every predictor of a run that was measured, and compute the papers' bounds.

    An encoder that lost to another in validation was not measured, and gets no certificate.
    A run that fine-tunes has `validation` and `winner` in place of `holdout`.
    """
    if search and (chosen := search.content_as(SearchRecord).winner) != out.record.parent.name:
        raise InputError(
            f"{out.record.parent.name} lost its search to {chosen}, which has the whole δ. To "
            "certify every candidate, set `search: full`."
        )
    manifest, fitted = data.content_as(Manifest), (validation or prior).content_as(Fitted)
    holdout = holdout or winner
    assert holdout
    stages: dict[Family, StageRecord | None]
    stages = {"holdout": holdout, "drawn": drawn, "certified": measure}
    records, provenance = [], {}
    for family, stage in stages.items():
        if stage:
            records.append(record := stage.content_as(MeasurementRecord))
            provenance[family] = _provenance(out, manifest, fitted, stage, record)
    first = manifest.sizes["prior"]
    certifying = slice(first, first + manifest.sizes["certificate"])
    given_splits = read_array(data.path.parent, manifest, GIVEN_SPLITS)
    checksum = holdout.weights_file  # of the classifier's scores, if the data has labels
    model = EvaluatedModel(
        context=ClaimContext(
            population=manifest.population,
            views=recipe.augment.description,
            frozen=fitted.frozen,
            finetuned="finetune" in records[0].weights,
            set_by_classes=set_by_classes,
        ),
        measurements=[one for record in records for one in record.measurements_to_certify()],
        predictions=read_scores(weights_of(holdout.path), checksum) if checksum else None,
        classes=manifest.classes,
        splits=None if given_splits is None else given_splits[certifying],
        candidates=candidates,
        provenance=provenance,
    )

    names, attempts = read_names(data.path.parent, manifest), None
    if out.options.attempt_key and (model.measurements or model.predictions):
        images = _identify_images(model, data, names, certifying)
        attempts = AttemptLog(out.study.parent, out.study, images, out.options.attempt_key)
    folder, predictions_file = out.files
    outcome = certify_and_save(
        model, certificate, attempts, names[certifying], folder, predictions_file.parent
    )

    measurements = [record.measurement for record in records if record.measurement]
    values = _estimates(measurements) | _certified_values(outcome.certificates)
    if measure and not outcome.edits:  # like the claims on a loss, these cannot count edits
        clustering = sigma.content_as(Estimates) if sigma else Estimates()
        values |= published_bounds(
            measurements[-1], clustering.quantities, clustering.class_counts, certificate.delta
        )
    return Assessment(quantities=values, unmet_targets=outcome.unmet_targets)


def _provenance(
    out: StageContext,
    manifest: Manifest,
    prior: Fitted,
    stage: StageRecord,
    record: MeasurementRecord,
) -> Record:
    """Return the provenance of the certificates that rest on one stage's measurement."""
    provenance = out.provenance.model_dump(mode="json", exclude_defaults=True)
    provenance |= {
        "code": digest(out.provenance.code),
        "run": out.record.parent.name,
        "warnings": manifest.warnings,
    }
    if prior.encoder:
        provenance["encoder"] = prior.encoder
    provenance |= {"weights": record.weights, "measurement": stage.provenance.settings}
    if record.check_values:
        provenance["check_values"] = record.check_values
    return provenance


def _identify_images(
    model: EvaluatedModel, data: StageRecord, names: list[str], certifying: slice
) -> EvaluationSet:
    """Identify each image by its pixels, by its file's content and by its name, in that order."""
    manifest, folder = data.content_as(Manifest), data.path.parent
    settings = data.provenance.settings
    # A name without its suffix survives saving the image again, even in another format.
    stems = [_FILE_SUFFIX.sub("", name) for name in names]
    keys = {
        # Data that an earlier release prepared may lack these two.
        "pixels": read_array(folder, manifest, PIXEL_DIGESTS),
        "contents": read_array(folder, manifest, DIGESTS),
        "file names": file_name_keys(stems),
        "names": digests_of(stems),
    }
    labels = read_array(folder, manifest, LABELS)
    assert labels is not None
    return identify_rows(
        model,
        dataset=settings.get("data", {}).get("name", manifest.title),
        checksums=[settings.get("source_checksum", manifest.checksum)],
        keys={kind: digests for kind, digests in keys.items() if digests is not None},
        names=names,
        labels=labels.clip(0),
        label_names=manifest.label_names,
        certifying=certifying,
        split_settings=digest(settings.get("data")),
    )


def _estimates(measurements: Sequence[Measurement]) -> dict[str, float]:
    """Return the measured values for results.csv, and the losses of the trivial map W = 0."""
    values: dict[str, float] = {}
    for measurement in measurements:
        values |= measurement.estimates()
    if measurements and (classes := len(measurements[0].class_counts)):
        values |= {"trivial.squared_loss": 1.0, "trivial.cross_entropy": math.log(classes)}
        if (loss := measurements[0].build_loss()).supje_weights:
            values["trivial.supje"] = loss.supje_constant
    return values


def _certified_values(certificates: Mapping[str, Certificate]) -> dict[str, float]:
    """Return the bounds for results.csv, and the values that only the classifier's record has."""
    values = {quantity: certificate.bound for quantity, certificate in certificates.items()}
    if top1 := certificates.get("holdout.top1_error"):
        values["outlook.top1_error"] = reading.forecast_bound(top1)
        values["empirical.holdout.top1_error"] = reading.measured_value(top1) or 0.0
        if test := reading.result_on_test_split(top1):
            values["test.holdout.top1_error"] = test.value
        if "holdout.loss" not in certificates:
            values["n"] = top1.n
    return values
