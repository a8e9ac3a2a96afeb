"""What records say to a reader, whatever their format version."""

from collections.abc import Iterable, Iterator, Mapping

from pacssl.certificates.certificate import Certificate
from pacssl.certificates.evidence import (
    Attempt,
    ClaimContext,
    ClassError,
    Counts,
    Scope,
    SplitResult,
)
from pacssl.certificates.request import CertificateSettings
from pacssl.certificates.wording import refutation
from pacssl.classifier.tallies import Tally
from pacssl.evaluation.quantities import quantity
from pacssl.utils.storage import Record

Issued = Mapping[str, Certificate] | Iterable[Certificate]


def by_quantity(certificates: Issued) -> dict[str, Certificate]:
    listed = certificates.values() if isinstance(certificates, Mapping) else certificates
    return {certificate.quantity: certificate for certificate in listed}


def counts(record: Certificate) -> Counts:
    """Of a claim on the fixed classifier."""
    if isinstance(found := record.evidence.statistics, Counts):
        return found
    if found.method != "binomial":
        raise ValueError(f"{record.quantity} counts no faults.")
    tally = Tally.of_coins(found.errors, record.n)
    scope = {key: getattr(found, key) for key in Scope.model_fields}
    return Counts(method="top1_error", tally=tally, errors=found.errors, **scope)


def request(certificates: Issued) -> Counts | None:
    """A record that says what was asked of the classifier, if there is one."""
    given = by_quantity(certificates)
    record = given.get("holdout.class_error") or given.get("holdout.top1_error")
    return counts(record) if record else None


def circumstances(record: Certificate) -> ClaimContext:
    return ClaimContext.model_validate(record.statistics.get("about", {}))


def class_errors(record: Certificate) -> list[ClassError]:
    """The rows of `holdout.class_error`, in the order of the classes."""
    return counts(record).classes


def measured(record: Certificate) -> float | None:
    """A rate on the certificate split. Each unit counts once."""
    found = record.evidence.statistics
    if isinstance(found, Counts) or found.method == "binomial":
        tally = counts(record).tally
        return tally.rate if tally else None
    return next(iter(found.terms.values())).estimate if found.method == "rate" else None


def tested(record: Certificate) -> SplitResult | None:
    stored = record.statistics.get("test")
    return SplitResult.model_validate(stored) if stored else None


def tests(statistics: Record) -> list[SplitResult]:
    """Of a record's claim: on the test split, and on each of the splits that were pooled."""
    stored = [statistics.get("test"), *statistics.get("sources", [])]
    return [SplitResult.model_validate(test) for test in stored if test]


def refutations(certificates: Issued) -> list[str]:
    """Evidence against the claims, which comes first wherever they are shown."""
    given = by_quantity(certificates)
    return [
        refutation(quantity(name.partition(".")[2]), test, circumstances(given[name]))
        for name in sorted(given, key=lambda name: name != "holdout.top1_error")
        for test in tests(given[name].statistics)
        if test.refutes
    ]


def claims_asked(asked: CertificateSettings | Counts) -> int:
    """Of the classifier. A claim whose test fails has spent its δ too."""
    further = [(asked.max_error, 2), (asked.coverage, 1), (asked.sensitivity, 2)]
    return 2 + sum(claims for limit, claims in further if limit)


def together(certificates: Issued) -> float:
    """The probability that all claims on the classifier hold at once, by a union bound."""
    given = by_quantity(certificates)
    claims = 1
    if (record := given.get("holdout.class_error")) and (asked := counts(record)).claims == 1:
        claims = claims_asked(asked)
    return max(0.0, round(1 - claims * given["holdout.top1_error"].delta, 12))


def conditions(record: Certificate) -> list[str]:
    """In plain sentences: the claim's labels, what it leaves out, and what it has paid for."""
    found: Scope = record.evidence.statistics
    tries = _about_tries(found.attempt, found.about.external) if found.attempt else ()
    return [*found.about.population.conditions(), *tries]


def _about_tries(attempt: Attempt, of_a_table: bool) -> Iterator[str]:
    if attempt.number > 1:
        yield (
            f"This is try {attempt.number} in its output folder. The bounds are wider for it, so "
            "that all tries hold together."
        )
        if of_a_table:
            yield "If the earlier tries were on unrelated data, give --out a new folder."
    if attempt.edited_mistakes:
        yield (
            "Mistakes that an earlier try showed, and that were since removed or relabelled, still "
            f"count as errors: {attempt.edited_mistakes:,}. If you edited the data without regard "
            "to any model's output, say so with --blind-edits."
        )
        if not of_a_table:
            yield "Claims on a loss or on another network cannot count them, so none is made."
    elif attempt.labels_changed:
        yield (
            "Certifying labels changed or were removed since an earlier try. The claims hold only "
            "if that was done without regard to what the classifier said of those images."
        )
    if attempt.unreadable:
        yield (
            "The record of an earlier try is damaged or missing. The claims hold only if none of "
            "its mistakes was removed or relabelled since."
        )
