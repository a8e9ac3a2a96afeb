"""The papers' bounds for one run, and the terms that only they need."""

import math
from collections.abc import Mapping, Sequence

from pacssl.bounds import published
from pacssl.bounds.transfer import joint_embedding_transfer, simclr_transfer
from pacssl.evaluation.measurement import Measurement
from pacssl.losses.joint_embedding import JointEmbedding
from pacssl.losses.loss import Loss
from pacssl.losses.simclr import SimCLR


def epsilons(loss: Loss, delta: float) -> list[float]:
    """The ε at which paper B's Theorem 4 needs the loss measured, one for each α."""
    if not isinstance(loss, SimCLR):
        return []
    return [published.epsilon(loss, alpha, delta) for alpha in published.ALPHAS]


def published_bounds(
    posterior: Measurement, clustering: Mapping[str, float], counts: Sequence[int], delta: float
) -> dict[str, float]:
    """Every `published.*` quantity and ε-modified loss. Transfer bounds need `clustering`."""
    observed, loss = posterior.observed, posterior.observed.build_loss()
    if observed.measured_batch != loss.batch_size:
        return {}
    sample = published.PaperSample(posterior.kl, posterior.n, loss.batch_size, delta)
    means = {name: term.estimate for name, term in observed.terms.items()}
    modified = {
        key: means[term]
        for index, key in enumerate(published.MODIFIED.values())
        if (term := f"modified_{index}") in means
    }
    empirical = {"empirical_loss": means["batch_loss"], "empirical_zero_one": means["zero_one"]}
    bounds = published.pretext_bounds(loss, empirical | modified, sample)
    best = min(bounds["published.mcdiarmid"], bounds.get("published.extended_kl", math.inf))
    pretexts = {"": best}
    if posterior.tested:
        pretexts["_from_test"] = posterior.tested["batch_loss"].estimate
    for suffix, pretext in pretexts.items() if clustering else ():
        if isinstance(loss, SimCLR):
            transfer = simclr_transfer(loss, pretext, clustering["sigma"], len(counts))
        elif isinstance(loss, JointEmbedding):
            transfer = joint_embedding_transfer(loss, pretext, clustering, counts)
        else:  # neither paper has a transfer bound for a user's loss
            break
        bounds |= {f"published.{name}{suffix}": value for name, value in transfer.items()}
    return bounds | modified
