"""`certify`: issue every certificate that a model's measurements and scores support.

Each source of results, such as a study's run or a table of predictions, is first turned into an
`EvaluatedModel`. `certify` only computes: it reads and writes no files.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from pacssl.bounds.inequalities import clopper_pearson_upper
from pacssl.certificates.certificate import Certificate, issue
from pacssl.certificates.evidence import (
    Attempt,
    ClaimContext,
    ClassifierEvidence,
    Evidence,
    Scope,
    TermEvidence,
)
from pacssl.certificates.methods import compute_bound
from pacssl.certificates.reading import Certificates, by_quantity, requested_targets
from pacssl.certificates.request import CertificateSettings
from pacssl.classifier.alarms import (
    compare_error_with_bound,
    compare_sources_with_bound,
    compare_with_bound,
    rows_by_source,
)
from pacssl.classifier.calibration import Calibration
from pacssl.classifier.decisions import TARGET_KEYS, Targets
from pacssl.classifier.tallies import NO_EDITS, CountedRows, EditedMistakes
from pacssl.evaluation.moments import Measurement
from pacssl.evaluation.quantities import Family, Quantity, curve_labels
from pacssl.evaluation.scores import Predictions
from pacssl.utils.storage import Record


@dataclass(frozen=True, kw_only=True)
class EvaluatedModel:
    """A model's results on the certificate split: measurements, a classifier's scores, or both."""

    context: ClaimContext = field(default_factory=ClaimContext)
    measurements: Sequence[Measurement] = ()
    """Of the model's predictors. Within a family, no two may hold the same term."""
    predictions: Predictions | None = None
    """Of the fixed classifier that never saw the certificate split, if there is one."""
    classes: Sequence[str] = ()
    """The names of that classifier's classes."""
    splits: np.ndarray | None = None
    """For each certifying row, the split that it had in the data: 0, 1, 2 for train, val, test."""
    candidates: int = 1
    """The number of runs of its study among which the model may be chosen."""
    provenance: Mapping[Family, Record] = field(default_factory=dict)
    """By family, where the results came from. It is copied into the certificates."""
    exported_from: Mapping[str, Certificate] = field(default_factory=dict)
    """For an export, the certificates of the run that it was made from, by quantity."""


def certify(
    model: EvaluatedModel,
    settings: CertificateSettings,
    attempt: Attempt | None = None,
    edits: EditedMistakes = NO_EDITS,
) -> dict[str, Certificate]:
    """Return all certificates that the model's results support, by quantity.

    `attempt` says how often the certifying units have been used, if that is counted. `edits` are
    the mistakes of earlier attempts that were since removed or relabelled. If there are any, only
    the classifier is certified, since a measurement's means cannot count them.
    """
    targets = _read_targets(settings, model.classes) if model.predictions else None
    scope: Record = {
        "context": model.context,
        "delta": settings.delta,
        "attempt": attempt,
        "candidates": model.candidates * settings.candidates,
    }
    if settings.joint:
        scope["claims"] = _count_term_claims(model) + (targets.claim_count if targets else 0)
        # The run's claims have spent their δ, so an export's claims share a δ of their own.
        scope["shared_over"] = "export" if model.exported_from else "run"

    claims: Iterable[Evidence] = () if edits else _term_evidence(model, settings, scope)
    if model.predictions and targets:
        on_classifier = _classifier_evidence(model, model.predictions, targets, edits, scope)
        claims = chain(claims, on_classifier)
    certificates = {}
    for evidence in claims:
        provenance = model.provenance.get(evidence.family, {})
        if edits:  # so that an export can count them too
            provenance = provenance | {"edited_mistakes": edits.model_dump()}
        certificates[evidence.full_name] = issue(evidence, provenance)
    return certificates


def certify_export(
    certificates: Certificates,
    predictions: Predictions,
    classes: Sequence[str],
    predictor: str,
    provenance: Record,
) -> dict[str, Certificate]:
    """Certify the export of a run that has these `certificates`, and return its own by quantity.

    `predictions` are the export's, on the images that certified the run, and `predictor` is a
    sentence that describes it. The targets, δ, candidates and attempt are those of the run.
    """
    of_run = by_quantity(certificates)
    if not (run := requested_targets(of_run)):
        raise ValueError("The run has no certified classifier.")
    model = EvaluatedModel(
        context=run.context.model_copy(update={"frozen": predictor}),
        predictions=predictions,
        classes=classes,
        candidates=run.candidates,
        provenance={"holdout": provenance},
        exported_from=of_run,
    )
    targets = {key: getattr(run, key) for key in TARGET_KEYS}
    settings = CertificateSettings(delta=run.delta, joint=run.claims > 1, **targets)
    edits = of_run["holdout.top1_error"].provenance.get("edited_mistakes", {})
    return certify(model, settings, run.attempt, EditedMistakes.model_validate(edits))


def _read_targets(settings: CertificateSettings, classes: Sequence[str]) -> Targets:
    settings.check_classes(classes)
    column = None if settings.negative is None else classes.index(settings.negative)
    return Targets(negative_column=column, **{key: getattr(settings, key) for key in TARGET_KEYS})


