"""A test of the intraclass correlation: are rows that share a value alike in label or look?

Give each row a centred vector x: its label, one-hot, or its look (its image at 8 × 8 pixels, its
embedding, or in a table of predictions whether it is wrong). The rows that share a value form a
cluster. The statistic is

    T = Σ over rows of the mean of x·x′ over the other rows of the same cluster,

and T / Σ|x|² is the pairwise estimate of the intraclass correlation: the share of the variance
that the rows of a cluster have in common. If the vectors are independent of each other and of the
clusters, T has mean 0 and variance 2·|Cov x|²·Σ m/(m − 1), where |·| is the Frobenius norm and
the sum runs over the clusters of m ≥ 2 rows.

A *stratum* is the set of rows of one class in one of the data's own splits. Looks are centred
within strata, since images of one class are alike without being a group.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

MIN_Z_SCORE = 6
"""The statistic must lie this many standard deviations above 0."""
_COMPONENTS = 24
"""The number of principal components of the looks that are kept."""
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class CentredVectors:
    """A centred vector for each row: that row of `values` minus `mean`.

    The mean is kept apart so that one-hot labels can stay sparse.
    """

    values: np.ndarray | csr_array
    mean: np.ndarray
    squared_norms: np.ndarray
    squared_covariance_norm: float
    """The squared Frobenius norm of the covariance matrix of the vectors."""

    @classmethod
    def from_labels(cls, labels: np.ndarray) -> Self:
        """Encode labels, which are numbered from 0, as centred one-hot vectors."""
        one_hot = _membership(labels).T.tocsr()
        shares = np.bincount(labels) / len(labels)
        agreement = shares @ shares
        squared_norms = 1 - 2 * shares[labels] + agreement
        squared_covariance_norm = agreement - 2 * (shares**3).sum() + agreement**2
        return cls(one_hot, shares, squared_norms, squared_covariance_norm)

    @classmethod
    def from_looks(cls, looks: np.ndarray, strata: np.ndarray) -> Self:
        """Reduce looks to their principal components, and centre them within each stratum.

        Each is scaled to unit length, so that a few outliers cannot decide a test.
        """
        step = len(looks) // _BLOCK_ROWS + 1
        sample = _centre(looks[::step].astype(np.float32), strata[::step])
        _, scales, directions = np.linalg.svd(sample, full_matrices=False)
        # Whiten by half. Without that, brightness would dominate every look.
        axes = (directions.T / np.sqrt(scales + 1e-3 * scales[0] + 1e-6))[:, :_COMPONENTS]
        blocks = [block.astype(np.float32) @ axes for block in np.array_split(looks, step)]
        values = _centre(np.concatenate(blocks), strata)
        values = _centre(values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-6), strata)
        squared_covariance_norm = float(np.square(values.T @ values / len(values)).sum())
        squared_norms = np.square(values).sum(1)
        return cls(values, np.zeros(values.shape[1]), squared_norms, squared_covariance_norm)

    def intraclass_correlation(self, clusters: np.ndarray, ordered: bool) -> float:
        """Estimate the intraclass correlation, or return 0 if it is not significant.

        `clusters` numbers each row's cluster from 0. If these are `ordered` measurements, only the
        similarity beyond that of adjacent clusters counts, and it must be most of the similarity.
        For example, trees of similar weight are alike, but trees with adjacent numbers are not.
        """
        membership, sizes = _membership(clusters), np.bincount(clusters)
        means = csr_array(membership / sizes[:, None]) @ self.values
        offsets = means @ self.mean
        has_pairs = sizes > 1

        def products_of_means(first: slice, second: slice) -> np.ndarray:
            uncentred = (means[first] * means[second]).sum(axis=1)
            return np.asarray(uncentred - offsets[first] - offsets[second] + self.mean @ self.mean)

        # Within a cluster, the sum of x·x′ over all ordered pairs is |Σx|² − Σ|x|².
        squared_sums = sizes**2 * products_of_means(slice(None), slice(None))
        pair_sums = squared_sums - membership @ self.squared_norms
        statistic = excess = (pair_sums[has_pairs] / (sizes[has_pairs] - 1)).sum()
        if ordered:
            adjacent = products_of_means(slice(None, -1), slice(1, None))
            both_sides = (np.r_[adjacent[0], adjacent] + np.r_[adjacent, adjacent[-1]]) / 2
            excess -= max((sizes * both_sides)[has_pairs].sum(), 0)
        weight = (sizes[has_pairs] / (sizes[has_pairs] - 1)).sum()
        deviation = np.sqrt(2 * self.squared_covariance_norm * weight)
        if excess <= max(MIN_Z_SCORE * deviation, statistic / 2, 1e-6):
            return 0
        return float(excess / self.squared_norms.sum())


def _membership(clusters: np.ndarray) -> csr_array:
    """Return the sparse matrix of clusters × rows that is 1 where a row is in a cluster."""
    return csr_array((np.ones(len(clusters), np.float32), (clusters, np.arange(len(clusters)))))


def _centre(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    means = _membership(strata) @ values / np.maximum(np.bincount(strata), 1)[:, None]
    return np.subtract(values, means.astype(np.float32)[strata], dtype=np.float32)
