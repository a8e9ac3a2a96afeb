import pytest
import torch
from core_support import CPU
from torch.nn.functional import adaptive_avg_pool2d
from torch.utils.flop_counter import FlopCounterMode

from pacssl.models.compact import Cells, MeanOfCells
from pacssl.models.coupling import refuse_coupling
from pacssl.models.encoder import build_encoder
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.models.network import Network


def compact_for(shape, **arguments):
    return build_encoder(EncoderSettings(name="compact", arguments=arguments, dim=6), shape, 0)


@pytest.mark.parametrize(
    "shape", [(8, 8, 1), (9, 40, 3), (1, 90, 1), (28, 28, 1), (47, 47, 3), (224, 224, 3)]
)
def test_it_takes_any_size_and_treats_each_image_alone(shape):
    encoder, images = compact_for(shape, width=4), torch.randn(3, shape[2], *shape[:2])
    refuse_coupling(encoder.backbone, images)
    network = Network(encoder, "float32", CPU)
    features, embeddings = network(images)
    assert (features.shape, embeddings.shape) == ((3, 288), (3, 6))
    torch.testing.assert_close(network(images[1:2]), (features[1:2], embeddings[1:2]))
    assert network(images[..., :4, :4])[0].shape == (3, 288)


def test_large_images_cost_little_more_than_small_ones():
    def operations(side):
        encoder = compact_for((side, side, 3))
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            encoder(torch.zeros(1, 3, side, side))
        return counter.get_total_flops()

    assert max(map(operations, (64, 90, 128, 224))) < 3 * operations(32)


@pytest.mark.parametrize("size", [(1, 1), (3, 4), (5, 2)])
def test_cells_pool_adaptively(size):
    maps = torch.randn(2, 3, *size)
    expected, features = adaptive_avg_pool2d(maps, 3), Cells()(maps)
    torch.testing.assert_close(features, expected.permute(0, 2, 3, 1).flatten(1))
    torch.testing.assert_close(MeanOfCells()(features), expected.mean((2, 3)))
