import pytest
import torch
from core_support import (
    CPU,
    ENCODER,
    SHAPE,
    assert_same,
    gaussian_for,
    seeded,
    tiny_dataset,
    tiny_recipe,
)

from pacssl.models.encoder import build_encoder
from pacssl.models.gaussian import Gaussian
from pacssl.store.weights_file import Weights, compute_check_values, write_weights
from pacssl.utils.errors import InputError

MANIFEST = tiny_dataset().manifest
IMAGES = torch.randn(3, 3, 8, 8, generator=seeded())


def store(path, model, weights=None):
    return Weights.read(path, write_weights(path, model, MANIFEST, weights))


def shifted(model):
    """Move the model, and make where it was its prior."""
    mean = model.mean.detach() + torch.randn_like(model.mean) / 10
    model.set_distribution(Gaussian(mean, torch.rand_like(mean)), model.distribution())
    return model


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("encoder", [ENCODER, {"name": "core_encoders:Plain"}])
def test_stored_weights_compute_the_same_function_and_kl(encoder, precision, tmp_path):
    recipe = tiny_recipe(encoder=encoder)

    def blank():
        return build_encoder(recipe.encoder, SHAPE, seed=1)

    model = shifted(gaussian_for(recipe, precision))
    prior = store(tmp_path / "prior", model)
    posterior = store(tmp_path / "posterior", shifted(model))
    loaded = posterior.load_gaussian(blank(), CPU, prior)
    assert loaded.network.precision == precision and loaded.exact_kl() == model.exact_kl()
    assert_same(vars(loaded.distribution()), vars(model.distribution()))
    assert_same(*(each.sampler()(seeded()).encode(IMAGES) for each in (loaded, model)))
    assert_same(posterior.load_mean(blank(), CPU)(IMAGES), model.mean_module()(IMAGES))
    assert posterior.load_mean(blank(), CPU, deployed=True).precision == "float32"

    draw, _ = model.draw_once(seeded())
    drawn = store(tmp_path / "drawn", model, draw)
    network = drawn.load_mean(blank(), CPU)
    assert drawn.check_values(network) == pytest.approx(compute_check_values(model, SHAPE, draw))
    assert_same(network(IMAGES), model.module_with(draw)(IMAGES))


def test_the_weights_of_another_encoder_or_another_run_are_refused(tmp_path):
    path, other = tmp_path / "prior.safetensors", tiny_recipe(encoder=ENCODER | {"dim": 5})
    weights = store(path, gaussian_for(tiny_recipe()))
    with pytest.raises(InputError, match="another architecture"):
        weights.load_gaussian(build_encoder(other.encoder, SHAPE, 0), CPU)
    store(path, gaussian_for(other))
    with pytest.raises(InputError, match="not the file that its run recorded"):
        Weights.read(path, weights.header["checksum"])
