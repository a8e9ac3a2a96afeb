import os

import pytest
import torch._dynamo  # noqa: F401 - libraries import it, and it must find the real torch.Generator
from gpu.simulated_card import simulated_card


@pytest.fixture(scope="module")
def card():
    """The real card under `make test-gpu`. Otherwise a simulated one, which counts its work."""
    if "PACSSL_TEST_DEVICE" in os.environ:
        yield
        return
    with simulated_card() as counts:
        yield counts
