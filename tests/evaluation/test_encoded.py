"""An encoder's outputs on many rows."""

import torch
from core_support import augmenter_for, encoder_for, seeded, tiny_dataset, tiny_recipe
from evaluation.samples import encode

from pacssl.evaluation import encoded


@torch.no_grad()
def test_encoding_in_chunks_keeps_the_order(monkeypatch):
    monkeypatch.setattr(encoded, "_IMAGES_AT_ONCE", 16)
    recipe, split = tiny_recipe(), tiny_dataset().test
    test = encode(encoder := encoder_for(recipe), split, recipe)
    outputs = test.encode_clean(test.units.rows, seeded())
    at_once = encoder.encode(augmenter_for(recipe).clean(torch.from_numpy(split.images)))
    torch.testing.assert_close((outputs["features"], outputs["embeddings"]), at_once)
