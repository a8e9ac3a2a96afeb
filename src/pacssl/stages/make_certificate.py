"""Turn a run's statistics into certificates and published bounds. This is arithmetic alone."""

import math

from pacssl.bounds.claims import certify, outlook, refuted_balance
from pacssl.bounds.classifier import Decisions, shortfalls
from pacssl.bounds.evidence import Circumstances
from pacssl.bounds.scores import Predictions
from pacssl.data.store import Manifest, read_names
from pacssl.papers.assessment import published_bounds
from pacssl.report.predictions_file import write_predictions
from pacssl.storage import digest
from pacssl.study.archive import weights_of
from pacssl.study.job import Job
from pacssl.study.records import Assessment, Estimates, Fitted, Measurement


def run(job: Job) -> Assessment:
    settings, manifest = job.settings, job.read("data", Manifest)
    stages = [stage for stage in ("holdout", "drawn", "measure") if stage in job.inputs]
    records = {stage: job.read(stage, Measurement) for stage in stages}
    observed, asked = records["holdout"].measured.observed, settings.certificate
    counts, loss, warnings = observed.class_counts, observed.build_loss(), []
    if counts and asked.class_balance == "uniform" and refuted_balance(counts, asked.delta):
        warnings.append(
            f"certificate.class_balance is uniform, but a class has only {min(counts):,} of the "
            f"{sum(counts):,} certifying images of {manifest.title}. The transfer bounds assume "
            "equally likely classes, and are void. Use `measured`."
        )
    shared = job.provenance.model_dump(mode="json", exclude_defaults=True) | {
        "code": digest(job.provenance.code),
        "run": job.output.parent.name,
        "warnings": manifest.warnings + warnings,
    }
    provenance = {
        record.measured.family: shared
        | {"weights": record.weights, "measurement": job.inputs[stage].provenance.settings}
        for stage, record in records.items()
    }
    about = Circumstances(
        population=manifest.population,
        views=settings.recipe.augment.description,
        frozen=job.read("prior", Fitted).frozen,
        set_by_classes=settings.set_by_classes,
    )
    predictors = [record.measured for record in records.values()]
    quantities = {k: value for measured in predictors for k, value in measured.estimates().items()}
    checksum, classes = job.inputs["holdout"].weights_file, manifest.classes
    predictions = Predictions.read(weights_of(job.paths["holdout"]), checksum) if checksum else None
    issued = certify(
        predictors, about, asked, settings.candidates, provenance, predictions, classes
    )
    for certificate in issued:
        certificate.save(job.output.parent / "certificates" / f"{certificate.quantity}.json")
        quantities[certificate.quantity] = certificate.bound
        if certificate.quantity == "holdout.top1_error":
            quantities["outlook.top1_error"] = outlook(certificate)
    if counts:  # what the map W = 0 scores
        quantities |= {"trivial.squared_loss": 1.0, "trivial.cross_entropy": math.log(len(counts))}
        quantities |= {"trivial.supje": loss.constant()} if loss.supje_weights else {}
    if "measure" in records:
        sigma = job.read("sigma", Estimates) if "sigma" in job.inputs else Estimates()
        posterior = records["measure"].measured
        quantities |= published_bounds(posterior, sigma.quantities, sigma.class_counts, asked.delta)
    files, scores = _certifying_files(job, manifest), predictions.held_out if predictions else None
    write_predictions(job.output.parent, scores, files, classes, Decisions.of(issued))
    return Assessment(
        quantities=quantities,
        warnings=warnings,
        shortfalls=shortfalls(issued, predictions, about, asked) if predictions else [],
        mistaken_files=[files[row] for row in predictions.mistakes] if predictions else [],
    )


def _certifying_files(job: Job, manifest: Manifest) -> list[str]:
    names = read_names(job.paths["data"].parent, manifest)
    return names[manifest.sizes["prior"] :][: manifest.sizes["certificate"]]
