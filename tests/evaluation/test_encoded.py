"""The outputs of a module on a sample."""

import numpy as np
import torch
from core_support import augmenter_for, encoder_for, seeded, tiny_dataset, tiny_recipe
from evaluation.samples import encode
from torch.nn.functional import normalize

from pacssl.evaluation import encoded
from pacssl.evaluation.measuring import measure
from pacssl.evaluation.sample import Sample
from pacssl.evaluation.tuning import fit_pilot
from pacssl.losses.joint_embedding import VICReg
from pacssl.losses.registry import LossSettings
from pacssl.models.gaussian import GaussianModule


@torch.no_grad()
def test_encoding_in_chunks_keeps_the_order(monkeypatch):
    monkeypatch.setattr(encoded, "_IMAGES_AT_ONCE", 16)
    recipe, split = tiny_recipe(), tiny_dataset().test
    test = encode(encoder := encoder_for(recipe), split, recipe)
    outputs = test.encode_clean(test.units.rows, seeded())
    at_once = encoder.encode(augmenter_for(recipe).clean(torch.from_numpy(split.images)))
    torch.testing.assert_close((outputs["features"], outputs["embeddings"]), at_once)


def test_any_gaussian_module_can_be_measured_on_plain_tensors():
    """The module is the identity on average, and the two classes lie on the two axes."""
    layer, labels = torch.nn.Linear(2, 2, bias=False), np.arange(40) % 2
    torch.nn.init.eye_(layer.weight)
    gaussian, points = GaussianModule(layer, sigma=0.01), torch.eye(2)[labels]
    sample = encoded.EncodedSample(
        Sample.of(labels),
        views=lambda rows, _, count: normalize(gaussian.network(points[rows].repeat(count, 1))),
        clean=lambda rows: {"features": gaussian.network(points[rows])},
        redraw=gaussian.sampler(),
    )
    loss, settings = VICReg(beta=1, lam=3, dim=2, batch_size=10), LossSettings(beta=1, lam=3)
    pilot = fit_pilot(sample, loss, ["x", "y"], certificate_units=40)
    terms = measure("certified", sample, loss, settings, pilot, passes=3).terms
    assert terms["top1_error"].mean == 0 and terms["top1_error"].monte_carlo.draws == 12
    # Of a row's nine others in its batch, four are equal to it and five orthogonal.
    assert 0 < terms["squared_cosine"].mean - 4 / 9 < 0.001
