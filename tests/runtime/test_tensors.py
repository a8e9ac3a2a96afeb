import math

import numpy as np
import pytest
import torch
from core_support import CPU, on_sphere

from pacssl.runtime.tensors import Feeder, unit_length

D = 4


@pytest.mark.parametrize("scale", [1e-40, 1e-25, 1, 1e30])
def test_unit_length_keeps_the_direction_at_any_scale(scale):
    directions = on_sphere(5, D).float()
    torch.testing.assert_close(unit_length(directions * scale), directions, atol=1e-4, rtol=0)


def test_unit_length_of_zero_and_of_broken_rows():
    rows = unit_length(torch.tensor([[0, 0], [math.nan, 1], [1, math.inf], [3, 4]]))
    torch.testing.assert_close(rows[[0, 3]], torch.tensor([[1, 0], [0.6, 0.8]]))
    assert rows[1:3].isnan().any(1).all()


def test_unit_length_has_the_gradient_of_normalisation():
    assert torch.autograd.gradcheck(unit_length, (3 * on_sphere(3, D)).requires_grad_())


@pytest.mark.parametrize("convert", [np.array, torch.from_numpy])
def test_the_feeder_gives_each_image_once(convert):
    images = np.arange(11, dtype=np.uint8).reshape(-1, 1, 1, 1)
    feeder = Feeder(convert(images), CPU)
    assert feeder.take(np.array([7, 0, 10])).flatten().tolist() == [7, 0, 10]

    def epoch(seed, skip=0):
        return torch.cat([*feeder.batches(3, seed, skip)]).flatten().tolist()

    assert len(set(epoch(0))) == 9
    assert epoch(0, skip=1) == epoch(0)[3:] != epoch(1)[3:]
