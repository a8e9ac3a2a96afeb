"""Tiny images whose class and subject show through noise, as much as a test asks for."""

import numpy as np

SIDE = 8
_CLASSES = np.random.default_rng(7).normal(size=(2, SIDE, SIDE))


def looks(rng, labels, signal=0.0):
    """One look for each label. At `signal` 0 no classifier beats guessing."""
    signal = np.reshape(signal, (-1, 1, 1))
    return signal * _CLASSES[labels] + rng.normal(size=(len(labels), SIDE, SIDE))


def shots(rng, subjects, noise=0.6):
    """A photo of each look: like the other photos of that look, and no copy of them."""
    return pixels(subjects + noise * rng.normal(size=subjects.shape))


def pixels(values):
    return np.clip(128 + 35 * values, 0, 255).astype(np.uint8)
