"""Which certificates a measurement supports, and the words for each."""

from dataclasses import dataclass, field

from pacssl.bounds.certificate import Certificate, issue
from pacssl.bounds.certified import Evidence, Method, Statistics
from pacssl.bounds.moments import Moments
from pacssl.losses.joint_embedding import JointEmbedding
from pacssl.losses.settings import LossSettings
from pacssl.storage import Record

POSTERIOR = (
    "The randomised encoder: weights drawn from the stored posterior, in the stored precision. "
    "The bound is on the average over draws; it covers neither one draw nor the mean weights."
)
PRIOR_MEAN = "The fixed encoder with the prior's mean weights, in the stored precision."
_ASSUMPTIONS = [
    "The certificate images and future images are independent draws from one distribution.",
    "An image's two views are drawn independently, by the same augmentation.",
    "An image's embedding does not depend on the other images of its batch.",
]


@dataclass(frozen=True)
class Claim:
    name: str
    subject: str
    method: Method
    terms: tuple[str, ...]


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
        loss = self.loss.build(self.dim, self.batch_size)
        batches = "" if isinstance(loss, JointEmbedding) else f" on batches of {self.batch_size}"
        pretext = f"the expected {self.loss.title}{batches}"
        ranking = (
            "the contrastive 0-1 risk (the chance that another image is embedded at least as "
            "close to a view as its own second view)"
        )
        errors: Method = "binomial" if self.kl is None else "rate"
        probe = "the top-1 error on clean images of the stored probe on the"
        claims = [
            Claim("loss", pretext, "loss", tuple(loss.term_ranges)),
            Claim("zero_one", ranking, "rate", ("zero_one",)),
            Claim("top1_error", f"{probe} backbone's features", errors, ("top1_error",)),
            Claim(
                "top1_error_projection", f"{probe} embedding", errors, ("top1_error_projection",)
            ),
        ]
        if self.kl is not None:
            best = "loss of the best linear map from embeddings of augmented images to labels"
            geometry = ("centre_distance", "squared_cosine")
            claims.append(Claim("mcdiarmid", pretext, "mcdiarmid", ("batch_loss",)))
            claims.append(Claim("squared_loss", f"the squared {best}", "squared_loss", geometry))
            if isinstance(loss, JointEmbedding):
                claims.append(Claim("supje", f"the SupJE {best}", "supje", geometry))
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
        assumptions = [*_ASSUMPTIONS, self.unseen]
        details: Record = {}
        if claim.method == "binomial":
            details = {"errors": round(self.terms[claim.name].mean * self.n)}
        elif claim.method in ("supje", "squared_loss"):
            details = {"class_counts": self.class_counts, "uniform_classes": uniform_classes}
            assumptions += ["All classes are equally likely."] * uniform_classes
        assumptions.append(
            f"The run was chosen among at most {candidates} by what this split shows."
            if candidates > 1
            else "The run was not chosen among others by what this split shows."
        )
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
        return issue(quantity, claim.subject, self.predictor, assumptions, evidence, provenance)
