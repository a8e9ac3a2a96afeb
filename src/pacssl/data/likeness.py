"""Test whether rows that share a value are alike in their label or in their look.

A row's look is a vector: its image at 8 × 8 pixels, its embedding, or in a table of predictions
whether it is wrong. A stratum is the rows of one class in one of the data's own splits.

With a centred vector x for each row, the statistic is the sum over rows of the mean of x·x' over
the other rows of their value. If the rows are independent of their values, it has mean 0 and
variance 2·|Cov x|²·Σ m/(m − 1), over the values that m ≥ 2 rows have.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

DEVIATIONS = 6
"""The statistic must lie so many standard deviations above 0."""
_DIRECTIONS, _SAMPLE = 24, 4096


@dataclass(frozen=True)
class Vectors:
    """A centred vector for each row: that row of `values`, less `mean`."""

    values: np.ndarray | csr_array
    mean: np.ndarray
    squares: np.ndarray
    """The squared length of each."""
    spread: float
    """The squared Frobenius norm of their covariance."""

    @classmethod
    def of_labels(cls, labels: np.ndarray) -> "Vectors":
        one_hot, shares = _members(labels).T.tocsr(), np.bincount(labels) / len(labels)
        agreement = shares @ shares
        spread = agreement - 2 * (shares**3).sum() + agreement**2
        return cls(one_hot, shares, 1 - 2 * shares[labels] + agreement, spread)

    @classmethod
    def of_looks(cls, looks: np.ndarray, strata: np.ndarray) -> "Vectors":
        """Each look less the mean of its stratum, at unit length so that outliers do not decide."""
        sampled = slice(None, None, len(looks) // _SAMPLE + 1)
        sample = _centred(looks[sampled].astype(np.float32), strata[sampled])
        _, scales, directions = np.linalg.svd(sample, full_matrices=False)
        # Half whitened: else the brightness would be all there is to a look.
        axes = (directions.T / np.sqrt(scales + 1e-3 * scales[0] + 1e-6))[:, :_DIRECTIONS]
        blocks = np.array_split(looks, len(looks) // _SAMPLE + 1)
        values = _centred(
            np.concatenate([block.astype(np.float32) @ axes for block in blocks]), strata
        )
        values = _centred(values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-6), strata)
        spread = float(np.square(values.T @ values / len(values)).sum())
        return cls(values, np.zeros(values.shape[1]), np.square(values).sum(1), spread)

    def correlation(self, codes: np.ndarray, ordered: bool) -> float:
        """The share of the variance that rows of one code have in common; 0 within chance.

        If the codes are `ordered` numbers, only what they do not share with the adjacent ones
        counts: trees of similar weight are alike, but trees with adjacent numbers are not.
        """
        members, counts = _members(codes), np.bincount(codes)
        means = csr_array(members / counts[:, None]) @ self.values
        offsets, shared = means @ self.mean, counts > 1

        def products(first: slice, second: slice) -> np.ndarray:
            plain = (means[first] * means[second]).sum(axis=1)
            return np.asarray(plain - offsets[first] - offsets[second] + self.mean @ self.mean)

        pairs = counts**2 * products(slice(None), slice(None)) - members @ self.squares
        total = alike = (pairs[shared] / (counts[shared] - 1)).sum()
        if ordered:
            adjacent = products(slice(None, -1), slice(1, None))
            around = (np.r_[adjacent[0], adjacent] + np.r_[adjacent, adjacent[-1]]) / 2
            alike -= max((counts * around)[shared].sum(), 0)
        deviation = np.sqrt(2 * self.spread * (counts[shared] / (counts[shared] - 1)).sum())
        if alike <= max(DEVIATIONS * deviation, total / 2, 1e-6):
            return 0
        return float(alike / self.squares.sum())


def _members(codes: np.ndarray) -> csr_array:
    return csr_array((np.ones(len(codes), np.float32), (codes, np.arange(len(codes)))))


def _centred(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    means = _members(strata) @ values / np.maximum(np.bincount(strata), 1)[:, None]
    return np.subtract(values, means.astype(np.float32)[strata], dtype=np.float32)
