"""A user's own step: the docs' example works, and one that would void a certificate is refused."""

import itertools
import random as python_random
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from core_support import CPU, augmenter_for, blocks, gaussian_for, pictures, seeded, tiny_recipe

from pacssl.augment.augmentation import Augmentation, AugmentSettings, build_custom_step
from pacssl.augment.augmenter import Augmenter, check_independent_views
from pacssl.augment.transforms import Blur, Rotation
from pacssl.config.grid import grid, recipe_at
from pacssl.config.loading import parse_config
from pacssl.config.recipe import loss_of
from pacssl.training.objectives import classic
from pacssl.training.trainer import train
from pacssl.utils.errors import InputError

IMAGES = torch.from_numpy(pictures(200)[0])
CALLS = itertools.count()


def views_of(**settings):
    return Augmenter(AugmentSettings(**settings), [0] * 3, [1] * 3, CPU)(IMAGES, seeded())


@pytest.fixture
def example(folder):
    (folder / "mine.py").write_text(blocks("extending.md#Augmentation", "python")[0])
    return parse_config(blocks("extending.md#Augmentation", "yaml")[0], "the docs")


@pytest.fixture
def named(monkeypatch):
    """Gives the name of a class that applies a function."""

    def define(function):
        class Step(Augmentation):
            def apply(self, views, random):
                return function(views, random)

        monkeypatch.setitem(sys.modules, "steps", SimpleNamespace(Step=Step))
        return "steps:Step"

    return define


def test_the_example_adds_its_noise_to_the_built_in_views(example):
    recipes = [recipe_at(point, 3, "") for point in grid([example], "")]
    for recipe, deviation in zip(recipes, (0.02, 0.1), strict=True):
        plain, views = views_of(crop=False), views_of(**recipe.augment.model_dump())
        changed = (views != plain).flatten(1).any(1)
        noise = (views - plain)[changed][(plain[changed] - 0.5).abs() < 0.2]
        assert float(changed.float().mean()) == pytest.approx(0.5, abs=0.1)
        assert float(noise.std()) == pytest.approx(deviation, rel=0.05)


def test_the_example_trains_and_the_seed_decides_its_result(example):
    def trained(**augment):
        recipe = tiny_recipe(augment=augment)
        model = gaussian_for(recipe)
        train(model, IMAGES[:16], augmenter_for(recipe), loss_of(recipe), classic, recipe.prior)
        return model.mean

    first = trained(name="mine:SensorNoise")
    assert torch.equal(first, trained(name="mine:SensorNoise"))
    assert not torch.equal(first, trained())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"deviaton": 1}, "augment.deviaton: unknown key. Did you mean deviation?"),
        ({"corp": False}, "augment.corp: unknown key. Did you mean crop?"),
        ({"deviation": "much"}, "augment.deviation: must be a valid number"),
        ({"name": "mine:Absent"}, "Cannot import mine:Absent"),
        ({"name": "pathlib:Path"}, "must be a subclass of pacssl.Augmentation"),
        ({"name": "pacssl:Augmentation"}, "must define apply"),
    ],
)
def test_a_mistaken_block_is_explained(example, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        build_custom_step(AugmentSettings(**{"name": "mine:SensorNoise"} | settings))


def test_a_parameter_cannot_hide_behind_a_built_in_key(monkeypatch):
    class Step(Blur):
        hue: float = 0

    monkeypatch.setitem(sys.modules, "steps", SimpleNamespace(Step=Step))
    with pytest.raises(InputError, match=r"augment\.hue is a built-in key"):
        build_custom_step(AugmentSettings(name="steps:Step", probability=1))


MISTAKES = {
    "randomness of its own": [
        lambda v, r: v * torch.rand(len(v), 1, 1, 1),
        lambda v, r: v * np.random.default_rng().random(),
        lambda v, r: 1 - v if torch.rand(1) < 1e-6 else v,
        lambda v, r: 1 - v if np.random.rand() < 1e-6 else v,
        lambda v, r: 1 - v if python_random.random() < 1e-6 else v,
        lambda v, r: v / (1 + next(CALLS)),
    ],
    "shares a draw": [
        lambda v, r: v * r()[0],
        lambda v, r: v * r(1, 1, 1).roll(1, 0),
        lambda v, r: 1 - v if r()[-1] < 0.001 else v,
        lambda v, r: 1 - v if r().max() > 0.999 else v,
        lambda v, r: v * torch.rand(len(v), 1, 1, 1, generator=seeded()),
    ],
    "mixes the images": [
        lambda v, r: v.lerp(v.flip(0), r(1, 1, 1)),
        lambda v, r: v[r().argsort()].where(r(1, 1, 1) < 0.001, v),
        lambda v, r: v - v.mean(),
        lambda v, r: v / v.max().clamp(min=0.1),
    ],
    "changes the shape": [lambda v, r: v[..., 1:], lambda v, r: v.mean(1, keepdim=True)],
    "not finite": [lambda v, r: v.log(), lambda v, r: v / v.std((1, 2, 3), keepdim=True)],
    "Return a torch tensor of floats": [lambda v, r: None, lambda v, r: (255 * v).byte()],
    "failed on views of shape": [lambda v, r: v * r()],
}


@pytest.mark.parametrize(
    ("message", "function"),
    [(message, f) for message, functions in MISTAKES.items() for f in functions],
)
def test_a_step_that_would_void_a_certificate_makes_no_view(named, message, function):
    with pytest.raises(InputError, match=f"augment.name: steps:Step .*{message}"):
        views_of(name=named(function))


@pytest.mark.parametrize(
    "function",
    [
        lambda v, r: v.neg_().add_(1),
        lambda v, r: v.mean(1, keepdim=True).expand_as(v),
        lambda v, r: v.double().sqrt(),
        lambda v, r: torch.nn.functional.conv2d(v, torch.full((3, 3, 3, 3), 1 / 27), padding=1),
    ],
    ids=["in place", "expanded", "float64", "convolution"],
)
def test_a_sound_step_acts_before_normalisation(named, function):
    augmenter = Augmenter(AugmentSettings(name=named(function)), [0.5] * 3, [0.25] * 3, CPU)
    expected = (function(views_of(), None).float() - 0.5) / 0.25
    torch.testing.assert_close(augmenter(IMAGES, seeded()), expected)


@pytest.mark.parametrize("step", [Rotation(degrees=180), Blur(probability=0.5)], ids=repr)
def test_the_built_in_steps_pass_the_check(step):
    check_independent_views(step, "built in", (3, 48, 64))
