"""Turn a run's statistics into certificates and published bounds. This is arithmetic alone."""

import math

from pacssl.bounds.claims import certify, outlook, unbalanced
from pacssl.bounds.classifier import Decisions
from pacssl.bounds.evidence import Circumstances
from pacssl.bounds.scores import Predictions
from pacssl.bounds.shortfalls import shortfalls
from pacssl.data.store import Manifest, read_names
from pacssl.papers.assessment import published_bounds
from pacssl.report.predictions_file import write_predictions
from pacssl.settings.evaluation import CertificateSettings
from pacssl.settings.recipe import Recipe
from pacssl.stages.running import Output
from pacssl.storage import digest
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
    records = [
        (stored, stored.typed(Measurement)) for stored in (holdout, drawn, measure) if stored
    ]
    predictors = [record.measured for _, record in records]
    observed = predictors[0].observed
    counts, loss = observed.class_counts, observed.build_loss()
    shared = out.provenance.model_dump(mode="json", exclude_defaults=True) | {
        "code": digest(out.provenance.code),
        "run": folder.name,
        "warnings": manifest.warnings,
    }
    provenance = {
        record.measured.family: shared
        | {"weights": record.weights, "measurement": stored.provenance.settings}
        for stored, record in records
    }
    about = Circumstances(
        population=manifest.population,
        views=recipe.augment.description,
        frozen=prior.typed(Fitted).frozen,
        set_by_classes=set_by_classes,
    )
    quantities = {k: value for measured in predictors for k, value in measured.estimates().items()}
    checksum, classes = holdout.weights_file, manifest.classes
    predictions = Predictions.read(weights_of(holdout.path), checksum) if checksum else None
    issued = certify(predictors, about, asked, candidates, provenance, predictions, classes)
    for record in issued:
        record.save(folder / "certificates" / f"{record.quantity}.json")
        quantities[record.quantity] = record.bound
        if record.quantity == "holdout.top1_error":
            quantities["outlook.top1_error"] = outlook(record)
    if counts:  # what the map W = 0 scores
        quantities |= {"trivial.squared_loss": 1.0, "trivial.cross_entropy": math.log(len(counts))}
        quantities |= {"trivial.supje": loss.constant()} if loss.supje_weights else {}
    if measure:
        spread = sigma.typed(Estimates) if sigma else Estimates()
        quantities |= published_bounds(
            predictors[-1], spread.quantities, spread.class_counts, asked.delta
        )
    names = read_names(data.path.parent, manifest)
    files = names[manifest.sizes["prior"] :][: manifest.sizes["certificate"]]
    scores = predictions.held_out if predictions else None
    write_predictions(folder, scores, files, classes, Decisions.of(issued))
    return Assessment(
        quantities=quantities,
        shortfalls=unbalanced(predictors, asked)
        + (shortfalls(issued, predictions) if predictions else []),
        mistaken_files=[files[row] for row in predictions.mistakes] if predictions else [],
    )
