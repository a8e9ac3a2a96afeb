"""The papers' transfer bounds as printed. They plug in estimates of σ, σ′ and ζ."""

import math
from collections.abc import Mapping, Sequence

from pacssl.losses.joint_embedding import BarlowTwins, JointEmbedding
from pacssl.losses.simclr import SimCLR


def joint_embedding_transfer(
    loss: JointEmbedding, pretext: float, clustering: Mapping[str, float], counts: Sequence[int]
) -> dict[str, float]:
    """Paper A's bounds from a pretext loss, each only where its premise on β and λ holds."""
    zeta = clustering["zeta"] if isinstance(loss, BarlowTwins) else 0.0
    bounds = {
        # Theorem 7 and Remark 15: the best SupJE loss, for uniform classes.
        "transfer": pretext + 2 * loss.beta * clustering["sigma_prime"] + zeta,
        "transfer_signed": pretext + 2 * loss.beta * clustering["sigma_prime_signed"] + zeta,
    }
    squared = (bounds["transfer"] + loss.beta - loss.constant()) / loss.beta
    if math.isclose(loss.beta * len(counts), loss.lam):
        bounds["squared_loss"] = squared  # Corollary 8: uniform classes, at the SL-ratio
    if loss.lam * min(counts) / sum(counts) >= loss.beta * (1 - 1e-9):
        bounds["balanced_squared_loss"] = squared  # Appendix I, whose proof needs λ·p_min ≥ β
    return bounds


def simclr_transfer(loss: SimCLR, pretext: float, sigma: float, classes: int) -> dict[str, float]:
    """Paper B, Theorem 5 and Remark 5, beside Bao et al. (2022): the best cross-entropy."""
    gap = math.log(classes / loss.negatives * math.cosh(1 / loss.tau) ** 2)
    bao = sigma / loss.tau + pretext + gap
    offset = math.log(classes) + min(0.0, math.log(math.cosh(1) ** 2) - loss.tau * gap)
    return {"transfer": min(bao, loss.tau * bao + offset), "bao": bao}
