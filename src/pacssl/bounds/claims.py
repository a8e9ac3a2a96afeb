"""From one predictor's measurement to the certificates that it supports."""

from dataclasses import dataclass, field

from pacssl.bounds.certificate import Certificate, issue
from pacssl.bounds.certified import Evidence, Statistics
from pacssl.bounds.moments import Moments
from pacssl.bounds.premises import Claim, possible_claims
from pacssl.settings.loss import LossSettings
from pacssl.storage import Record

POSTERIOR = (
    "The randomised encoder: weights drawn from the stored posterior, in the stored precision. "
    "The bound is on the average over draws; it covers neither one draw nor the mean weights."
)
PRIOR_MEAN = "The fixed encoder with the prior's mean weights, in the stored precision."


@dataclass(frozen=True)
class Measured:
    """One predictor, measured on the certificate split."""

    family: str
    predictor: str
    unseen: str
    """The assumption that says what must not have seen the certificate split."""
    loss: LossSettings
    dim: int
    batch_size: int
    n: int
    terms: dict[str, Moments]
    kl: float | None = None
    """Unset for a fixed encoder."""
    class_counts: list[int] = field(default_factory=list)

    def claims(self) -> list[Claim]:
        claims = possible_claims(self.loss.build(self.dim, self.batch_size), self.kl is None)
        return [claim for claim in claims if set(claim.terms) <= set(self.terms)]

    def certify(
        self,
        claim: Claim,
        delta: float,
        provenance: Record,
        candidates: int = 1,
        claims: int = 1,
        uniform_classes: bool = False,
    ) -> Certificate:
        details: Record = {}
        if claim.method == "binomial":
            if (term := self.terms[claim.name]).size != self.n:
                raise ValueError(f"{claim.name} counts {term.size} images, and n is {self.n}.")
            details = {"errors": round(term.mean * self.n)}
        elif claim.method in ("supje", "squared_loss"):
            details = {"class_counts": self.class_counts, "uniform_classes": uniform_classes}
        statistics = Statistics(
            method=claim.method,
            loss=self.loss,
            dim=self.dim,
            batch_size=self.batch_size,
            terms={name: self.terms[name] for name in claim.terms if claim.method != "binomial"},
            candidates=candidates,
            claims=claims,
            **details,
        )
        evidence = Evidence(n=self.n, kl=self.kl or 0.0, delta=delta, statistics=statistics)
        quantity = f"{self.family}.{claim.name}"
        return issue(quantity, self.predictor, self.unseen, evidence, provenance)
