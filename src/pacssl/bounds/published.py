"""The PAC-Bayes and transfer bounds of papers A and B, as printed, for comparison.

None of them is a certificate. They treat a Monte Carlo mean as exact, choose Catoni's rate and α
without dividing δ among the choices, and plug in estimates of σ, σ′ and ζ. docs/papers.md lists
these gaps, and the misprints that are corrected here. This module is public, as `pacssl.published`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pacssl.bounds.inequalities import kl_inverse, mcdiarmid_slack
from pacssl.evaluation.moments import Measurement
from pacssl.losses.joint_embedding import BarlowTwins, JointEmbedding
from pacssl.losses.loss import Loss
from pacssl.losses.simclr import SimCLR
from pacssl.utils.errors import InputError

__all__ = [
    "PaperSample",
    "catoni",
    "catoni_infimum",
    "classic",
    "extended_kl",
    "extended_kl_zero_one",
    "f_divergence",
    "joint_embedding_transfer",
    "kl",
    "kl_inverse",
    "mcdiarmid",
    "simclr_transfer",
]

LOSSES = ("vicreg", "scl", "bt", "simclr")
"""The losses that the papers study."""
ALPHAS = (0.1, 0.2, 0.3, 0.4, 0.5)
"""The values of α over which paper B minimises its Theorems 4 and 7."""
MODIFIED = {alpha: f"empirical.modified.{index}" for index, alpha in enumerate(ALPHAS)}
"""For each α, the key in results.csv of SimCLR's ε-modified loss."""
CATONI_RATES = (0.01, 0.1, 0.5, 1, 5, 10, 100)
"""The grid of rates that reproduces paper A's tables."""


@dataclass(frozen=True)
class PaperSample:
    """What every published bound needs besides the empirical loss."""

    kl: float
    n: int
    batch_size: int
    """The images that make one independent value of the loss. It is 1 for a supervised loss."""
    delta: float = 0.04

    def __post_init__(self) -> None:
        if not (self.kl >= 0 and 1 <= self.batch_size <= self.n > 1 and 0 < self.delta < 1):
            raise InputError(f"{self} needs kl ≥ 0, n ≥ 2, 1 ≤ batch_size ≤ n and 0 < delta < 1.")

    @property
    def batch_complexity(self) -> float:
        """The right side of the PAC-Bayes-kl inequality, if each batch is one independent draw."""
        batches = self.n / self.batch_size
        return (self.kl + math.log(2 * math.sqrt(batches) / self.delta)) / batches

    @property
    def catoni_complexity(self) -> float:
        """(KL + log(1/δ)) divided by the number of batches."""
        return self.batch_size * (self.kl - math.log(self.delta)) / self.n


def published_bounds(
    posterior: Measurement,
    clustering: Mapping[str, float],
    class_counts: Sequence[int],
    delta: float,
) -> dict[str, float]:
    """Return a run's `published.*` bounds and its ε-modified losses, keyed as in results.csv.

    `clustering` holds the estimates of σ, σ′ and ζ. Without it there are no transfer bounds.
    """
    loss = posterior.build_loss()
    if posterior.measured_batch != loss.batch_size:
        return {}
    sample = PaperSample(posterior.kl, posterior.n, loss.batch_size, delta)
    means = {name: term.estimate for name, term in posterior.terms.items()}
    modified = {
        key: means[f"modified_{index}"]
        for index, key in enumerate(MODIFIED.values())
        if f"modified_{index}" in means
    }
    empirical = {"empirical_loss": means["batch_loss"], "empirical_zero_one": means["zero_one"]}
    bounds = pretext_bounds(loss, empirical | modified, sample)
    if not (clustering and (isinstance(loss, SimCLR) or loss.supje_weights)):
        return bounds | modified

    # A transfer bound starts from the best bound on the pretext loss, or from the test loss.
    best = min(bounds["published.mcdiarmid"], bounds.get("published.extended_kl", math.inf))
    pretext_losses = {"": best}
    if posterior.test_terms:
        pretext_losses["_from_test"] = posterior.test_terms["batch_loss"].estimate
    for suffix, pretext in pretext_losses.items():
        if isinstance(loss, SimCLR):
            transfer = simclr_transfer(loss, pretext, clustering["sigma"], len(class_counts))
        else:
            transfer = joint_embedding_transfer(loss, pretext, clustering, class_counts)
        bounds |= {f"published.{name}{suffix}": value for name, value in transfer.items()}
    return bounds | modified


