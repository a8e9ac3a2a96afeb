import itertools
import math
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
import torch
from core_support import (
    CPU,
    DyingCheckpoint,
    Killed,
    network_for,
    on_sphere,
    pictures,
    sampler_for,
    tiny_dataset,
    tiny_recipe,
)
from pacssl.measure.monte_carlo import Meter
from pacssl.measure.piloting import fit_pilot
from pacssl.measure.sampler import Sampler

from pacssl.augment.augmenter import Augmenter
from pacssl.bounds.moments import Centre
from pacssl.data.prepare import prepare
from pacssl.data.store import open_dataset
from pacssl.errors import InputError
from pacssl.losses.pairs import Pairs
from pacssl.measure import piloting
from pacssl.measure.measurement import measure_run
from pacssl.measure.pilot import Pilot
from pacssl.measure.tally import Tally, Term, centres_from
from pacssl.measure.terms import Downstream, error_term
from pacssl.models.gaussian import Gaussian
from pacssl.runtime.feeder import Feeder
from pacssl.settings.data import DataSettings
from pacssl.settings.stages import MeasureSettings
from pacssl.training.stages import fit_posterior, fit_prior

DATA, RECIPE = tiny_dataset(), tiny_recipe()
NO_PILOT = Pilot({}, [], None)


def tally_of(batches, centre):
    terms = [{"x": Term(values, (-2.0, 3.0))} for values in batches]
    tally = Tally(terms[0], {"x": centre}, len(terms))
    for row, term in enumerate(terms):
        tally.record(row, term)
    return tally


@pytest.mark.parametrize(("shape", "independent"), [((), 1), ((5,), 5), ((5, 5), 2)])
def test_moments_agree_with_loops(shape, independent):
    batches = torch.rand(6, *shape) * 5 - 2
    places = list(itertools.permutations(range(5), len(shape)))
    scaled = [[(float(values[place]) + 2) / 5 for place in places] for values in batches]
    means = [fmean(xs) for xs in scaled]
    spreads = [fmean((x - 0.3) ** 2 for x in xs) for xs in scaled]
    tally = tally_of(batches, Centre(mean=0.3, variance=0.1))
    found = tally.moments(batches=3, sampled=True)["x"]
    assert found.size == 3 * independent
    assert (found.mean, found.spread) == pytest.approx((fmean(means), fmean(spreads)))
    assert found.estimate == pytest.approx(5 * fmean(means) - 2)
    assert found.monte_carlo.model_dump() == pytest.approx(
        {
            "draws": 6,
            "mean_scatter": fmean((mean - 0.3) ** 2 for mean in means),
            "spread_scatter": fmean((spread - 0.1) ** 2 for spread in spreads),
        }
    )
    centre = centres_from({"x": found})["x"]
    assert (centre.mean, centre.variance) == pytest.approx((np.mean(scaled), np.var(scaled)))


@pytest.mark.parametrize("broken", [math.nan, math.inf, -math.inf, 3.1, -2.1])
def test_values_beyond_their_range_are_refused(broken):
    with pytest.raises(InputError, match="not finite or out of range"):
        tally_of(torch.tensor([[0, broken]]), Centre()).moments(1, sampled=False)


def test_rounding_errors_are_clamped():
    tally = tally_of(torch.tensor([[3.0001, 3.0001, 3, -2.0001]]), Centre())
    assert tally.moments(1, sampled=False)["x"].mean == 0.75


def test_downstream_terms():
    views, centres, labels = on_sphere(2, 4, 3), on_sphere(2, 3, seed=1), torch.tensor([0, 1, 1, 0])
    centres[0] /= 2
    views[:, 1] = -centres[1]
    probe = torch.tensor([[1.0, -1], [0, 1]])  # class 1 below one half
    features = torch.tensor([[1.0], [0.2], [0.7], [math.nan]])
    terms = Downstream(centres, probe, -probe).terms(
        Pairs(views.flatten(0, 1)), features, 2 * features, labels
    )
    distances = [fmean((v[i] - centres[labels[i]]).square().sum() for v in views) for i in range(4)]
    assert terms["centre_distance"].values.tolist() == pytest.approx(distances)
    assert terms["centre_distance"].range == pytest.approx((0, distances[1]))
    assert terms["top1_error"].values.tolist() == [0, 0, 1, 1]
    assert terms["top1_error_projection"].values.tolist() == [1, 1, 0, 1]
    assert error_term(probe, torch.tensor([[math.inf]]), labels[:1]).values == 1


def test_every_batch_has_fresh_views_and_one_fresh_draw():
    sampler, calls = sampler_for(RECIPE), []
    network = sampler.network
    network.encoder.register_forward_pre_hook(
        lambda _, inputs: calls.append((inputs[0].clone(), network.weights.clone()))
    )
    downstream = Downstream(torch.zeros(3, 6), torch.zeros(17, 3), torch.zeros(7, 3))
    meter = Meter(RECIPE.build_loss(), 16, 0, downstream)
    moments = meter.measure(sampler, Feeder(DATA.certificate, CPU), 3, "measure")["batch_loss"]
    assert (moments.size, moments.monte_carlo.draws) == (2, 6)
    augmented, clean = calls[-12::2], calls[-11::2]
    for index, ((views, draw), (images, same)) in enumerate(zip(augmented, clean, strict=True)):
        assert len(views) == 32 and not torch.equal(views[:16], views[16:])
        assert torch.equal(draw, same)
        stored = torch.from_numpy(DATA.certificate.images[index % 2 * 16 :][:16])
        assert torch.equal(images, sampler.augmenter.clean(stored))
    for first, second in itertools.combinations(augmented, 2):
        assert not torch.equal(first[0], second[0])
    noise = torch.stack([draw - sampler.weights.mean for _, draw in augmented]) / 0.01
    torch.testing.assert_close(noise.cov(), torch.eye(6), atol=0.15, rtol=0)


