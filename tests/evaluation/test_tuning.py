"""What the pilot fixes before a certificate sees its split."""

import numpy as np
import pytest
import torch
from core_support import CPU, off_diagonal, on_sphere, tiny_recipe
from torch.nn.functional import cross_entropy, normalize

from pacssl.config.recipe import loss_of
from pacssl.evaluation import tuning
from pacssl.evaluation.encoded import EncodedSample
from pacssl.evaluation.probe_fitting import fit_logistic
from pacssl.evaluation.quantities import curve_labels
from pacssl.evaluation.sample import Sample
from pacssl.evaluation.terms import PROBE_TERMS, Probes, classify
from pacssl.evaluation.tuning import fit_pilot

CLASSES = ["a", "b", "c"]


class Clusters:
    """Three overlapping classes on the sphere. A view adds noise."""

    def __init__(self, count, seed=0, noise=0.0):
        self.noise = noise
        self.labels = torch.from_numpy(np.random.default_rng(seed).integers(3, size=count))
        self.points = normalize(torch.eye(6)[self.labels] + on_sphere(count, 6, seed=seed)).float()

    def views(self, rows, generator, count):
        points = self.points[rows].repeat(count, 1)
        return normalize(points + self.noise * torch.randn(points.shape, generator=generator))

    def clean(self, rows):
        return {"features": 3 * self.points[rows], "embeddings": self.points[rows]}


def pilot_of(clusters, classes=CLASSES, certifying=1000, repeats=(1,), **loss_settings):
    prior = EncodedSample(Sample.of(clusters.labels.numpy()), clusters.views, clusters.clean)
    loss = loss_of(tiny_recipe(loss=loss_settings))
    return fit_pilot(
        prior, loss, classes, certificate_units=certifying, batch_size=100, repeats=repeats
    )


@pytest.fixture(scope="module")
def pilot():
    return pilot_of(Clusters(400))


def probes_of(pilot):
    return Probes.on_device(pilot.classes, pilot.probes, CPU)


def test_every_term_with_labels_gets_a_probe(pilot):
    assert set(pilot.probes) > set(PROBE_TERMS)


def test_each_probe_of_the_curve_saw_as_many_labels_as_it_says(monkeypatch):
    seen = {}

    def fit(features, labels, *more, **options):
        probe = fit_logistic(features, labels, *more, **options)
        seen[probe.tobytes()] = len(np.unique(features, axis=0))
        return probe

    monkeypatch.setattr(tuning, "fit_logistic", fit)
    tensors = probes_of(pilot_of(Clusters(400))).tensors
    curve = {curve_labels(name): probe for name, probe in tensors.items() if curve_labels(name)}
    assert list(curve) == [10, 30, 100, 400] and torch.equal(curve[400], tensors["top1_error"])
    assert [seen[curve[labels].numpy().tobytes()] for labels in (10, 30, 100)] == [10, 30, 100]
    fresh = Clusters(5000, seed=1)
    few, all_ = ((classify(curve[n], 3 * fresh.points) != fresh.labels).sum() for n in (10, 400))
    assert all_ < few / 2


def test_stored_maps_come_close_to_the_best_on_fresh_data(pilot):
    fresh, maps = Clusters(5000, seed=1), probes_of(pilot).tensors
    points, targets = fresh.points, torch.eye(3)[fresh.labels]
    best = torch.linalg.lstsq(points, targets).solution
    for suffix in ("", "_clean"):
        stored, least = (
            (points @ w - targets).square().sum(1).mean()
            for w in (maps[f"probe_squared_loss{suffix}"], best)
        )
        assert least < stored < least + 0.02
        assert cross_entropy(points @ maps[f"probe_cross_entropy{suffix}"], fresh.labels) < 0.25
    means = torch.stack([points[fresh.labels == label].mean(0) for label in range(3)])
    torch.testing.assert_close(maps["centre_distance"], means, atol=0.1, rtol=0)


def test_a_smaller_certificate_split_gets_maps_of_a_narrower_range(pilot):
    narrow = probes_of(pilot_of(Clusters(400), certifying=10)).norms
    for name in ("probe_squared_loss", "probe_cross_entropy"):
        assert narrow[name] < probes_of(pilot).norms[name]


def test_centres_come_from_images_that_their_probe_was_not_fitted_on():
    clusters = Clusters(80)
    clusters.points = normalize(torch.randn(80, 200))  # labels can be memorised, and not learnt
    pilot = pilot_of(clusters)
    assert (
        classify(probes_of(pilot).tensors["top1_error"], 3 * clusters.points) == clusters.labels
    ).double().mean() > 0.9
    assert pilot.centres[1]["top1_error"].mean > 0.4


def test_the_pilot_picks_among_copies_independently_of_a_measurement():
    """Each image has two copies. In validation the second is mislabelled, so errors show picks."""
    groups, is_second = np.arange(800) // 2, np.arange(800) % 2 == 1
    points = torch.eye(6)[groups % 2]
    labels = np.where(is_second & (groups >= 300), 2, groups % 2)
    outputs = {"views": lambda rows, _, count: points[rows].repeat(count, 1)}
    outputs["clean"] = lambda rows: {"features": points[rows]}
    prior = EncodedSample(Sample.of(labels, groups), **outputs)
    loss = loss_of(tiny_recipe())
    pilot = fit_pilot(prior, loss, CLASSES, certificate_units=400, batch_size=100)

    in_pilot = pilot.validation.counted[1::2]
    in_measurement = is_second[prior.sample.counted_rows()]
    assert np.mean(in_pilot == in_measurement) == pytest.approx(0.5, abs=0.1)
    # The centre is the error on the 100 validation units, whose picks start a stream afresh.
    assert in_pilot[:100].mean() != in_measurement[:100].mean()
    assert pilot.centres[1]["top1_error"].mean == pytest.approx(in_pilot[:100].mean())


def test_averaged_passes_have_centres_of_less_variance():
    pilot = pilot_of(Clusters(400, noise=1.0), [], repeats=(1, 4))
    single, averaged = (pilot.centres_for(passes)["loss_kernel"] for passes in (1, 5))
    assert not pilot.probes and pilot.pivot is None
    assert averaged.mean == pytest.approx(single.mean, rel=0.05)
    assert averaged.variance == pytest.approx(single.variance / 4, rel=0.3)


@pytest.mark.parametrize(("variant", "negatives"), [("simplified", 15), ("original", 30)])
def test_the_pivot_is_the_mean_denominator(variant, negatives):
    clusters = Clusters(100)
    similarity = (clusters.points @ clusters.points.T / 0.2).exp()
    expected = np.exp(1 / 0.2) + negatives * float(off_diagonal(similarity).mean())
    pivot = pilot_of(clusters, [], name="simclr", tau=0.2, variant=variant).pivot
    assert pivot == pytest.approx(expected, rel=1e-4)
