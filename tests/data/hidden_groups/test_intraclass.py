"""The estimate of the intraclass correlation agrees with its definition."""

import numpy as np
import pytest

from pacssl.data.hidden_groups.intraclass import CentredVectors


def test_the_correlation_is_the_mean_product_with_the_other_rows_of_a_cluster():
    subjects = np.arange(240) // 6
    labels = np.where(np.random.default_rng(0).random(240) < 0.8, subjects % 3, 0)
    clusters = np.minimum(subjects, 35)
    vectors = np.eye(3)[labels] - np.eye(3)[labels].mean(0)
    others = (clusters[:, None] == clusters) & ~np.eye(240, dtype=bool)
    expected = ((vectors @ vectors.T * others).sum(1) / others.sum(1)).sum() / (vectors**2).sum()
    centred = CentredVectors.from_labels(labels)
    estimate = centred.intraclass_correlation(clusters, ordered=False)
    assert estimate == pytest.approx(expected, rel=1e-4)
    covariance = np.cov(vectors.T, bias=True)
    assert centred.squared_covariance_norm == pytest.approx((covariance**2).sum())
