"""The pilot's reference features."""

import numpy as np
from evaluation.samples import gaussians

from pacssl.evaluation.pilot import nearest_distances, reference_features


def test_distances_are_to_the_nearest_direction():
    known, new = gaussians(50, 4)[0], gaussians(1500, 4, seed=1)[0]
    cosines = new @ known.T / np.outer(*(np.linalg.norm(x, axis=1) for x in (new, known)))
    found = nearest_distances(new, reference_features(known))
    np.testing.assert_allclose(found, 1 - cosines.max(1), atol=1e-3)
