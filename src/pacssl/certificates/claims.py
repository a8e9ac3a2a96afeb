"""From the measurements of a run's predictors to the certificates that they support."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pacssl.bounds.inequalities import clopper_pearson_upper
from pacssl.certificates.certificate import Certificate, issue
from pacssl.certificates.certified import certified_bound
from pacssl.certificates.evidence import (
    Attempt,
    ClaimContext,
    Counts,
    Evidence,
    Found,
    Observed,
    SplitResult,
    Statistics,
)
from pacssl.certificates.premises import method_for, needed_terms
from pacssl.certificates.reading import Issued, by_quantity, claims_asked, counts, request, tested
from pacssl.certificates.request import CertificateSettings
from pacssl.classifier.calibration import Calibration
from pacssl.classifier.decisions import Sample
from pacssl.classifier.edits import EDITED, EditedMistakes
from pacssl.classifier.refuting import by_source, on_error, on_scores, on_sources
from pacssl.classifier.tallies import Tally
from pacssl.evaluation.measurement import Measurement
from pacssl.evaluation.quantities import Family, Quantity, curve_labels, quantity
from pacssl.evaluation.scores import Predictions
from pacssl.utils.storage import Record

_LIMITS = ("max_error", "coverage", "negative", "sensitivity")
_UNEDITED = EditedMistakes()


def _evidence(
    self, entry: Quantity, about: ClaimContext, delta: float, **share: object
) -> Evidence[Statistics]:
    observed, method = self.observed, method_for(self.family, entry, about.population)
    terms = {name: observed.terms[name] for name in needed_terms(entry, observed)}
    own: Record = {
        "terms": terms,
        "norms": {name: norm for name, norm in observed.norms.items() if name in terms},
        "class_counts": observed.class_counts if entry.trivial else [],
    }
    if method == "binomial":
        errors = terms[entry.name].mean * self.n
        if terms[entry.name].size != self.n or abs(errors - round(errors)) > 1e-3:
            raise ValueError(f"{entry.name} is no count of errors among {self.n} images.")
        own |= {"terms": {}, "errors": round(errors)}
    statistics = Statistics.model_validate(
        {k: getattr(observed, k) for k in Observed.model_fields}
        | own
        | share
        | {"method": method, "about": about}
    )
    return Evidence(n=self.n, kl=self.kl, delta=delta, statistics=statistics)


def certify(
    predictors: Sequence[Measurement],
    about: ClaimContext,
    settings: CertificateSettings,
    candidates: int,
    provenance: Mapping[Family, Record],
    predictions: Predictions | None = None,
    classes: Sequence[str] = (),
    attempt: Attempt | None = None,
    edits: EditedMistakes = _UNEDITED,
    splits: np.ndarray | None = None,
) -> list[Certificate]:
    """Every claim about one run. `provenance` is by family, and `predictions` are `holdout`'s.

    `splits` has the data's own split of each certifying row. With `edits`, only the claims on the
    `predictions` are made, since the means of other measurements cannot count them.
    """
    claims = [
        (predictor, entry)
        for predictor in predictors
        for entry in predictor.quantities()
        if not (predictions and (predictor.family, entry.name) == ("holdout", "top1_error"))
    ]
    points = Counter(p.family for p, entry in claims if curve_labels(entry.name))
    shared: Record = {"candidates": candidates * settings.candidates, "attempt": attempt}
    if settings.joint:
        # The data may rule a claim out, but never hands its share of δ to the others.
        observed = [predictor.observed for predictor in predictors]
        transfers = sum(2 for o in observed if o.class_counts and "centre_distance" not in o.terms)
        shared["claims"] = len(claims) + transfers + (claims_asked(settings) if predictions else 0)
    certificates, void = [], unbalanced(predictors, settings)
    for predictor, entry in claims:
        if edits or (entry.method == "mcdiarmid" and about.population.faults):
            continue
        share = dict(shared)
        if curve_labels(entry.name) and not settings.joint:
            share |= {"claims": points[predictor.family], "shared_over": "curve"}
        if "centre_distance" in entry.terms:
            if void:
                continue
            share["uniform_classes"] = settings.class_balance == "uniform"
        evidence = _evidence(predictor, entry, about, settings.delta, **share)
        if entry.error and (error := _test_error(predictor, entry.name)):
            evidence = _with(evidence, test=on_error(*error, certified_bound(evidence)[0]))
        certificates.append(issue(predictor.family, entry, evidence, provenance[predictor.family]))
    if predictions:
        asked = _asked(settings, classes, about=about, **shared)
        error = next(
            (_test_error(p, "top1_error") for p in predictors if p.family == "holdout"), None
        )
        sources = by_source(predictions, splits, edits, about)
        for found in _decided(predictions, classes, asked, settings.delta, error, edits):
            pooled = on_sources(found.statistics, certified_bound(found)[0], sources)
            certificates.append(_issued(_with(found, sources=pooled), provenance["holdout"]))
    return certificates


def certify_classifier(
    predictions: Predictions,
    classes: Sequence[str],
    about: ClaimContext,
    settings: CertificateSettings,
    provenance: Record,
    candidates: int = 1,
    attempt: Attempt | None = None,
) -> list[Certificate]:
    """All claims on a fixed classifier, from its scores alone."""
    origins: dict[Family, Record] = {"holdout": provenance}
    return certify([], about, settings, candidates, origins, predictions, classes, attempt)


def recertify(
    certificates: Issued,
    predictions: Predictions,
    classes: Sequence[str],
    predictor: str,
    provenance: Record,
) -> list[Certificate]:
    """The classifier's claims afresh, for a `predictor` with other logits on the same rows."""
    top1 = (given := by_quantity(certificates))["holdout.top1_error"]
    old = request(given) or counts(top1)
    limits = {key: getattr(old, key) for key in _LIMITS}
    about = old.about.model_copy(update={"frozen": predictor})
    shared: Record = {"about": about, "candidates": old.candidates, "attempt": old.attempt}
    if old.claims > 1:  # the run's claims have spent their δ, so these share one of their own
        shared |= {"claims": claims_asked(old), "shared_over": "export"}
    asked = _asked(CertificateSettings(**limits), classes, **shared)
    # Evidence against the run's error is evidence against this one's.
    error = (test.value, test.units) if (test := tested(top1)) else None
    edits = EditedMistakes.model_validate(top1.provenance.get(EDITED, {}))
    pooled = {name: record.evidence.statistics.sources for name, record in given.items()}
    return [
        _issued(
            _with(found, sources=pooled.get(f"holdout.{found.statistics.method}", [])), provenance
        )
        for found in _decided(predictions, classes, asked, top1.delta, error, edits)
    ]


