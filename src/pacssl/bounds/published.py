"""The papers' PAC-Bayes bounds as printed, for comparison. None of them is a certificate.

They take a Monte Carlo mean for exact, and pick Catoni's rate and α at no cost.
docs/papers.md lists these gaps and the misprints that are corrected here.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pacssl.bounds.inequalities import kl_inverse, mcdiarmid_slack
from pacssl.losses.joint_embedding import JointEmbedding
from pacssl.losses.loss import Loss
from pacssl.losses.simclr import SimCLR

ALPHAS = (0.1, 0.2, 0.3, 0.4, 0.5)
LOSSES = ("vicreg", "scl", "bt", "simclr")
MODIFIED = {alpha: f"empirical.modified.{index}" for index, alpha in enumerate(ALPHAS)}
"""The rows of results.csv with the ε-modified losses."""
CATONI_RATES = (0.01, 0.1, 0.5, 1, 5, 10, 100)


@dataclass(frozen=True)
class PaperSample:
    kl: float
    n: int
    batch_size: int
    delta: float

    @property
    def batch_complexity(self) -> float:
        batches = self.n / self.batch_size
        return (self.kl + math.log(2 * math.sqrt(batches) / self.delta)) / batches

    @property
    def catoni_complexity(self) -> float:
        return self.batch_size * (self.kl - math.log(self.delta)) / self.n


def mcdiarmid(empirical: float, constant: float, s: PaperSample) -> float:
    """A, Corollary 5; B, Theorems 3 and 6."""
    return empirical + mcdiarmid_slack(constant, s.kl, s.n, s.delta)


def classic(empirical: float, scale: float, s: PaperSample) -> float:
    """A, Proposition 16; B, Propositions 1 and 5. Independent batches, losses in [0, scale]."""
    return empirical + scale * math.sqrt(s.batch_complexity / 2)


def kl(empirical: float, scale: float, s: PaperSample) -> float:
    """B, Propositions 2 and 6. Independent batches, losses in [0, scale]."""
    return scale * kl_inverse(empirical / scale, s.batch_complexity)


def catoni(empirical: float, scale: float, s: PaperSample) -> float:
    """A, Proposition 17, over the grid of rates that reproduces its tables."""
    return scale * min(
        math.expm1(min(-rate * empirical / scale - s.catoni_complexity, 700)) / math.expm1(-rate)
        for rate in CATONI_RATES
    )


def catoni_infimum(empirical: float, scale: float, s: PaperSample) -> float:
    """B, Propositions 3 and 7. The infimum over all rates is an inverse of kl."""
    return scale * kl_inverse(empirical / scale, s.catoni_complexity)


def f_divergence(empirical: float, scale: float, s: PaperSample) -> float:
    """B, Propositions 4 and 8, with KL in place of χ² as in its tables."""
    return empirical + scale * math.sqrt((s.batch_size - 1) / (s.n * s.delta) * (s.kl + 1))


def epsilon(loss: SimCLR, alpha: float, delta: float) -> float:
    """The ε of B, Theorem 4; Remark 3 doubles it for the original loss."""
    deviation = math.sqrt((loss.batch_size - 1) / (2 * alpha) * math.log(2 / delta))
    return 2 * math.sinh(1 / loss.tau) * deviation * (2 if loss.original else 1)


def extended_kl(loss: SimCLR, modified: float, alpha: float, s: PaperSample) -> float:
    """B, Theorem 4, from the ε-modified empirical loss at this α."""
    largest = (loss.negatives + 1) * math.exp(1 / loss.tau) + epsilon(loss, alpha, s.delta)
    scale = 1 / loss.tau + math.log(largest)
    return scale * _extended(modified / scale, alpha, s)


def extended_kl_zero_one(empirical: float, alpha: float, s: PaperSample) -> float:
    """B, Theorem 7."""
    gamma = math.sqrt(math.log(2 / s.delta) / (2 * (s.batch_size - 1) * alpha))
    return _extended(empirical + gamma, alpha, s) + gamma


def _extended(empirical: float, alpha: float, s: PaperSample) -> float:
    budget = (s.kl + math.log(math.sqrt(s.n) / s.delta)) / s.n
    rare = s.delta / 2
    return kl_inverse(empirical + rare ** ((1 - alpha) / alpha), budget) + rare ** (1 / alpha)


def joint_embedding_bounds(
    loss: JointEmbedding, empirical: float, s: PaperSample
) -> dict[str, float]:
    scale = 2 * loss.beta + loss.lam + loss.constant()
    return {
        "mcdiarmid": mcdiarmid(empirical, 4 * loss.beta + 2 * loss.lam, s),
        "classic": classic(empirical, scale, s),
        "catoni": catoni(empirical, scale, s),
    }


def simclr_bounds(
    loss: SimCLR, empirical: float, modified: Mapping[float, float], s: PaperSample
) -> dict[str, float]:
    """`modified` maps α to the ε-modified loss; without any, Theorem 4 is left out."""
    bounds = {"mcdiarmid": mcdiarmid(empirical, loss.sensitivity, s)}
    if modified:
        bounds["extended_kl"] = min(extended_kl(loss, v, a, s) for a, v in modified.items())
    return bounds | _batch_bounds(empirical, loss.range[1], s)


def loss_bounds(
    loss: Loss, empirical: float, modified: Mapping[float, float], s: PaperSample
) -> dict[str, float]:
    if isinstance(loss, SimCLR):
        return simclr_bounds(loss, empirical, modified, s)
    if isinstance(loss, JointEmbedding):
        return joint_embedding_bounds(loss, empirical, s)
    # A user's loss gets those that ask only for a range, which is shifted to begin at 0.
    low, high = loss.range
    shifted = _batch_bounds(empirical - low, high - low, s)
    bounds = {name: low + value for name, value in shifted.items()}
    return {"mcdiarmid": mcdiarmid(empirical, loss.sensitivity, s)} | bounds


def zero_one_bounds(empirical: float, alphas: Sequence[float], s: PaperSample) -> dict[str, float]:
    return {
        "mcdiarmid": mcdiarmid(empirical, 2, s),
        "extended_kl": min(extended_kl_zero_one(empirical, alpha, s) for alpha in alphas),
    } | _batch_bounds(empirical, 1, s)


def pretext_bounds(loss: Loss, values: Mapping[str, float], s: PaperSample) -> dict[str, float]:
    """From a run's empirical values, with the names that results.csv has for both."""
    modified = {alpha: values[key] for alpha, key in MODIFIED.items() if key in values}
    bounds = loss_bounds(loss, values["empirical_loss"], modified, s)
    if isinstance(loss, SimCLR):
        risks = zero_one_bounds(values["empirical_zero_one"], ALPHAS, s)
        bounds |= {f"zero_one.{name}": value for name, value in risks.items()}
    return {f"published.{name}": value for name, value in bounds.items()}


def _batch_bounds(empirical: float, scale: float, s: PaperSample) -> dict[str, float]:
    bounds = {"classic": classic, "kl": kl, "catoni": catoni_infimum, "f_divergence": f_divergence}
    return {name: bound(empirical, scale, s) for name, bound in bounds.items()}
