"""Turn a run's statistics into certificates and published bounds. This is arithmetic alone."""

import math
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from pacssl.certificates.assessment import published_bounds
from pacssl.certificates.certificate import Certificate
from pacssl.certificates.claims import certify, outlook, unbalanced
from pacssl.certificates.evidence import ClaimContext
from pacssl.certificates.matching import EvaluationSet, file_digests, pictured_mistakes
from pacssl.certificates.reading import measured, tested
from pacssl.certificates.request import CertificateSettings
from pacssl.classifier.decisions import Decisions
from pacssl.classifier.edits import EDITED
from pacssl.classifier.shortfalls import shortfalls
from pacssl.config.recipe import Recipe
from pacssl.data.store import (
    ARRAYS,
    DIGESTS,
    GIVEN_SPLITS,
    GROUPS,
    LABELS,
    PIXEL_DIGESTS,
    Manifest,
    read_array,
    read_names,
)
from pacssl.evaluation.measurement import Measurement
from pacssl.evaluation.quantities import Family
from pacssl.evaluation.scores import Predictions
from pacssl.report.predictions_file import write_predictions
from pacssl.stages.running import StageContext
from pacssl.store import attempts as tries
from pacssl.store.contents import Assessment, Estimates, Fitted, MeasurementRecord
from pacssl.store.layout import weights_of
from pacssl.store.records import StageRecord
from pacssl.utils.digests import digests_of
from pacssl.utils.storage import Record, digest

_SUFFIX = re.compile(r"\.[A-Za-z]\w{1,4}$")


def certify_run(
    out: StageContext,
    data: StageRecord,
    prior: StageRecord,
    holdout: StageRecord,
    recipe: Recipe,
    certificate: CertificateSettings,
    candidates: int,
    set_by_classes: list[str],
    drawn: StageRecord | None = None,
    measure: StageRecord | None = None,
    sigma: StageRecord | None = None,
) -> Assessment:
    manifest, asked, folder = data.content_as(Manifest), certificate, out.record.parent
    records: dict[Family, StageRecord | None] = {
        "holdout": holdout,
        "drawn": drawn,
        "certified": measure,
    }
    found = {
        family: stored.content_as(MeasurementRecord) for family, stored in records.items() if stored
    }
    predictors = [record.measured for record in found.values() if record.measured]
    certifying = [part for record in found.values() for part in record.measurements_to_certify()]
    checksum, classes, fitted = holdout.weights_file, manifest.classes, prior.content_as(Fitted)
    predictions = Predictions.read(weights_of(holdout.path), checksum) if checksum else None

    shared = out.provenance.model_dump(mode="json", exclude_defaults=True)
    shared |= {"code": digest(out.provenance.code), "run": folder.name}
    shared |= {"warnings": manifest.warnings} | (
        {"encoder": fitted.encoder} if fitted.encoder else {}
    )
    provenance: dict[Family, Record] = {
        family: shared | {"weights": found[family].weights, "measurement": s.provenance.settings}
        for family, s in records.items()
        if s
    }
    for family, measurement in found.items():
        if measurement.check_values:
            provenance[family]["check_values"] = measurement.check_values
    about = ClaimContext(
        population=manifest.population,
        views=recipe.augment.description,
        frozen=fitted.frozen,
        set_by_classes=set_by_classes,
    )
    stored, names = data.path.parent, read_names(data.path.parent, manifest)
    rows = slice(first := manifest.sizes["prior"], first + manifest.sizes["certificate"])
    given = read_array(stored, manifest, GIVEN_SPLITS)
    splits = None if given is None else given[rows]
    counting: AbstractContextManager[tries.OpenAttempt] = nullcontext(tries.OpenAttempt())
    if (plan := out.options.attempt_key) and (predictors or predictions):
        images = _evaluation_set(data, names, rows, splits, predictions)
        counting = tries.attempt_of(
            out.study.parent, out.study, images, certifying, predictions, asked, plan, candidates
        )
    with counting as attempt:
        if edits := attempt.edits:
            provenance["holdout"][EDITED] = edits.model_dump()
        issued = attempt.issued = certify(
            certifying,
            about,
            asked,
            candidates,
            provenance,
            predictions,
            classes,
            attempt.scope,
            edits,
            splits,
        )
    certificates, predictions_file = out.files
    certificates.mkdir(parents=True, exist_ok=True)  # empty if it lost the trial
    for record in issued:
        record.save(certificates / f"{record.quantity}.json")

    quantities = _estimates(predictors) | _bounds(issued)
    if measure and not edits:  # like the claims on a loss, these cannot count edited mistakes
        spread = sigma.content_as(Estimates) if sigma else Estimates()
        quantities |= published_bounds(
            predictors[-1], spread.quantities, spread.class_counts, asked.delta
        )
    scores = edits.marked_in(predictions.held_out) if predictions else None
    write_predictions(predictions_file.parent, scores, names[rows], classes, Decisions.of(issued))
    unmet = shortfalls(issued, edits.applied_to(predictions)) if predictions else []
    return Assessment(quantities=quantities, shortfalls=unbalanced(predictors, asked) + unmet)


def _evaluation_set(
    data: StageRecord,
    names: list[str],
    certifying: slice,
    splits: np.ndarray | None,
    predictions: Predictions | None,
) -> EvaluationSet:
    manifest, folder, made = data.content_as(Manifest), data.path.parent, data.provenance.settings
    # Data that earlier versions prepared lacks some of these arrays.
    read = {name: read_array(folder, manifest, name) for name in ARRAYS}
    arrays = {GROUPS: np.arange(len(names))} | {k: v for k, v in read.items() if v is not None}
    kinds = {"pixels": PIXEL_DIGESTS, "contents": DIGESTS}
    keys = {kind: arrays[file] for kind, file in kinds.items() if file in arrays}
    # A name outlasts saving its image again, also in another format.
    stems = [_SUFFIX.sub("", name) for name in names]
    keys |= {} if (files := file_digests(stems)) is None else {"file names": files}
    keys["names"] = digests_of(stems)
    return EvaluationSet(
        name=made.get("data", {}).get("name", manifest.title),
        checksums=[made.get("source_checksum", manifest.checksum)],
        keys=keys,
        labels=arrays[LABELS].clip(0),
        label_names=manifest.label_names or [""],
        first_certifying=certifying.start,
        units=arrays[GROUPS][certifying],
        grouped=manifest.population.unit == "group",
        splits=splits,
        validation_mistakes=pictured_mistakes(predictions, names),
    )


def _estimates(predictors: Sequence[Measurement]) -> dict[str, float]:
    values = {k: value for predictor in predictors for k, value in predictor.estimates().items()}
    if predictors and (counts := predictors[0].observed.class_counts):  # what the map W = 0 scores
        values |= {"trivial.squared_loss": 1.0, "trivial.cross_entropy": math.log(len(counts))}
        if (loss := predictors[0].observed.build_loss()).supje_weights:
            values["trivial.supje"] = loss.constant()
    return values


def _bounds(issued: Sequence[Certificate]) -> dict[str, float]:
    values = {record.quantity: record.bound for record in issued}
    for top1 in (record for record in issued if record.quantity == "holdout.top1_error"):
        values["outlook.top1_error"] = outlook(top1)
        values["empirical.holdout.top1_error"] = measured(top1) or 0.0
        if test := tested(top1):
            values["test.holdout.top1_error"] = test.value
        if not any(record.quantity == "holdout.loss" for record in issued):
            values["n"] = top1.n
    return values
