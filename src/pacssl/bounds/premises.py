"""What a proof needs of its statistics, as far as they show it. Checked on issue and on verify."""

import math
from dataclasses import dataclass

from pacssl.bounds.certified import Evidence, Method
from pacssl.losses.base import Loss
from pacssl.losses.joint_embedding import JointEmbedding

_KERNELS = ("loss_kernel", "partition", "zero_one", "squared_cosine")
_RATES = ("zero_one", "squared_cosine", "top1_error", "top1_error_projection")


@dataclass(frozen=True)
class Claim:
    name: str
    method: Method
    terms: tuple[str, ...]


def possible_claims(loss: Loss, fixed: bool) -> list[Claim]:
    """What can be certified of a `fixed` encoder, or of a posterior."""
    errors: Method = "binomial" if fixed else "rate"
    claims = [
        Claim("loss", "loss", tuple(loss.term_ranges)),
        Claim("zero_one", "rate", ("zero_one",)),
        Claim("top1_error", errors, ("top1_error",)),
        Claim("top1_error_projection", errors, ("top1_error_projection",)),
    ]
    if not fixed:
        geometry = ("centre_distance", "squared_cosine")
        claims.append(Claim("mcdiarmid", "mcdiarmid", ("batch_loss",)))
        claims.append(Claim("squared_loss", "squared_loss", geometry))
        if isinstance(loss, JointEmbedding):
            claims.append(Claim("supje", "supje", geometry))
    return claims


def broken_premise(quantity: str, evidence: Evidence) -> str | None:
    """Why these statistics cannot certify this quantity, if they cannot."""
    family, _, name = quantity.partition(".")
    statistics = evidence.statistics
    loss = statistics.build_loss()
    if family == "holdout" and evidence.kl:
        return "a hold-out bound is for a fixed encoder, whose KL is 0"
    if not any(
        (claim.name, claim.method) == (name, statistics.method)
        and set(statistics.terms) == set(() if claim.method == "binomial" else claim.terms)
        for claim in possible_claims(loss, fixed=True) + possible_claims(loss, fixed=False)
    ):
        return f"its statistics are not those of {quantity}"
    ranges = dict.fromkeys(_RATES, (0.0, 1.0)) | loss.term_ranges | {"batch_loss": loss.range}
    for key, term in statistics.terms.items():
        if term.size > evidence.n // (2 if key in _KERNELS else 1):
            return f"{key} counts more independent terms than {evidence.n} images give"
        # The squared distance to a centre reaches (1 + ρ)², and the record does not hold ρ.
        expected = ranges.get(key, (0.0, max(term.high, 1.0)))
        if not all(map(math.isclose, (term.low, term.high), expected)):
            return f"{key} is not scaled to its range"
        if evidence.kl and not term.monte_carlo:
            return f"{key} leaves out the Monte Carlo error of a posterior"
    return None