def _term_claims(model: EvaluatedModel) -> list[tuple[Measurement, Quantity]]:
    """List the quantities to bound from each measurement."""
    # Given the classifier's scores, its top-1 error is certified from those.
    from_scores = ("holdout", "top1_error") if model.predictions else None
    return [
        (measurement, entry)
        for measurement in model.measurements
        for entry in measurement.quantities()
        if (measurement.family, entry.name) != from_scores
    ]


def _count_term_claims(model: EvaluatedModel) -> int:
    """Count the claims on measurements that share δ, including those that the data rule out.

    A claim's share must not pass to the others, or the data would choose how δ is divided.
    """
    # A label outside the classes rules out the two transfer bounds.
    without_transfer = sum(
        bool(measurement.class_counts) and "centre_distance" not in measurement.terms
        for measurement in model.measurements
    )
    return len(_term_claims(model)) + 2 * without_transfer


def _term_evidence(
    model: EvaluatedModel, settings: CertificateSettings, scope: Record
) -> Iterator[TermEvidence]:
    """Yield the evidence for each claim on the measurements."""
    claims = _term_claims(model)
    curve_points = Counter(
        measured.family for measured, entry in claims if curve_labels(entry.name)
    )
    imbalanced = bool(explain_refuted_balance(model, settings))
    for measurement, entry in claims:
        is_transfer_bound = "centre_distance" in entry.terms
        if is_transfer_bound and imbalanced:
            continue
        if entry.method == "mcdiarmid" and model.context.population.leaked_images:
            continue  # a whole batch's loss has no worst value to give one leaked image
        fields = dict(scope)
        fields["uniform_classes"] = is_transfer_bound and settings.class_balance == "uniform"
        if curve_labels(entry.name) and not settings.joint:
            fields |= {"claims": curve_points[measurement.family], "shared_over": "curve"}
        evidence = TermEvidence.of(measurement, entry, **fields)
        if entry.error and (term := measurement.test_terms.get(entry.name)):
            result = compare_error_with_bound(term.mean, term.size, compute_bound(evidence)[0])
            evidence = evidence.model_copy(update={"test": result})
        yield evidence


def explain_refuted_balance(model: EvaluatedModel, settings: CertificateSettings) -> list[str]:
    """Return a message if the class counts refute `class_balance: uniform`, and else none.

    They do if equally likely classes would leave a class so rare with a probability below δ/10.
    """
    counts = model.measurements[0].class_counts if model.measurements else []
    if not counts or settings.class_balance != "uniform":
        return []
    rarest = clopper_pearson_upper(min(counts), sum(counts), settings.delta / 10 / len(counts))
    if rarest >= 1 / len(counts):
        return []
    return [
        f"`class_balance: uniform` is refuted: a class has only {min(counts):,} of the "
        f"{sum(counts):,} certifying units. So there are no transfer bounds. Use `measured`."
    ]


def _classifier_evidence(
    model: EvaluatedModel,
    predictions: Predictions,
    targets: Targets,
    edits: EditedMistakes,
    scope: Record,
) -> Iterator[ClassifierEvidence]:
    """Yield the evidence for each claim on the classifier, with its results on other splits."""
    grouped, scores = model.context.population.grouped, predictions.held_out
    held_out = CountedRows.of(edits.restore(scores), grouped)
    validation = CountedRows.of(predictions.validation, grouped)
    if scores.logits.shape[1] not in (0, len(model.classes)):  # `TopScores` have no logits
        raise ValueError(f"The classifier's scores are not those of {len(model.classes)} classes.")
    test = predictions.test and CountedRows.of(predictions.test.without_forced_errors, grouped)
    sources = rows_by_source(scores, model.splits, edits, grouped)

    common = Scope(family="holdout", name="top1_error", n=held_out.errors().units, **scope)
    calibration = Calibration(held_out, validation, targets, common.claim_budget().delta)
    fields = dict(common) | {"scores": scores.digest}
    for claim in calibration.claims(model.classes):
        evidence = ClassifierEvidence.model_validate(fields | dict(claim) | {"name": claim.method})
        bound, _ = compute_bound(evidence)
        results: Record = {"sources": compare_sources_with_bound(claim, bound, sources)}
        if test:
            results["test"] = compare_with_bound(claim, bound, test)
        elif claim.method == "top1_error" and (known := _known_test_error(model)):
            results["test"] = compare_error_with_bound(*known, bound)
        # Evidence against a run's claim is evidence against the same claim about its export.
        if original := model.exported_from.get(evidence.full_name):
            results["sources"] = original.evidence.sources
        yield evidence.model_copy(update=results)


def _known_test_error(model: EvaluatedModel) -> tuple[float, int] | None:
    """Return the classifier's test error and its number of units, if only these were stored."""
    if original := model.exported_from.get("holdout.top1_error"):
        result = original.evidence.test
        return (result.value, result.units) if result else None
    for measurement in model.measurements:
        if measurement.family == "holdout" and (term := measurement.test_terms.get("top1_error")):
            return term.mean, term.size
    return None
