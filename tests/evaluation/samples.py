"""Samples for the tests of this package."""

import numpy as np
from core_support import augmenter_for

from pacssl.evaluation.encoded import EncodedSample
from pacssl.evaluation.sample import Sample


def encode(model, split, recipe):
    sample = Sample.of(split.labels, split.groups)
    return EncodedSample.of_images(sample, split.images, model, augmenter_for(recipe))


def gaussians(count, width, seed=0, distance=1.5):
    """Features and labels of three Gaussian classes of unequal size."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, count, p=[0.5, 0.3, 0.2])
    return (distance * np.eye(width)[labels] + rng.normal(size=(count, width))).astype("f4"), labels
