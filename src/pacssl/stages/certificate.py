"""Turn a run's statistics into certificates and published bounds. This is arithmetic alone."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pacssl import tries
from pacssl.bounds.certificate import Certificate
from pacssl.bounds.claims import Measured, certify, outlook, unbalanced
from pacssl.bounds.classifier import Decisions
from pacssl.bounds.evidence import Circumstances
from pacssl.bounds.reading import measured, tested
from pacssl.bounds.scores import Predictions
from pacssl.bounds.shortfalls import shortfalls
from pacssl.data.store import DIGESTS, LABELS, Manifest, read_names
from pacssl.papers.assessment import published_bounds
from pacssl.quantities import Family
from pacssl.report.predictions_file import write_predictions
from pacssl.settings.evaluation import CertificateSettings
from pacssl.settings.recipe import Recipe
from pacssl.stages.running import Output
from pacssl.storage import Record, digest
from pacssl.store.contents import Assessment, Estimates, Fitted, Measurement
from pacssl.store.layout import weights_of
from pacssl.store.records import Stored


def run(
    out: Output,
    data: Stored,
    prior: Stored,
    holdout: Stored,
    recipe: Recipe,
    certificate: CertificateSettings,
    candidates: int,
    set_by_classes: list[str],
    drawn: Stored | None = None,
    measure: Stored | None = None,
    sigma: Stored | None = None,
) -> Assessment:
    manifest, asked, folder = data.typed(Manifest), certificate, out.record.parent
    records: dict[Family, Stored | None] = {
        "holdout": holdout,
        "drawn": drawn,
        "certified": measure,
    }
    found = {family: stored.typed(Measurement) for family, stored in records.items() if stored}
    predictors = [record.measured for record in found.values() if record.measured]
    certifying = [part for record in found.values() for part in record.certifying]
    checksum, classes, fitted = holdout.weights_file, manifest.classes, prior.typed(Fitted)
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
    about = Circumstances(
        population=manifest.population,
        views=recipe.augment.description,
        frozen=fitted.frozen,
        set_by_classes=set_by_classes,
    )
    attempt = None
    if out.options.plan and (predictors or predictions):
        judged, results = _judged(data.path.parent, manifest), out.study.parent
        attempt = tries.register(
            results, judged, certifying, predictions, asked, out.options.plan, candidates
        )
    issued = certify(
        certifying, about, asked, candidates, provenance, predictions, classes, attempt
    )
    certificates, predictions_file = out.files
    certificates.mkdir(parents=True, exist_ok=True)  # empty if it lost the trial
    for record in issued:
        record.save(certificates / f"{record.quantity}.json")

    quantities = _estimates(predictors) | _bounds(issued)
    if measure:
        spread = sigma.typed(Estimates) if sigma else Estimates()
        quantities |= published_bounds(
            predictors[-1], spread.quantities, spread.class_counts, asked.delta
        )
    names = read_names(data.path.parent, manifest)
    files = names[manifest.sizes["prior"] :][: manifest.sizes["certificate"]]
    scores = predictions.held_out if predictions else None
    write_predictions(predictions_file.parent, scores, files, classes, Decisions.of(issued))
    unmet = shortfalls(issued, predictions) if predictions else []
    return Assessment(quantities=quantities, shortfalls=unbalanced(predictors, asked) + unmet)


def _judged(folder: Path, manifest: Manifest) -> tries.Judged:
    labels, names = np.load(folder / LABELS), manifest.label_names or [""]
    # Data that versions 1 and 2 prepared knows its images by their rows alone.
    digests = np.load(folder / DIGESTS) if (folder / DIGESTS).exists() else range(len(labels))
    images, first = [str(image) for image in digests], manifest.sizes["prior"]
    rows = range(first, first + manifest.sizes["certificate"])
    return tries.Judged(images, [(images[row], names[labels[row]]) for row in rows])


def _estimates(predictors: Sequence[Measured]) -> dict[str, float]:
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
