import itertools
import shutil

import numpy as np
import pytest
import torch
from core_support import (
    DyingCheckpoint,
    Killed,
    augmenter_for,
    network_for,
    off_diagonal,
    on_sphere,
    outputs_of,
    seeded,
    tiny_dataset,
    tiny_recipe,
)

from pacssl import verify
from pacssl.config.recipe import loss_of
from pacssl.evaluation.meter import Meter
from pacssl.evaluation.outputs import Outputs
from pacssl.evaluation.predictors import measure_holdout, measure_predictor
from pacssl.evaluation.probe_file import Pilot
from pacssl.evaluation.scores import Scores
from pacssl.evaluation.terms import Probes
from pacssl.evaluation.units import Units
from pacssl.store.attempts import SHARED_ATTEMPTS, STUDY_ATTEMPTS

DATA, RECIPE = tiny_dataset(), tiny_recipe()
SIGN = Probes(["+", "-"], {"top1_error": torch.tensor([[1.0, -1], [0, 0]])})


class Scripted(Outputs):
    """Random views, which it remembers. The probe `SIGN` errs on the rows that are `wrong`."""

    def __init__(self, groups, wrong=()):
        self.units, self.labels = Units.of(np.array(groups)), torch.zeros(len(groups)).long()
        self.features, self.shown = torch.ones(len(groups), 1), []
        self.features[list(wrong)] = -1

    def redraw(self, generator):
        pass

    def views(self, rows, generator, count):
        self.shown.append((rows, on_sphere(count * len(rows), 6, seed=len(self.shown))))
        return self.shown[-1][1]

    def clean(self, rows):
        return {"features": self.features[rows]}


def test_passes_are_averaged_inside_each_term():
    outputs, centres = Scripted(range(8)), on_sphere(2, 6).float()
    probes = Probes(SIGN.classes, {"centre_distance": centres})
    found = Meter(loss_of(RECIPE), 8, 0, probes, repeats=3).measure(outputs, "hold-out")
    passes = [views.view(2, 8, 6) for _, views in outputs.shown[-3:]]
    cosines = [(x @ y.T).square() for views in passes for x in views for y in views]
    distances = [(view - centres[0]).square().sum(1) / 4 for views in passes for view in views]
    for name, values, size in (
        ("squared_cosine", off_diagonal(sum(cosines) / 12), 4),
        ("centre_distance", sum(distances) / 6, 8),
    ):
        term, expected = found[name], (float(values.mean()), float(values.square().mean()))
        assert (term.mean, term.spread) == pytest.approx(expected, rel=1e-5)
        assert term.size == size and term.monte_carlo is None


def test_each_group_counts_once_by_its_mean():
    outputs = Scripted([0, 0, 0, 0, 1, 2, 2, 3, 3, 3], wrong=[0, 4, 7, 8])
    meter = Meter(loss_of(RECIPE), 2, 0, SIGN, whole_groups=True)
    found, means = meter.measure(outputs, "hold-out"), np.array([1 / 4, 1, 0, 2 / 3])
    term = found["top1_error"]
    assert (term.mean, term.spread) == pytest.approx((means.mean(), np.square(means).mean()))
    assert (term.size, found["zero_one"].size) == (4, 2)


def test_faults_and_labels_outside_the_classes_take_the_worst_values():
    def measured(**marks):
        outputs = Scripted(range(8))
        outputs.views = lambda rows, *_: torch.eye(8)[rows].repeat(2, 1)
        vars(outputs).update(marks)
        terms = Meter(loss_of(RECIPE), 8, 0, SIGN).measure(outputs, "hold-out")
        return [terms[name].mean for name in ("top1_error", "zero_one")]

    assert measured() == [0, 0]
    assert measured(labels=torch.tensor([2, 5, 0, 0, 0, 0, 0, 0])) == [2 / 8, 0]
    assert measured(faults=np.arange(8) < 2) == pytest.approx([2 / 8, 1 - 6 * 5 / (8 * 7)])


def test_the_units_of_an_incomplete_batch_count_for_the_classifier():
    outputs, meter = Scripted(range(11), wrong=[10]), Meter(loss_of(RECIPE), 4, 0)
    trial = Scores(np.zeros((0, 2)), *np.zeros((3, 0), int))
    probes = {name: probe.numpy() for name, probe in SIGN.tensors.items()}
    pilot = Pilot({1: {}}, None, SIGN.classes, probes, trial)
    batches, found = measure_holdout(RECIPE.loss, meter, pilot, outputs, 1, Scripted([]))
    assert batches.n == 8 and not batches.tested and found.test is None
    assert found.held_out.counted.all() and found.held_out.wrong.tolist() == [False] * 10 + [True]


def test_each_pass_takes_one_random_image_of_each_group():
    groups = np.array([0, 0, 0, 0, 1, 2, 2])
    outputs = Scripted(groups)
    Meter(loss_of(RECIPE), 3, 0, repeats=400).observe(outputs, outputs.units, seeded())
    picks = np.stack([rows for rows, _ in outputs.shown])
    assert (groups[picks] == [0, 1, 2]).all()
    shares = np.bincount(picks.ravel()) / 400
    assert shares == pytest.approx(1 / np.bincount(groups)[groups], abs=0.07)
    assert abs(np.corrcoef(picks[:, 0], picks[:, 2])[0, 1]) < 0.15


