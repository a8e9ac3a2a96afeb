"""The benchmarks' plumbing. Nothing here depends on how long anything takes."""

import json
import math

import numpy as np
import pytest

from benchmarks import __main__ as command
from benchmarks import (
    accuracy,
    arithmetic,
    baseline,
    baseline_network,
    copies,
    draws,
    own_loop,
    own_loop_steps,
    product,
    scaling,
)
from benchmarks.cases import MATRIX_SIDE, Case
from benchmarks.compare import summarise
from benchmarks.worker import Turn
from pacssl.evaluation import measuring


@pytest.mark.parametrize("name", ["train.mnist", "measure.mnist", "augment.cifar10"])
def test_both_sides_take_a_step(name, monkeypatch):
    monkeypatch.setattr(product, "tune_process", lambda: None)  # it would outlast the test
    for side in baseline, product:
        assert side.build(Case(name, "float32", batch_size=2))() is not None


def test_the_scaling_case_trains_on_a_file_of_all_its_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("pacssl.runtime.devices.tune_process", lambda: None)
    scaling._epoch(Case("train.cifar10", "float32", batch_size=2), 3, tmp_path)
    assert [file.stat().st_size for file in tmp_path.iterdir()] == [3 * 2 * 32 * 32 * 3]


def test_the_draws_case_draws_once_for_each_batch_of_either_size(monkeypatch):
    monkeypatch.setattr("pacssl.runtime.devices.tune_process", lambda: None)
    counts, measure = [], measuring.measure

    def counting(*arguments, **keywords):
        terms = (measured := measure(*arguments, **keywords)).terms
        counts.append(terms["top1_error"].monte_carlo.draws)
        return measured

    monkeypatch.setattr(measuring, "measure", counting)
    draws._passes(Case("measure.mnist", "float32", batch_size=20), 2)
    assert counts[-2:] == [2, 4]


@pytest.mark.parametrize(("gain", "epochs", "reached"), [(0.15, 4, True), (0.01, 16, False)])
def test_time_to_accuracy_is_that_of_the_shortest_training_that_reaches_it(
    monkeypatch, gain, epochs, reached
):
    monkeypatch.setattr(accuracy, "attempt", lambda _, p: (3 * p["epochs"], gain * p["epochs"]))
    found = accuracy.shortest_training(accuracy.recipes()["paper-fast"], "float32")
    assert (found["epochs"], found["seconds"], found["reached"]) == (epochs, 3 * epochs, reached)
    text = command.describe("accuracy", {"target": 0.85, "recipes": {"fast": found}})
    assert ("not reached" in text) != reached


def test_an_attempt_scores_held_out_digits(monkeypatch):
    monkeypatch.setattr("pacssl.runtime.devices.tune_process", lambda: None)
    assert 0.15 < accuracy.attempt({"name": "small", "dim": 64}, {"epochs": 1})[1] < 0.6


@pytest.mark.parametrize(
    ("measure", "expected"), [("false", "2 of 21 images"), ("found", "twice the size: 100.0%")]
)
def test_the_copies_benchmark_counts_joined_images(
    measure, expected, tmp_path, monkeypatch, capsys
):
    images = Case("train.cifar10", batch_size=20).images()
    np.savez(file := tmp_path / "images.npz", images=[*images, images[0]])
    monkeypatch.setattr("sys.argv", ["copies", measure, str(file)])
    copies.main()
    assert expected in capsys.readouterr().out


def test_both_sides_have_the_same_encoder():
    ours = product.build_model(Case("train.mnist"), "mnist").network
    theirs = baseline_network.encoder("mnist").named_parameters()
    assert [p.shape for p in ours.parameters()] == [p.shape for n, p in theirs if "mean" in n]


def test_operations_are_counted_for_both_views():
    layers = [(26, 26, 32, 9), (24, 24, 64, 32, 9), (9216, 512), (512, 512), (512, 256)]
    expected = 2 * 2 * sum(map(math.prod, layers))
    assert arithmetic.facts(Case("measure.mnist")) == {"operations_per_pair": expected}


def test_the_report_gives_the_median_of_ratios_within_rounds(monkeypatch, capsys):
    rates = {"baseline": [1, 2, 4], "product": [8, 4, 12], "arithmetic": [5, 10, 5]}
    turns = {side: [Turn(rate, 100) for rate in taken] for side, taken in rates.items()}
    facts = product.facts(Case("train.mnist")) | {"operations_per_pair": MATRIX_SIDE**3 / 500}
    monkeypatch.setattr(command, "compare", lambda case, _: summarise(case, turns, facts))
    command.main(["--json", "--cases", "train.mnist"])
    result = json.loads(capsys.readouterr().out)["train.mnist"]
    assert result["ratio"] == 3
    assert result["product"]["pairs_per_second"] == 2000
    assert result["matrix_share"] == pytest.approx(0.2)


def test_each_side_of_a_users_loop_lowers_the_loss():
    for side in own_loop.SIDES.values():
        step = getattr(own_loop_steps, side.partition(":")[2])(Case("train.mnist", batch_size=2))
        assert step() > step(), side


def test_a_users_loop_is_reported_as_a_ratio_to_the_bare_module(monkeypatch, capsys):
    rates = zip(own_loop.SIDES.values(), ([4, 8, 2], [2, 1, 2], [1, 2, 1]), strict=True)
    turns = {side: [Turn(rate, 100) for rate in taken] for side, taken in rates}
    monkeypatch.setattr(own_loop, "take_turns", lambda *_, **__: (turns, {}))
    command.main(["--cases", "own_loop"])
    assert "250 pairs, GaussianModule 0.500 s 2.00×" in " ".join(capsys.readouterr().out.split())
