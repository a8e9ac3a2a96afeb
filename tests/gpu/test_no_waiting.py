"""No step of training or measuring makes the host wait for the device."""

import pytest
import torch
from core_support import (
    augmenter_for,
    encoder_for,
    gaussian_for,
    tiny_dataset,
    tiny_recipe,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pacssl.augment.augmenter import Augmenter
from pacssl.augment.finetune_steps import Erasing, Shift
from pacssl.config.recipe import loss_of
from pacssl.evaluation.encoded import EncodedSample
from pacssl.evaluation.measuring import Accumulator, Meter
from pacssl.evaluation.sample import Sample
from pacssl.evaluation.terms import PROBE_TERMS, Probes
from pacssl.models.encoder_settings import Classifier
from pacssl.training.objectives import bernstein, classic
from pacssl.training.supervised import ClassifierTrainer
from pacssl.training.trainer import Trainer

META = torch.device("meta")
"""Its tensors hold no values, so whatever would make the host wait for a GPU raises."""


class NoWaiting(TorchDispatchMode):
    """Fails if a host tensor enters an operation on the device, except by a non-blocking copy."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        tensors = [t for t in tree_leaves([args, kwargs, result]) if torch.is_tensor(t) and t.ndim]
        assert len({t.device for t in tensors}) < 2 or kwargs.get("non_blocking"), func
        return result


def meta_images():
    return torch.empty(16, 8, 8, 3, dtype=torch.uint8, device=META)


@pytest.mark.parametrize(
    ("name", "objective", "precision"),
    [
        ("vicreg", bernstein, "bfloat16"),
        ("simclr", bernstein, "float32"),
        ("bt", classic, "float32"),
    ],
)
def test_a_step_stays_on_the_device(name, objective, precision):
    recipe = tiny_recipe(loss={"name": name})
    model, augmenter = gaussian_for(recipe, precision, META), augmenter_for(recipe, META)
    trainer = Trainer(model, loss_of(recipe), objective, recipe.prior, n=100)
    with trainer.attached(), NoWaiting():
        _, *results = trainer.step(0, meta_images(), augmenter, learning_rate=0.1)
    results += trainer.updater.state.values()
    assert {tensor.device for tensor in results} == {META}


def test_a_step_of_fine_tuning_stays_on_the_device():
    recipe = tiny_recipe(finetune={})
    encoder = encoder_for(recipe, device=META)
    encoder.make_classifier(Classifier(classes=3))
    trainer = ClassifierTrainer(encoder.into_gaussian(0.01, META, "bfloat16"), recipe.finetune)
    steps = Shift(most=0.2), Erasing(side=0.2)
    augmenter = Augmenter(recipe.finetune.views.augment, [0.4] * 3, [0.3] * 3, META, steps)
    labels = torch.empty(16, dtype=torch.long, device=META)
    with trainer.attached(), NoWaiting():
        results = trainer.step(0, meta_images(), labels, augmenter, learning_rate=0.1)
    assert {tensor.device for tensor in results} == {META}


@pytest.mark.parametrize("name", ["bt", "simclr"])
def test_a_measured_batch_stays_on_the_device(name):
    recipe = tiny_recipe(loss={"name": name})
    shapes = {"top1_error": (17, 3), "top1_error_projection": (7, 3), "centre_distance": (3, 6)}
    tensors = {term: torch.empty(shapes.get(term, (6, 3)), device=META) for term in PROBE_TERMS}
    probes = Probes(["r", "g", "b"], tensors)
    vars(probes)["norms"] = {}  # read from the device once, not for each batch
    split, model = tiny_dataset().test, gaussian_for(recipe, device=META)
    augmenter = augmenter_for(recipe, META)
    encoded = EncodedSample.of_images(Sample.of(split.labels), split.images, model, augmenter)
    meter = Meter(loss_of(recipe), 16, probes, repeats=2)
    with NoWaiting():
        terms = meter.terms(encoded, encoded.units[:16], None)
        accumulator = Accumulator(terms, {}, 2, 16)
        accumulator.record(1, terms)
    assert {rows.device for rows in accumulator.state.values()} == {META}
