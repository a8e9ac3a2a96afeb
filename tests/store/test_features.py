"""Cached features, when several jobs want them at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pacssl.store.features import cached_features

IMAGES = np.arange(6, dtype=np.uint8).reshape(6, 1, 1, 1)


def test_a_job_that_waits_for_the_card_does_not_block_the_job_that_has_it(tmp_path):
    def encode(images):
        encoded.extend(images.ravel().tolist())
        return images.reshape(-1, 1).astype(np.float32)

    def load_when_the_card_is_free():
        waiting.set()
        assert free.wait(30), "deadlock"
        return encode

    encoded, waiting, free = [], threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        later = pool.submit(cached_features, tmp_path, IMAGES, load_when_the_card_is_free)
        assert waiting.wait(30)
        first = cached_features(tmp_path, IMAGES[:4], lambda: encode)
        free.set()
        assert later.result().ravel().tolist() == [0, 1, 2, 3, 4, 5]
    assert first.ravel().tolist() == [0, 1, 2, 3] and sorted(encoded) == [0, 1, 2, 3, 4, 5]
    reversed_features = cached_features(tmp_path, IMAGES[::-1], load_encoder=None)
    assert reversed_features.ravel().tolist() == [5, 4, 3, 2, 1, 0]
