"""The measuring loop: what it averages, what it draws afresh, and how it resumes."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from core_support import (
    DyingCheckpoint,
    Killed,
    augmenter_for,
    encoder_for,
    gaussian_for,
    off_diagonal,
    on_sphere,
    seeded,
    tiny_dataset,
    tiny_recipe,
)
from evaluation.samples import encode

from pacssl.config.recipe import loss_of
from pacssl.evaluation.encoded import EncodedSample
from pacssl.evaluation.measuring import Meter, measure, measure_holdout
from pacssl.evaluation.pilot import Pilot
from pacssl.evaluation.sample import Sample
from pacssl.evaluation.scores import Scores
from pacssl.evaluation.terms import Probes

DATA, RECIPE = tiny_dataset(), tiny_recipe()
LOSS = loss_of(RECIPE)
SIGN = Probes(["+", "-"], {"top1_error": torch.tensor([[1.0, -1], [0, 0]])})


def scripted(groups, wrong=(), calls=None, **sample_fields):
    """A sample with random views, which are noted in `calls`. `SIGN` errs on the rows `wrong`."""
    calls, features = [] if calls is None else calls, torch.ones(len(groups), 1)
    features[list(wrong)] = -1

    def views(rows, generator, count):
        calls.append((rows, on_sphere(count * len(rows), 6, seed=len(calls))))
        return calls[-1][1]

    sample = replace(Sample.of(np.zeros(len(groups), int), np.array(groups)), **sample_fields)
    return EncodedSample(sample, views, lambda rows: {"features": features[rows]})


def test_passes_are_averaged_inside_each_term():
    calls, centres = [], on_sphere(2, 6).float()
    meter = Meter(LOSS, 8, Probes(SIGN.classes, {"centre_distance": centres}), repeats=3)
    moments = meter.moments(scripted(range(8), calls=calls), "hold-out")
    passes = [views.view(2, 8, 6) for _, views in calls[-3:]]
    cosines = [(x @ y.T).square() for views in passes for x in views for y in views]
    distances = [(view - centres[0]).square().sum(1) / 4 for views in passes for view in views]
    for name, values, size in (
        ("squared_cosine", off_diagonal(sum(cosines) / 12), 4),
        ("centre_distance", sum(distances) / 6, 8),
    ):
        term, expected = moments[name], (float(values.mean()), float(values.square().mean()))
        assert (term.mean, term.spread) == pytest.approx(expected, rel=1e-5)
        assert term.size == size and term.monte_carlo is None


def test_each_group_counts_once_by_its_mean():
    encoded = scripted([0, 0, 0, 0, 1, 2, 2, 3, 3, 3], wrong=[0, 4, 7, 8], whole_groups=True)
    moments = Meter(LOSS, 2, SIGN).moments(encoded, "hold-out")
    term, means = moments["top1_error"], np.array([1 / 4, 1, 0, 2 / 3])
    assert (term.mean, term.spread) == pytest.approx((means.mean(), np.square(means).mean()))
    assert (term.size, moments["zero_one"].size) == (4, 2)


def test_forced_errors_and_unknown_classes_take_the_worst_values():
    def errors(**sample_fields):
        encoded = scripted(range(8), **sample_fields)
        encoded = replace(encoded, views=lambda rows, *_: torch.eye(8)[rows].repeat(2, 1))
        moments = Meter(LOSS, 8, SIGN).moments(encoded, "hold-out")
        return [moments[name].mean for name in ("top1_error", "zero_one")]

    assert errors() == [0, 0]
    assert errors(labels=np.array([2, 5, 0, 0, 0, 0, 0, 0])) == [2 / 8, 0]
    assert errors(forced_errors=np.arange(8) < 2) == pytest.approx([2 / 8, 1 - 6 * 5 / (8 * 7)])


def test_the_units_of_an_incomplete_batch_count_for_the_classifier():
    pilot = Pilot(
        centres={1: {}},
        classes=SIGN.classes,
        probes={name: probe.numpy() for name, probe in SIGN.tensors.items()},
        validation=Scores(np.zeros((0, 2)), *np.zeros((3, 0), int)),
    )
    measurement, predictions = measure_holdout(
        scripted(range(11), wrong=[10]), LOSS, RECIPE.loss, pilot, batch_size=4, test=scripted([])
    )
    assert measurement.n == 8 and not measurement.test_terms and predictions.test is None
    assert predictions.held_out.counted.all()
    assert predictions.held_out.wrong.tolist() == [False] * 10 + [True]


def test_each_pass_takes_one_random_image_of_each_group():
    groups, calls = np.array([0, 0, 0, 0, 1, 2, 2]), []
    encoded = scripted(groups, calls=calls)
    Meter(LOSS, 3, repeats=400).terms(encoded, encoded.units, seeded())
    picks = np.stack([rows for rows, _ in calls])
    assert (groups[picks] == [0, 1, 2]).all()
    shares = np.bincount(picks.ravel()) / 400
    assert shares == pytest.approx(1 / np.bincount(groups)[groups], abs=0.07)
    assert abs(np.corrcoef(picks[:, 0], picks[:, 2])[0, 1]) < 0.15


def test_one_random_copy_of_each_image_counts_in_all_passes():
    encoded = scripted(np.arange(1600) // 4, wrong=range(0, 1600, 4))
    errors = Meter(LOSS, 100, SIGN, repeats=2).moments(encoded, "hold-out")["top1_error"]
    assert errors.size == 400 and errors.mean == errors.spread == pytest.approx(0.25, abs=0.07)


def test_every_batch_has_fresh_views_and_one_fresh_draw():
    gaussian, calls = gaussian_for(RECIPE), []

    def weights(encoder):
        return torch.cat([parameter.detach().flatten() for parameter in encoder.parameters()])

    mean = weights(gaussian.mean_module())
    gaussian.network.backbone.register_forward_pre_hook(
        lambda _, inputs: calls.append((inputs[0].clone(), weights(gaussian.network)))
    )
    meter = Meter(LOSS, 16, Probes(DATA.classes, {"top1_error": torch.zeros(17, 3)}))
    encoded = encode(gaussian, DATA.certificate, RECIPE)
    moments = meter.moments(encoded, "measure", passes=3)["batch_loss"]
    assert (moments.size, moments.monte_carlo.draws) == (2, 6)
    augmented, clean = calls[-12::2], calls[-11::2]
    for index, ((views, draw), (images, same)) in enumerate(zip(augmented, clean, strict=True)):
        assert len(views) == 32 and not torch.equal(views[:16], views[16:])
        assert torch.equal(draw, same)
        stored = torch.from_numpy(DATA.certificate.images[index % 2 * 16 :][:16])
        assert torch.equal(images, augmenter_for(RECIPE).clean(stored))
    for first, second in itertools.combinations(augmented, 2):
        assert not torch.equal(first[0], second[0])
    noise = torch.stack([draw - mean for _, draw in augmented]) / 0.01
    torch.testing.assert_close(noise.cov(), torch.eye(6), atol=0.15, rtol=0)


def measure_model(family, model, checkpoint=None, recipe=RECIPE):
    held_out, test = (encode(model, split, recipe) for split in (DATA.certificate, DATA.test))
    loss, pilot = loss_of(recipe), Pilot(centres={1: {}})
    return measure(
        family, held_out, loss, recipe.loss, pilot, passes=4, test=test, checkpoint=checkpoint
    )


def test_only_a_posterior_has_monte_carlo_error_and_each_family_has_its_own_views():
    measurements = [measure_model("certified", gaussian_for(RECIPE))]
    measurements += [measure_model(family, encoder_for(RECIPE)) for family in ("holdout", "drawn")]
    posterior, holdout, drawn = kernels = [each.terms["loss_kernel"] for each in measurements]
    assert {each.n for each in measurements} == {32} and {term.size for term in kernels} == {16}
    assert posterior.monte_carlo.draws == 8
    assert holdout.monte_carlo is drawn.monte_carlo is None
    assert holdout.mean != drawn.mean


def test_a_collapsed_encoder_has_the_worst_values():
    encoder = encoder_for(RECIPE).requires_grad_(False)
    encoder.head[2].weight.zero_()
    encoder.head[2].bias.fill_(1)
    measurement = measure_model("drawn", encoder)
    assert measurement.estimates()["empirical.drawn.zero_one"] == 1
    assert measurement.estimates()["test.drawn.loss"] == pytest.approx(10 * (1 - 1 / 6), rel=1e-4)
    assert measurement.test_terms["squared_cosine"].estimate == pytest.approx(1)


@pytest.mark.parametrize(("name", "precision"), [("vicreg", "bfloat16"), ("simclr", "float32")])
def test_a_resumed_measurement_equals_an_uninterrupted_one(name, precision, checkpoint):
    recipe, saves = tiny_recipe(loss={"name": name}), []

    def run(checkpoint):
        return measure_model("certified", gaussian_for(recipe, precision), checkpoint, recipe)

    uninterrupted = run(checkpoint)
    for last in (1, 3):
        dying = DyingCheckpoint(checkpoint.path, "key", last)
        with pytest.raises(Killed):
            run(dying)
        saves += dying.saves
    assert saves == [1, 2, 3]
    assert run(checkpoint) == uninterrupted