def test_copies_give_one_whole_error_each_and_not_always_the_first_s():
    outputs = Scripted(np.arange(1600) // 4, wrong=range(0, 1600, 4))
    term = Meter(loss_of(RECIPE), 100, 0, SIGN, repeats=2).measure(outputs, "hold-out")
    errors = term["top1_error"]
    assert errors.size == 400 and errors.mean == errors.spread == pytest.approx(0.25, abs=0.07)


def test_every_batch_has_fresh_views_and_one_fresh_draw():
    network, calls = network_for(RECIPE), []
    network.encoder.register_forward_pre_hook(
        lambda _, inputs: calls.append((inputs[0].clone(), network.weights.clone()))
    )
    meter = Meter(loss_of(RECIPE), 16, 0, Probes(DATA.classes, {"top1_error": torch.zeros(17, 3)}))
    outputs = outputs_of(network, DATA.certificate, RECIPE)
    moments = meter.measure(outputs, "measure", passes=3)["batch_loss"]
    assert (moments.size, moments.monte_carlo.draws) == (2, 6)
    augmented, clean = calls[-12::2], calls[-11::2]
    for index, ((views, draw), (images, same)) in enumerate(zip(augmented, clean, strict=True)):
        assert len(views) == 32 and not torch.equal(views[:16], views[16:])
        assert torch.equal(draw, same)
        stored = torch.from_numpy(DATA.certificate.images[index % 2 * 16 :][:16])
        assert torch.equal(images, augmenter_for(RECIPE).clean(stored))
    for first, second in itertools.combinations(augmented, 2):
        assert not torch.equal(first[0], second[0])
    noise = torch.stack([draw - network.initial for _, draw in augmented]) / 0.01
    torch.testing.assert_close(noise.cov(), torch.eye(6), atol=0.15, rtol=0)


def measured(family, network, checkpoint=None, recipe=RECIPE):
    deviation = 0.01 if family == "certified" else 0
    held_out, test = (
        outputs_of(network, s, recipe, deviation) for s in (DATA.certificate, DATA.test)
    )
    meter, pilot = Meter(loss_of(recipe), 16, 0), Pilot({1: {}})
    return measure_predictor(family, recipe.loss, meter, pilot, held_out, 4, test, 1, checkpoint)


def test_only_a_posterior_is_sampled_and_each_family_has_its_own_views():
    records = [measured(f, network_for(RECIPE)) for f in ("certified", "holdout", "drawn")]
    posterior, *fixed = kernels = [record.observed.terms["loss_kernel"] for record in records]
    assert {record.n for record in records} == {32} and {term.size for term in kernels} == {16}
    assert posterior.monte_carlo.draws == 8
    assert fixed[0].monte_carlo is fixed[1].monte_carlo is None
    assert fixed[0].mean != fixed[1].mean


def test_a_collapsed_encoder_has_the_worst_values():
    network = network_for(RECIPE)
    parts = network.unflatten(network.initial)
    parts["head.2.weight"].zero_()
    parts["head.2.bias"].fill_(1)
    record = measured("drawn", network)
    assert record.estimates()["empirical.drawn.zero_one"] == 1
    assert record.estimates()["test.drawn.loss"] == pytest.approx(10 * (1 - 1 / 6), rel=1e-4)
    assert record.tested["squared_cosine"].estimate == pytest.approx(1)


@pytest.mark.parametrize(("name", "precision"), [("vicreg", "bfloat16"), ("simclr", "float32")])
def test_resumed_measurement_ends_as_an_unbroken_one(name, precision, checkpoint):
    recipe, saves = tiny_recipe(loss={"name": name}), []

    def run(checkpoint):
        return measured("certified", network_for(recipe, precision), checkpoint, recipe)

    unbroken = run(checkpoint)
    for last in (1, 3):
        dying = DyingCheckpoint(checkpoint.path, "key", last)
        with pytest.raises(Killed):
            run(dying)
        saves += dying.saves
    assert saves == [1, 2, 3]
    assert run(checkpoint) == unbroken


def test_many_draws_a_pass_tighten_the_posterior_s_bound_and_keep_the_papers(
    tmp_path, train, images
):
    records = {}
    for units in (None, 2):
        measure = {"passes": 1, "fixed_passes": 1, "test_passes": 1, "units_per_draw": units}
        study = train(tmp_path, {"images": images["images"]}, measure=measure)
        shutil.rmtree(tmp_path / "results" / SHARED_ATTEMPTS), shutil.rmtree(study / STUDY_ATTEMPTS)
        records[units] = {path.stem: verify(path) for path in study.rglob("certified.*.json")}
    few, many = records.values()
    assert few["certified.mcdiarmid"].statistics == many["certified.mcdiarmid"].statistics
    term = many["certified.zero_one"].statistics["terms"]["zero_one"]
    assert term["monte_carlo"]["draws"] == many["certified.zero_one"].n // 2
    assert many["certified.loss"].bound < few["certified.loss"].bound
