"""What is fixed before a certificate sees its split."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from core_support import CPU, off_diagonal, on_sphere, pictures, tiny_recipe
from torch.nn.functional import cross_entropy, normalize

from pacssl.config.recipe import loss_of
from pacssl.data.store import open_dataset
from pacssl.evaluation import pilot as piloting
from pacssl.evaluation.logistic import fit_logistic
from pacssl.evaluation.meter import Meter
from pacssl.evaluation.outputs import Outputs
from pacssl.evaluation.pilot import fit_pilot
from pacssl.evaluation.probe_file import Pilot
from pacssl.evaluation.quantities import curve_labels
from pacssl.evaluation.terms import PROBE_TERMS, Probes, classify
from pacssl.evaluation.units import Units
from pacssl.store.tensor_files import read_tensors

CLASSES = ["a", "b", "c"]


class Clusters(Outputs):
    """Three overlapping classes on the sphere. A view adds noise."""

    def __init__(self, count, seed=0, noise=0.0):
        self.units, self.noise = Units.of(np.arange(count)), noise
        self.labels = torch.from_numpy(np.random.default_rng(seed).integers(3, size=count))
        self.points = normalize(torch.eye(6)[self.labels] + on_sphere(count, 6, seed=seed)).float()

    def redraw(self, generator):
        pass

    def views(self, rows, generator, count):
        points = self.points[rows].repeat(count, 1)
        return normalize(points + self.noise * torch.randn(points.shape, generator=generator))

    def clean(self, rows):
        return {"features": 3 * self.points[rows], "embeddings": self.points[rows]}


def pilot_of(outputs, classes=CLASSES, certifying=1000, repeats=(1,), **loss):
    meter = Meter(loss_of(tiny_recipe(loss=loss)), 100, 0)
    return fit_pilot(meter, outputs, classes, certifying, repeats)


@pytest.fixture(scope="module")
def pilot():
    return pilot_of(Clusters(400))


def tensors_of(pilot):
    return Probes.of(pilot, CPU).tensors


def test_each_probe_of_the_curve_saw_as_many_labels_as_it_says(monkeypatch):
    seen = {}

    def fit(features, labels, *more, **options):
        probe = fit_logistic(features, labels, *more, **options)
        seen[probe.tobytes()] = len(np.unique(features, axis=0))
        return probe

    monkeypatch.setattr(piloting, "fit_logistic", fit)
    tensors = tensors_of(pilot_of(Clusters(400)))
    curve = {curve_labels(name): probe for name, probe in tensors.items() if curve_labels(name)}
    assert list(curve) == [10, 30, 100, 400] and torch.equal(curve[400], tensors["top1_error"])
    assert [seen[curve[labels].numpy().tobytes()] for labels in (10, 30, 100)] == [10, 30, 100]
    fresh = Clusters(5000, seed=1)
    few, all_ = ((classify(curve[n], 3 * fresh.points) != fresh.labels).sum() for n in (10, 400))
    assert all_ < few / 2


def test_stored_maps_come_close_to_the_best_on_fresh_data(pilot):
    fresh, maps = Clusters(5000, seed=1), tensors_of(pilot)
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
    narrow = Probes.of(pilot_of(Clusters(400), certifying=10), CPU).norms
    for name in ("probe_squared_loss", "probe_cross_entropy"):
        assert narrow[name] < Probes.of(pilot, CPU).norms[name]


def test_centres_come_from_images_that_the_tried_probe_did_not_fit():
    outputs = Clusters(80)
    outputs.points = normalize(torch.randn(80, 200))  # labels can be memorised, and not learnt
    pilot = pilot_of(outputs)
    assert (
        classify(tensors_of(pilot)["top1_error"], 3 * outputs.points) == outputs.labels
    ).double().mean() > 0.9
    assert pilot.centres[1]["top1_error"].mean > 0.4


def test_averaged_passes_have_centres_of_less_variance():
    pilot = pilot_of(Clusters(400, noise=1.0), [], repeats=(1, 4))
    single, averaged = (pilot.centres_for(passes)["loss_kernel"] for passes in (1, 5))
    assert not pilot.probes and pilot.pivot is None
    assert averaged.mean == pytest.approx(single.mean, rel=0.05)
    assert averaged.variance == pytest.approx(single.variance / 4, rel=0.3)


@pytest.mark.parametrize(("variant", "negatives"), [("simplified", 15), ("original", 30)])
def test_the_pivot_is_the_mean_denominator(variant, negatives):
    outputs = Clusters(100)
    similarity = (outputs.points @ outputs.points.T / 0.2).exp()
    expected = np.exp(1 / 0.2) + negatives * float(off_diagonal(similarity).mean())
    pivot = pilot_of(outputs, [], name="simclr", tau=0.2, variant=variant).pivot
    assert pivot == pytest.approx(expected, rel=1e-4)


def test_the_file_gives_the_pilot_back(pilot, tmp_path):
    read = Pilot.read(tmp_path / "pilot", replace(pilot, pivot=2.5).write(tmp_path / "pilot"))
    assert (read.centres, read.classes, read.pivot) == (pilot.centres, CLASSES, 2.5)
    assert set(read.probes) > set(PROBE_TERMS) and read.compared == pilot.compared
    np.testing.assert_equal(read.probes, pilot.probes)
    assert read.trial.digest == pilot.trial.digest and (read.fitted == pilot.fitted).all()
    assert read_tensors(tmp_path / "pilot", "probe")[0]["probe"].shape == (7, 3)


def test_the_certificate_split_reaches_only_the_posterior(tmp_path, train):
    def trained(name):
        arrays = {"images": images, "labels": labels}
        data = [{"name": "own", "path": "images.npz", "prior_fraction": 0.5, "shuffled": True}]
        study = train(tmp_path / name, arrays, "posterior", loss={"name": "simclr"}, datasets=data)
        headers = {
            stage: read_tensors(next(study.rglob(f"{stage}.safetensors")), kind)[1]
            for stage, kind in (("prior", "weights"), ("pilot", "probe"), ("posterior", "weights"))
        }
        return open_dataset(next(study.glob("data/*"))).certificate, headers

    images, labels = pictures(100)
    split, first = trained("first")
    assert first["pilot"]["pivot"] and first["pilot"]["repeats"][0][1]["top1_error"]["mean"] < 0.1
    held_out = {image.tobytes() for image in split.images}
    rows = [row for row, image in enumerate(images) if image.tobytes() in held_out]
    images[rows], labels[rows] = 255 - images[rows], (labels[rows] + 1) % 3
    changed, second = trained("second")
    assert (changed.images != split.images).all() and (changed.labels != split.labels).all()
    assert [stage for stage in first if first[stage] != second[stage]] == ["posterior"]
