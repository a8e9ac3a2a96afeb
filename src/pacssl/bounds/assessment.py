"""A run's certificates and published bounds, by arithmetic on its stored statistics."""

import math

from pacssl.bounds.certificate import Certificate
from pacssl.bounds.claims import POSTERIOR, PRIOR_MEAN, Measured
from pacssl.bounds.moments import Moments
from pacssl.losses.base import Loss
from pacssl.losses.joint_embedding import JointEmbedding
from pacssl.losses.simclr import SimCLR
from pacssl.papers import published
from pacssl.papers.transfer import joint_embedding_transfer, simclr_transfer
from pacssl.settings.loss import LossSettings
from pacssl.settings.stages import CertificateSettings
from pacssl.storage import Record

_UNSEEN = (
    "The prior, its settings, the normalisation, the centres and the probe were all made "
    "without the certificate split."
)


def certify_run(
    measurement: Record, settings: CertificateSettings, candidates: int, provenance: Record
) -> list[Certificate]:
    def measured(family: str, predictor: str, part: str, kl: float | None) -> Measured:
        terms = {name: Moments(**term) for name, term in measurement[part].items()}
        sizes = {key: measurement[key] for key in ("dim", "batch_size", "n", "class_counts")}
        loss = LossSettings(**measurement["loss"])
        return Measured(family, predictor, _UNSEEN, loss, terms=terms, kl=kl, **sizes)

    predictors = [
        measured("certified", POSTERIOR, "posterior", measurement["kl"]),
        measured("holdout", PRIOR_MEAN, "prior_mean", None),
    ]
    claims = [(predictor, claim) for predictor in predictors for claim in predictor.claims()]
    sharing, uniform = len(claims) if settings.joint else 1, settings.class_balance == "uniform"
    return [
        predictor.certify(claim, settings.delta, provenance, candidates, sharing, uniform)
        for predictor, claim in claims
    ]


def published_bounds(measurement: Record, clustering: Record | None, delta: float) -> Record:
    """Every `published.*` and `trivial.*` quantity. Transfer bounds need `clustering`."""
    loss = LossSettings(**measurement["loss"]).build(measurement["dim"], measurement["batch_size"])
    sample = published.Sample(measurement["kl"], measurement["n"], measurement["batch_size"], delta)
    means = {name: Moments(**term).estimate for name, term in measurement["posterior"].items()}
    if isinstance(loss, JointEmbedding):
        bounds = published.joint_embedding_bounds(loss, means["batch_loss"], sample)
    elif isinstance(loss, SimCLR):
        modified = {alpha: means[f"modified_{i}"] for i, alpha in enumerate(published.ALPHAS)}
        bounds = published.simclr_bounds(loss, means["batch_loss"], modified, sample)
        risks = published.zero_one_bounds(means["zero_one"], published.ALPHAS, sample)
        bounds |= {f"zero_one.{name}": value for name, value in risks.items()}
    else:
        return {}  # neither paper covers this loss
    trivial = {}
    if clustering:
        best = min(bounds["mcdiarmid"], bounds.get("extended_kl", math.inf))
        for suffix, pretext in (("", best), ("_from_test", measurement["quantities"]["test_loss"])):
            bounds |= {k + suffix: v for k, v in _transfer(loss, pretext, clustering).items()}
        trivial = {"squared_loss": 1.0, "cross_entropy": math.log(len(clustering["class_counts"]))}
        if isinstance(loss, JointEmbedding):
            trivial["supje"] = loss.constant
    families = {"published": bounds, "trivial": trivial}
    return {f"{family}.{k}": v for family, values in families.items() for k, v in values.items()}


def _transfer(loss: Loss, pretext: float, clustering: Record) -> dict[str, float]:
    counts, quantities = clustering["class_counts"], clustering["quantities"]
    if isinstance(loss, SimCLR):
        return simclr_transfer(loss, pretext, quantities["sigma"], len(counts))
    assert isinstance(loss, JointEmbedding)
    return joint_embedding_transfer(loss, pretext, quantities, counts)