def pretext_bounds(
    loss: Loss, values: Mapping[str, float], sample: PaperSample
) -> dict[str, float]:
    """Return the bounds on the pretext task from a run's `values`, keyed as in results.csv."""
    modified = {alpha: values[key] for alpha, key in MODIFIED.items() if key in values}
    bounds = loss_bounds(loss, values["empirical_loss"], modified, sample)
    if isinstance(loss, SimCLR):
        risks = zero_one_bounds(values["empirical_zero_one"], ALPHAS, sample)
        bounds |= {f"zero_one.{name}": value for name, value in risks.items()}
    return {f"published.{name}": value for name, value in bounds.items()}


def loss_bounds(
    loss: Loss, empirical: float, modified: Mapping[float, float], sample: PaperSample
) -> dict[str, float]:
    """Return the bounds on the expected loss, by name.

    `modified` maps α to SimCLR's ε-modified loss. If it is empty, paper B's Theorem 4 is left out.
    """
    if isinstance(loss, JointEmbedding):
        scale = 2 * loss.beta + loss.lam + loss.constant()
        return {
            "mcdiarmid": mcdiarmid(empirical, 4 * loss.beta + 2 * loss.lam, sample),
            "classic": classic(empirical, scale, sample),
            "catoni": catoni(empirical, scale, sample),
        }
    bounds = {"mcdiarmid": mcdiarmid(empirical, loss.sensitivity, sample)}
    low, high = loss.range
    if isinstance(loss, SimCLR):
        if modified:
            bounds["extended_kl"] = min(
                extended_kl(loss, value, alpha, sample) for alpha, value in modified.items()
            )
        return bounds | _batch_bounds(empirical, high, sample)
    # A user-defined loss gets the bounds that need only a range, which is shifted to begin at 0.
    shifted = _batch_bounds(empirical - low, high - low, sample)
    return bounds | {name: low + value for name, value in shifted.items()}


def zero_one_bounds(
    empirical: float, alphas: Sequence[float], sample: PaperSample
) -> dict[str, float]:
    """Return paper B's bounds on the contrastive 0-1 risk, by name."""
    return {
        "mcdiarmid": mcdiarmid(empirical, 2, sample),
        "extended_kl": min(extended_kl_zero_one(empirical, alpha, sample) for alpha in alphas),
    } | _batch_bounds(empirical, 1, sample)


def epsilons(loss: Loss, delta: float) -> list[float]:
    """Return the ε at which paper B's Theorem 4 needs SimCLR's loss measured, one for each α."""
    return [_epsilon(loss, alpha, delta) for alpha in ALPHAS] if isinstance(loss, SimCLR) else []


def mcdiarmid(empirical: float, sensitivity: float, sample: PaperSample) -> float:
    """Paper A, Corollary 5; paper B, Theorems 3 and 6."""
    return empirical + mcdiarmid_slack(sensitivity, sample.kl, sample.n, sample.delta)


def classic(empirical: float, scale: float, sample: PaperSample) -> float:
    """Paper A, Proposition 16; paper B, Propositions 1 and 5. Losses lie in [0, scale]."""
    return empirical + scale * math.sqrt(sample.batch_complexity / 2)


def catoni(empirical: float, scale: float, sample: PaperSample) -> float:
    """Paper A, Proposition 17, at the best of `CATONI_RATES`."""
    complexity = sample.catoni_complexity
    return scale * min(
        math.expm1(min(-rate * empirical / scale - complexity, 700)) / math.expm1(-rate)
        for rate in CATONI_RATES
    )


def catoni_infimum(empirical: float, scale: float, sample: PaperSample) -> float:
    """Paper B, Propositions 3 and 7. The infimum over all of Catoni's rates is an inverse of kl."""
    return scale * kl_inverse(empirical / scale, sample.catoni_complexity)


def kl(empirical: float, scale: float, sample: PaperSample) -> float:
    """Paper B, Propositions 2 and 6: the PAC-Bayes-kl bound."""
    return scale * kl_inverse(empirical / scale, sample.batch_complexity)


