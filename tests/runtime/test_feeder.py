import numpy as np
import pytest
import torch
from core_support import CPU

from pacssl.runtime.feeder import Feeder


@pytest.mark.parametrize("convert", [np.array, torch.from_numpy])
def test_the_feeder_gives_each_image_once(convert):
    images = np.arange(11, dtype=np.uint8).reshape(-1, 1, 1, 1)
    feeder = Feeder(convert(images), CPU)
    assert feeder.take(np.array([7, 0, 10])).flatten().tolist() == [7, 0, 10]

    def epoch(seed, skip=0):
        return torch.cat([*feeder.batches(3, seed, skip)]).flatten().tolist()

    assert len(set(epoch(0))) == 9
    assert epoch(0, skip=1) == epoch(0)[3:] != epoch(1)[3:]
