"""Read what issued certificates say, whatever their format version, for reports and deployment.

Functions that take `Certificates` expect those of one run.
"""

from collections.abc import Iterable, Iterator, Mapping

from pacssl.certificates.certificate import Certificate
from pacssl.certificates.evidence import Attempt, ClaimContext, ClassifierEvidence, Scope
from pacssl.certificates.wording import describe_refutation
from pacssl.classifier.alarms import ClaimChecks, SplitResult, monitor_bounds
from pacssl.classifier.calibration import explain_unmet_targets
from pacssl.classifier.decisions import Decisions
from pacssl.classifier.tallies import ClassError, CountedRows, Tally
from pacssl.evaluation.quantities import CLASSIFIER_QUANTITIES, quantity
from pacssl.evaluation.scores import Scores
from pacssl.utils.storage import Record

Certificates = Mapping[str, Certificate] | Iterable[Certificate]

_TOP1, _CLASSES = "holdout.top1_error", "holdout.class_error"


def by_quantity(certificates: Certificates) -> dict[str, Certificate]:
    """Return the certificates under their names, such as `holdout.top1_error`."""
    listed = certificates.values() if isinstance(certificates, Mapping) else certificates
    return {certificate.quantity: certificate for certificate in listed}


def claim_context(certificate: Certificate) -> ClaimContext:
    """Return the population, the augmentation and the kind of model that a claim is about."""
    return ClaimContext.model_validate(certificate.statistics.get("about", {}))


def classifier_evidence(certificate: Certificate) -> ClassifierEvidence:
    """Return the tallies behind a claim on a classifier. Raise ValueError for other claims."""
    evidence = certificate.evidence
    if isinstance(evidence, ClassifierEvidence):
        return evidence
    if evidence.method != "binomial":
        raise ValueError(f"{certificate.quantity} does not count a classifier's errors.")
    tally = Tally.binomial(evidence.errors, evidence.n)
    scope = {key: getattr(evidence, key) for key in Scope.model_fields}
    return ClassifierEvidence(method="top1_error", tally=tally, errors=evidence.errors, **scope)


def class_errors(certificate: Certificate) -> list[ClassError]:
    """Return each class's row of `holdout.class_error`, in the order of the classes."""
    return classifier_evidence(certificate).classes


def measured_value(certificate: Certificate) -> float | None:
    """Return the bounded quantity's value on the certificate split, if it is a single rate."""
    evidence = certificate.evidence
    if isinstance(evidence, ClassifierEvidence) or evidence.method == "binomial":
        tally = classifier_evidence(certificate).tally
        return tally.rate if tally else None
    is_rate = evidence.method in ("rate", "kl")
    return next(iter(evidence.terms.values())).estimate if is_rate else None


def forecast_bound(certificate: Certificate) -> float:
    """Forecast a classifier's bound for four times as many units, with the same error rate."""
    evidence = classifier_evidence(certificate)
    rows = evidence.tally.rows if evidence.tally else []
    larger = Tally(rows=[(*row[:3], 4 * row[3]) for row in rows])
    return larger.upper(evidence.claim_budget().delta)


def result_on_test_split(certificate: Certificate) -> SplitResult | None:
    """Return the bounded quantity's value on the test split, if it was measured there."""
    stored = certificate.statistics.get("test")
    return SplitResult.model_validate(stored) if stored else None


def split_results(statistics: Record) -> list[SplitResult]:
    """Return a claim's results on the test split and on each pooled split, from its statistics."""
    stored = [statistics.get("test"), *statistics.get("sources", [])]
    return [SplitResult.model_validate(result) for result in stored if result]


def refutations(certificates: Certificates) -> list[str]:
    """Return a message for each result that refutes a claim, beginning with the top-1 error.

    Wherever claims are shown, these come first.
    """
    ordered = sorted(by_quantity(certificates).values(), key=lambda one: one.quantity != _TOP1)
    messages = []
    for certificate in ordered:
        for result in split_results(certificate.statistics):
            if result.refutes:
                entry = quantity(certificate.quantity.partition(".")[2])
                population = claim_context(certificate).population
                messages.append(describe_refutation(entry, result, population))
    return messages