def f_divergence(empirical: float, scale: float, sample: PaperSample) -> float:
    """Paper B, Propositions 4 and 8, with KL in place of χ² as in the paper's tables."""
    variance_factor = (sample.batch_size - 1) / (sample.n * sample.delta)
    return empirical + scale * math.sqrt(variance_factor * (sample.kl + 1))


def _batch_bounds(empirical: float, scale: float, sample: PaperSample) -> dict[str, float]:
    """Paper B's baselines, for independent batches whose losses lie in [0, scale]."""
    bounds = {"classic": classic, "kl": kl, "catoni": catoni_infimum, "f_divergence": f_divergence}
    return {name: bound(empirical, scale, sample) for name, bound in bounds.items()}


def _epsilon(loss: SimCLR, alpha: float, delta: float) -> float:
    """The ε of paper B, Theorem 4. Remark 3 doubles it for the original loss."""
    deviation = math.sqrt((loss.batch_size - 1) / (2 * alpha) * math.log(2 / delta))
    return 2 * math.sinh(1 / loss.tau) * deviation * (2 if loss.original else 1)


def extended_kl(loss: SimCLR, modified: float, alpha: float, sample: PaperSample) -> float:
    """Paper B, Theorem 4, from the ε-modified empirical loss at this α."""
    largest = (loss.negatives + 1) * math.exp(1 / loss.tau) + _epsilon(loss, alpha, sample.delta)
    scale = 1 / loss.tau + math.log(largest)
    return scale * _shared_kl_term(modified / scale, alpha, sample)


def extended_kl_zero_one(empirical: float, alpha: float, sample: PaperSample) -> float:
    """Paper B, Theorem 7."""
    gamma = math.sqrt(math.log(2 / sample.delta) / (2 * (sample.batch_size - 1) * alpha))
    return _shared_kl_term(empirical + gamma, alpha, sample) + gamma


def _shared_kl_term(empirical: float, alpha: float, sample: PaperSample) -> float:
    """The part that Theorems 4 and 7 have in common, for a loss in [0, 1]."""
    budget = (sample.kl + math.log(math.sqrt(sample.n) / sample.delta)) / sample.n
    half_delta = sample.delta / 2
    shifted = empirical + half_delta ** ((1 - alpha) / alpha)
    return kl_inverse(shifted, budget) + half_delta ** (1 / alpha)


def joint_embedding_transfer(
    loss: Loss,
    pretext: float,
    clustering: Mapping[str, float],
    class_counts: Sequence[int],
) -> dict[str, float]:
    """Return paper A's bounds on the best linear map's loss, given the pretext loss.

    The loss must have `supje_weights`. A bound on the squared loss is included only if these
    satisfy its premise.
    """
    if not loss.supje_weights:
        raise InputError(f"The {loss.description} has no `supje_weights`.")
    beta, lam = loss.supje_weights
    zeta = clustering["zeta"] if isinstance(loss, BarlowTwins) else 0.0
    bounds = {
        # Theorem 7 and Remark 15: the best SupJE loss, for equally likely classes.
        "transfer": pretext + 2 * beta * clustering["sigma_prime"] + zeta,
        "transfer_signed": pretext + 2 * beta * clustering["sigma_prime_signed"] + zeta,
    }
    squared = (bounds["transfer"] + beta - loss.supje_constant) / beta
    if math.isclose(beta * len(class_counts), lam):
        bounds["squared_loss"] = squared  # Corollary 8: equally likely classes, and λ = βC
    if lam * min(class_counts) / sum(class_counts) >= beta * (1 - 1e-9):
        bounds["balanced_squared_loss"] = squared  # Appendix I, whose proof needs λ·p_min ≥ β
    return bounds


def simclr_transfer(loss: SimCLR, pretext: float, sigma: float, classes: int) -> dict[str, float]:
    """Return two bounds on the best linear map's cross-entropy, given SimCLR's loss.

    `transfer` is paper B's Theorem 5 with Remark 5, and `bao` is that of Bao et al. (2022).
    """
    gap = math.log(classes / loss.negatives * math.cosh(1 / loss.tau) ** 2)
    bao = sigma / loss.tau + pretext + gap
    offset = math.log(classes) + min(0.0, math.log(math.cosh(1) ** 2) - loss.tau * gap)
    return {"transfer": min(bao, loss.tau * bao + offset), "bao": bao}
