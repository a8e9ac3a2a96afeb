"""From the measurements of a run's predictors to the certificates that they support."""

from collections import Counter
from collections.abc import Mapping, Sequence

from pydantic import Field, NonNegativeFloat

from pacssl.bounds.calibration import certify_decisions, claims_asked
from pacssl.bounds.certificate import Certificate, issue
from pacssl.bounds.certified import as_supje, certified_bound
from pacssl.bounds.classifier import Issued, Sample, by_quantity
from pacssl.bounds.evidence import Circumstances, Evidence, Observed, Statistics
from pacssl.bounds.inequalities import clopper_pearson_upper
from pacssl.bounds.moments import Moments
from pacssl.bounds.premises import method_for, needed_terms
from pacssl.bounds.scores import Predictions
from pacssl.quantities import QUANTITIES, Family, Quantity, curve_labels, quantity
from pacssl.schema import Settings
from pacssl.settings.evaluation import CertificateSettings
from pacssl.storage import Record


class Measured(Settings):
    """One predictor, measured on the certificate split."""

    family: Family
    n: int
    kl: NonNegativeFloat = 0.0
    observed: Observed
    tested: dict[str, Moments] = Field(default_factory=dict)
    """The same terms on the test split."""

    def quantities(self) -> list[Quantity]:
        """Those that it can certify."""
        observed = self.observed
        lacking = set() if observed.build_loss().supje_weights else {"supje", "probe_supje"}
        lacking |= set() if observed.measured_batch == observed.batch_size else {"mcdiarmid"}
        curve = [quantity(name) for name in observed.terms if curve_labels(name)]
        return [
            entry
            for entry in [*QUANTITIES.values(), *curve]
            if self.family in entry.families
            and entry.method not in lacking
            and set(needed_terms(entry, observed)) <= set(observed.terms)
        ]

    def estimates(self) -> dict[str, float]:
        """Each quantity's value on the certificate and test splits, by its row of results.csv."""
        rows = {}
        for entry in self.quantities():
            row = entry.tested(self.family)
            for split, terms in (("empirical", self.observed.terms), ("test", self.tested)):
                if terms and (value := self._estimate(entry, terms)) is not None:
                    rows[split + row.removeprefix("test")] = value
        return rows

    def _estimate(self, entry: Quantity, terms: Mapping[str, Moments]) -> float | None:
        if len(entry.terms) > 1:  # a transfer bound is about a map that nobody has
            return None
        value = terms[next(iter(entry.terms), "batch_loss")].estimate
        return as_supje(value, self.observed) if entry.method == "probe_supje" else value

    def evidence(
        self,
        entry: Quantity,
        about: Circumstances,
        delta: float,
        predictions: Predictions | None = None,
        **share: object,
    ) -> Evidence:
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
            dict(observed) | own | share | {"method": method, "about": about}
        )
        if method == "bet":
            if not predictions:
                raise ValueError("The error on groups is certified from the classifier's scores.")
            statistics = _counted(statistics, predictions, delta)
        return Evidence(n=self.n, kl=self.kl, delta=delta, statistics=statistics)


def certify(
    predictors: Sequence[Measured],
    about: Circumstances,
    settings: CertificateSettings,
    candidates: int,
    provenance: Mapping[Family, Record],
    predictions: Predictions | None = None,
    classes: Sequence[str] = (),
) -> list[Certificate]:
    """Every claim about one run. `provenance` is by family, and `predictions` are `holdout`'s."""
    claims = [(predictor, entry) for predictor in predictors for entry in predictor.quantities()]
    points = Counter(p.family for p, entry in claims if curve_labels(entry.name))
    certificates = []
    for predictor, entry in claims:
        share: Record = {"candidates": candidates}
        if settings.joint:
            share["claims"] = len(claims) + (claims_asked(settings) if predictions else 0)
        elif curve_labels(entry.name):
            share |= {"claims": points[predictor.family], "shared_over": "curve"}
        if "centre_distance" in entry.terms:
            share["uniform_classes"] = settings.class_balance == "uniform"
        evidence = predictor.evidence(entry, about, settings.delta, predictions, **share)
        certificates.append(issue(predictor.family, entry, evidence, provenance[predictor.family]))
    if predictions:
        top1 = by_quantity(certificates)["holdout.top1_error"]
        certificates += certify_decisions(top1, predictions, classes, settings)
    return certificates


def recertify(
    certificates: Issued,
    predictions: Predictions,
    classes: Sequence[str],
    predictor: str,
    provenance: Record,
) -> list[Certificate]:
    """The classifier's claims afresh, for a `predictor` with other logits on the same rows."""
    given = by_quantity(certificates)
    top1 = given["holdout.top1_error"]
    old = Statistics.model_validate(top1.statistics)
    stated = given.get("holdout.class_error", top1).statistics
    asked = CertificateSettings(max_error=stated.get("max_error"), coverage=stated.get("coverage"))
    new: Record = {"about": old.about.model_copy(update={"frozen": predictor})}
    if old.claims > 1:  # the run's claims have spent their δ, so these share one of their own
        new |= {"claims": 1 + claims_asked(asked), "shared_over": "export"}
    statistics = _counted(old.model_copy(update=new), predictions, top1.delta)
    evidence = Evidence(n=top1.n, kl=0, delta=top1.delta, statistics=statistics)
    top1 = issue("holdout", quantity("top1_error"), evidence, provenance)
    return [top1, *certify_decisions(top1, predictions, classes, asked)]


def _counted(statistics: Statistics, predictions: Predictions, delta: float) -> Statistics:
    """With the errors of these scores. Of the certificate split, a bet knows the size alone."""
    errors = Sample.of(predictions.held_out, statistics.about).errors()
    if statistics.method == "binomial":
        return statistics.model_copy(update={"errors": round(errors.faults)})
    trial = Sample.of(predictions.trial, statistics.about).errors()
    tally = errors.betting(trial, statistics.share_of(delta))
    return statistics.model_copy(update={"terms": {}, "tally": tally})


def outlook(certificate: Certificate, factor: int = 4) -> float:
    """The bound that `factor` times the units would give at equal errors. It is no certificate."""
    statistics = Statistics.model_validate(certificate.statistics)
    n, kl, delta = certificate.n * factor, certificate.kl, certificate.delta
    terms = {k: t.model_copy(update={"size": t.size * factor}) for k, t in statistics.terms.items()}
    new: Record = {"terms": terms, "errors": statistics.errors * factor}
    if tally := statistics.tally:
        repeated = tally.model_copy(update={"rows": tally.rows * factor})
        new["tally"] = repeated.betting(tally, statistics.share_of(delta))
    more = statistics.model_copy(update=new)
    return certified_bound(Evidence(n=n, kl=kl, delta=delta, statistics=more))[0]


def refuted_balance(counts: Sequence[int], delta: float) -> bool:
    """Whether equally likely classes would give so rare a class with a chance below δ/10."""
    rarest = clopper_pearson_upper(min(counts), sum(counts), delta / 10 / len(counts))
    return rarest < 1 / len(counts)
