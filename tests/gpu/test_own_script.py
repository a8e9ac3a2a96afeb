"""`certify_posterior` with the posterior on a card, and the images there or on the CPU."""

import pytest
import torch
from gpu.simulated_card import CARD
from torch import nn

import pacssl


@pytest.mark.parametrize("place", ["cpu", CARD])
def test_a_posterior_on_the_card_is_certified(card, place, monkeypatch):
    if card is not None:  # the simulated card has no global generator
        monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: None)
        monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: None)
    module = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    module[1].bias.data[0] = 100
    posterior = pacssl.GaussianModule(module, sigma=0.01).posterior().to(CARD)
    images, labels = torch.rand(40, 1, 4, 4, device=place), torch.arange(40, device=place) % 2
    for views in (pacssl.Views(), lambda batch: batch + torch.randn_like(batch)):
        found = pacssl.certify_posterior(
            posterior, images, labels, views=views, loss="simclr", passes=1, units_per_draw=10
        )
        assert found["certified.top1_error"].evidence.terms["top1_error"].mean == pytest.approx(0.5)
        assert found["certified.loss"].bound > 5  # a collapsed encoder has the loss log 250
