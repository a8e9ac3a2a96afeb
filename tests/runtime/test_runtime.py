import numpy as np
import pytest
import torch
from core_support import CPU, augmenter_for, network_for, outputs_of, tiny_dataset, tiny_recipe
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pacssl.data.store import Split
from pacssl.evaluation.accumulator import Accumulator
from pacssl.evaluation.meter import Meter
from pacssl.evaluation.terms import PROBE_TERMS, Probes
from pacssl.losses.registry import loss_of
from pacssl.models.gaussian import Gaussian
from pacssl.runtime import seeds
from pacssl.runtime.feeder import Feeder
from pacssl.training.objectives import bernstein, classic
from pacssl.training.trainer import Trainer
from pacssl.training.variational import GaussianWeights

META = torch.device("meta")
"""Its tensors hold no values, so whatever would make the host wait for a GPU raises."""


class NoWaiting(TorchDispatchMode):
    """Nor may a tensor of the host enter an operation, but by a copy that does not block."""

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
    network, loss = network_for(recipe, precision, META), loss_of(recipe)
    weights = GaussianWeights(Gaussian.around(network.initial, 0.01), recipe.prior, 0)
    parts = network, weights, augmenter_for(recipe, META), loss, objective(loss, 1, 100)
    trainer = Trainer(*parts, recipe.prior, 0, 2)
    with NoWaiting():
        results = trainer.step(meta_images()), *weights.state.values()
    assert {tensor.device for tensor in results} == {META}


@pytest.mark.parametrize("name", ["bt", "simclr"])
def test_a_measured_batch_stays_on_the_device(name):
    recipe = tiny_recipe(loss={"name": name})
    shapes = {"top1_error": (17, 3), "top1_error_projection": (7, 3), "centre_distance": (3, 6)}
    tensors = {term: torch.empty(shapes.get(term, (6, 3)), device=META) for term in PROBE_TERMS}
    probes = Probes(["r", "g", "b"], tensors)
    vars(probes)["norms"] = {}  # read from the device once, not for each batch
    outputs = outputs_of(network_for(recipe, device=META), tiny_dataset().test, recipe)
    meter = Meter(loss_of(recipe), 16, 0, probes, repeats=2)
    with NoWaiting():
        terms = meter.observe(outputs, outputs.units[:16], None)
        tally = Accumulator(terms, {}, 2, 16)
        tally.record(1, terms)
    assert {rows.device for rows in tally.state.values()} == {META}


def test_streams_differ_in_the_bits_that_the_generator_keeps():
    streams = [seeds.stream(CPU, 0, purpose, n) for purpose in seeds._PURPOSES for n in range(200)]
    assert len({stream.initial_seed() % 2**32 for stream in streams}) == len(streams)


@pytest.mark.parametrize("resident", [False, True])
def test_the_feeder_gives_each_image_once(resident):
    images = np.arange(11, dtype=np.uint8).reshape(-1, 1, 1, 1)
    feeder = Feeder(Split(images, np.arange(11), np.arange(11)), CPU)
    if resident:
        feeder._resident = torch.from_numpy(images)
    assert feeder.take(np.array([7, 0, 10])).flatten().tolist() == [7, 0, 10]

    def epoch(seed, skip=0):
        return torch.cat([*feeder.shuffled(3, seed, skip)]).flatten().tolist()

    assert len(set(epoch(0))) == 9
    assert epoch(0, skip=1) == epoch(0)[3:] != epoch(1)[3:]
