import os

import pytest
from gpu.simulated_card import simulated_card


@pytest.fixture(scope="module")
def card():
    """The real card under `make test-gpu`. Otherwise a simulated one, which counts its work."""
    if "PACSSL_TEST_DEVICE" in os.environ:
        yield
        return
    with simulated_card() as counts:
        yield counts