def measured(sampler, prior, checkpoint, recipe=RECIPE, pilot=NO_PILOT):
    settings = MeasureSettings(passes=4, test_passes=1)
    return measure_run(recipe, settings, [1.0], sampler, prior, pilot, DATA, checkpoint)


def test_a_record_describes_the_posterior_and_the_prior_mean(checkpoint):
    sampler = sampler_for(RECIPE)
    prior = sampler.weights
    moved = replace(sampler, weights=Gaussian(prior.mean + 0.02, prior.deviation))
    still, record = (measured(s, prior, checkpoint) for s in (sampler, moved))
    assert record["n"] == 32
    assert record["kl"] == pytest.approx(2 * len(prior.mean), rel=1e-4)
    assert record["posterior"]["loss_kernel"]["size"] == 16
    assert record["posterior"]["loss_kernel"]["monte_carlo"]["draws"] == 8
    assert record["prior_mean"]["loss_kernel"]["monte_carlo"] is None
    assert record["prior_mean"] == still["prior_mean"]
    assert record["posterior"] != still["posterior"]


def test_a_collapsed_encoder_is_flagged(checkpoint):
    sampler = sampler_for(RECIPE, deviation=1e-5)
    assert not measured(sampler, sampler.weights, checkpoint)["quantities"]["collapsed"]
    parts = sampler.network.unflatten(sampler.weights.mean)
    parts["head.2.weight"].zero_()
    parts["head.2.bias"].fill_(1)
    quantities = measured(sampler, sampler.weights, checkpoint)["quantities"]
    assert quantities["collapsed"] == quantities["empirical_zero_one"] == 1
    assert quantities["test_loss"] == pytest.approx(10 * (1 - 1 / 6), rel=1e-4)


@pytest.mark.parametrize(("name", "precision"), [("vicreg", "bfloat16"), ("simclr", "float32")])
def test_resumed_measurement_ends_as_an_unbroken_one(name, precision, checkpoint):
    recipe, saves = tiny_recipe(loss={"name": name}), []

    def run(checkpoint):
        sampler = sampler_for(recipe, precision)
        return measured(sampler, sampler.weights, checkpoint, recipe)

    unbroken = run(checkpoint)
    for last in (1, 3):
        dying = DyingCheckpoint(checkpoint.path, "key", last)
        with pytest.raises(Killed):
            run(dying)
        saves += dying.saves
    assert saves == [1, 2, 3]
    assert run(checkpoint) == unbroken


def from_source(folder, images, labels, checkpoint):
    """The data set, all that must not depend on its certificate split, and the posterior."""
    folder.mkdir()
    np.savez(folder / "own.npz", images=images, labels=labels)
    settings = DataSettings(name="own", path=str(folder / "own.npz"))
    prepare(settings, folder / "data", folder / "downloads", {})
    data, network = open_dataset(folder / "data"), network_for(RECIPE)
    normalisation = data.manifest["mean"], data.manifest["std"]
    augmenter = Augmenter(RECIPE.augment, *normalisation, CPU)
    prior, curve = fit_prior(RECIPE, network, augmenter, data.prior, checkpoint)
    pilot = fit_pilot(RECIPE, Sampler(network, augmenter, prior), data.prior, data.classes)
    pilot = Pilot.read(folder / "pilot", pilot.write(folder / "pilot"), CPU)
    tensors = vars(prior) | vars(pilot.downstream)
    fixed = {name: tensor.numpy().tobytes() for name, tensor in tensors.items()}
    fixed |= {"normalisation": normalisation, "curve": curve, "centres": pilot.centres}
    return data, fixed, fit_posterior(RECIPE, network, augmenter, prior, data, checkpoint)[0]


def test_the_certificate_split_reaches_only_the_posterior(tmp_path, checkpoint, monkeypatch):
    monkeypatch.setattr(piloting, "_LEAST_PAIRS", 100)
    images, labels = pictures(100)
    data, fixed, posterior = from_source(tmp_path / "first", images, labels, checkpoint)
    assert fixed["centres"]["top1_error"].mean < 0.1
    held_out = {image.tobytes() for image in data.certificate.images}
    rows = [row for row, image in enumerate(images) if image.tobytes() in held_out]
    images[rows], labels[rows] = 255 - images[rows], (labels[rows] + 1) % 3
    changed, still_fixed, other = from_source(tmp_path / "second", images, labels, checkpoint)
    assert (changed.certificate.images != data.certificate.images).all()
    assert (changed.certificate.labels != data.certificate.labels).all()
    assert still_fixed == fixed
    assert not torch.equal(other.mean, posterior.mean)