def requested_targets(certificates: Certificates) -> ClassifierEvidence | None:
    """Return evidence that states the classifier's targets. None if no classifier is certified."""
    named = by_quantity(certificates)
    certificate = named.get(_CLASSES) or named.get(_TOP1)
    return classifier_evidence(certificate) if certificate else None


def certified_decisions(certificates: Certificates) -> Decisions:
    """Return the thresholds at which the classifier must decide for its claims to hold."""
    named = by_quantity(certificates)
    if not (targets := requested_targets(named)):
        return Decisions()
    thresholds = {
        name.removeprefix("holdout."): certificate.statistics.get("threshold")
        for name, certificate in named.items()
    }
    return Decisions.for_targets(targets, thresholds)


def unmet_targets(certificates: Certificates, scores: Scores) -> list[str]:
    """Explain each target that could not be certified, given the certificate split's `scores`."""
    named = by_quantity(certificates)
    if not (targets := requested_targets(named)):
        return []
    population, delta = targets.population, targets.claim_budget().delta
    rows = CountedRows.of(scores, population.grouped)
    certified = [name.removeprefix("holdout.") for name in named]
    return explain_unmet_targets(rows, targets, certified, delta, population.noun)


def joint_confidence(certificates: Certificates) -> float:
    """Return the probability that all claims on the classifier hold at once, by a union bound."""
    named, claims = by_quantity(certificates), 1
    if _CLASSES in named and (evidence := classifier_evidence(named[_CLASSES])).claims == 1:
        claims = evidence.claim_count  # each of them has the whole δ
    return max(0.0, round(1 - claims * named[_TOP1].delta, 12))


def monitor_claims(certificates: Certificates, scores: Scores) -> ClaimChecks:
    """Check all claims on the classifier against its scores on new labelled images.

    While the claims hold, the probability that they ever raise an alarm is at most δ.
    """
    named = by_quantity(certificates)
    top1 = named[_TOP1]
    others = [named[key] for name in CLASSIFIER_QUANTITIES if (key := f"holdout.{name}") in named]
    claims = [(classifier_evidence(one), one.bound) for one in (top1, *others)]
    return monitor_bounds(claims, scores, claim_context(top1).population.grouped, top1.delta)


def describe_conditions(certificate: Certificate) -> list[str]:
    """Return sentences on a claim's labels, the images that it leaves out, and earlier attempts."""
    evidence = certificate.evidence
    sentences = evidence.population.conditions()
    if evidence.attempt:
        sentences += _describe_earlier_attempts(evidence.attempt, evidence.context.external)
    return sentences


def _describe_earlier_attempts(attempt: Attempt, from_table: bool) -> Iterator[str]:
    if attempt.number > 1:
        yield (
            f"This is attempt {attempt.number} in its output folder. The bounds are wider for it, "
            "so that those of all attempts hold together."
        )
        if from_table:
            yield "If the earlier attempts were on unrelated data, give --out a new folder."
    if attempt.edited_mistakes:
        yield (
            "Mistakes that an earlier attempt showed, and that were since removed or relabelled, "
            f"still count as errors: {attempt.edited_mistakes:,}. If you edited the data without "
            "regard to any model's output, say so with --blind-edits."
        )
        if not from_table:
            yield "Claims on a loss or on another network cannot count them, so none is made."
    elif attempt.labels_changed:
        yield (
            "Certifying labels changed or were removed since an earlier attempt. The claims hold "
            "only if that was done without regard to the classifier's predictions for those images."
        )
    if attempt.unreadable:
        yield (
            "The record of an earlier attempt is damaged or missing. The claims hold only if none "
            "of its mistakes was removed or relabelled since."
        )