def _asked(settings: CertificateSettings, classes: Sequence[str], **scope: Any) -> Counts:
    settings.check_classes(classes)
    column = None if settings.negative is None else classes.index(settings.negative)
    limits = {key: getattr(settings, key) for key in _LIMITS}
    return Counts(method="top1_error", negative_column=column, **limits, **scope)


def _decided(
    predictions: Predictions,
    classes: Sequence[str],
    asked: Counts,
    delta: float,
    test_error: tuple[float, int] | None,
    edits: EditedMistakes,
) -> Iterator[Evidence[Counts]]:
    """`test_error` serves where the test split's scores were not kept."""
    certifying = edits.applied_to(predictions).held_out
    held_out, trial = (Sample.of(s, asked.about) for s in (certifying, predictions.trial))
    if predictions.held_out.logits.shape[1] not in (0, len(classes)):  # `TopScores` have none
        raise ValueError(f"The classifier's scores are not those of {len(classes)} classes.")
    test = predictions.test and Sample.of(predictions.test.unmarked, asked.about)
    asked = asked.model_copy(update={"scores": predictions.held_out.digest})
    n = held_out.errors().units
    for claim in Calibration(held_out, trial, asked, asked.share_of(delta)).claims(classes):
        evidence = Evidence(n=n, delta=delta, statistics=claim)
        if test:
            evidence = _with(evidence, test=on_scores(claim, certified_bound(evidence)[0], test))
        elif test_error and claim.method == "top1_error":
            evidence = _with(evidence, test=on_error(*test_error, certified_bound(evidence)[0]))
        yield evidence


def _issued(evidence: Evidence[Counts], provenance: Record) -> Certificate:
    return issue("holdout", quantity(evidence.statistics.method), evidence, provenance)


def _with(
    evidence: Evidence[Found], **tests: SplitResult | list[SplitResult] | None
) -> Evidence[Found]:
    statistics = evidence.statistics.model_copy(update=tests)
    return evidence.model_copy(update={"statistics": statistics})


def outlook(certificate: Certificate, factor: int = 4) -> float:
    """The bound that `factor` times the units would give at equal errors. It is no certificate."""
    found = counts(certificate)
    rows = [(*row[:3], row[3] * factor) for row in (found.tally.rows if found.tally else [])]
    return Tally(rows=rows).upper(found.share_of(certificate.delta))


def unbalanced(predictors: Sequence[Measurement], settings: CertificateSettings) -> list[str]:
    """Why there are no transfer bounds, if the counts refute the equal shares that they assume."""
    found = predictors[0].observed.class_counts if predictors else []
    if not (
        found and settings.class_balance == "uniform" and refuted_balance(found, settings.delta)
    ):
        return []
    return [
        f"`class_balance: uniform` is refuted: a class has only {min(found):,} of the "
        f"{sum(found):,} certifying units. So there are no transfer bounds. Use `measured`."
    ]


def refuted_balance(counts: Sequence[int], delta: float) -> bool:
    """Whether equally likely classes would give so rare a class with a chance below δ/10."""
    rarest = clopper_pearson_upper(min(counts), sum(counts), delta / 10 / len(counts))
    return rarest < 1 / len(counts)


def _test_error(m, name):
    return (term.mean, term.size) if (term := m.test_terms.get(name)) else None
