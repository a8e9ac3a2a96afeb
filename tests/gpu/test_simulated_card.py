"""The simulated card refuses what a real one refuses. Otherwise its tests would show nothing."""

import pytest
import torch
from gpu.simulated_card import CARD, simulated_card

MISTAKES = {
    "a sum": lambda there: there + torch.ones(3),
    "a view of a result": lambda there: torch.cat([(2 * there)[1:], torch.ones(1)]),
    "an array": lambda there: there.numpy(),
    "indices into the CPU's tensor": lambda there: torch.ones(3)[there.long()],
    "the CPU's generator": lambda there: torch.rand(3, generator=torch.Generator(), device=CARD),
    "a module on the CPU": lambda there: torch.nn.Linear(3, 1)(there),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_it_refuses(mistake):
    with simulated_card(), pytest.raises((RuntimeError, TypeError), match=r"device|card"):
        MISTAKES[mistake](torch.ones(3, device=CARD))
