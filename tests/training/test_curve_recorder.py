import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from core_support import DyingCheckpoint, Killed, assert_same, off_diagonal, on_sphere, tiny_recipe
from training.support import DATA, trained_posterior

from pacssl.losses.joint_embedding import VICReg
from pacssl.losses.loss import Loss, Pairs
from pacssl.losses.simclr import SimCLR
from pacssl.store import live_curve
from pacssl.store.live_curve import live_curve_path, live_curve_writer, read_live_curve
from pacssl.training import curve_recorder
from pacssl.training.curve_recorder import CurveRecorder, rank_and_accuracy
from pacssl.training.curves import describe_epoch, scale_curve

RECIPE = tiny_recipe(posterior={"epochs": 3, "learning_rate": 0.01, "eta": 0})
SIZES = {"dim": 6, "batch_size": 16}


class Custom(Loss):
    def terms(self, pairs):
        return {"near": -pairs.positive, "apart": pairs.squared_cosine}

    def ranges(self):
        return {"apart": (0, 1), "near": (-1, 1)}


def fit(labels=DATA.everything.labels):
    data = replace(DATA, everything=replace(DATA.everything, labels=labels))
    return trained_posterior(RECIPE, data=data)


def test_the_parts_are_their_formulas():
    pairs = Pairs(on_sphere(32, 6))
    a, b = pairs.a, pairs.b
    near, apart = (a * b).sum(1), off_diagonal(pairs.squared_cosine).mean()
    others = [off_diagonal((2 * v @ v.T).exp()).view(16, 15).sum(1) for v in (a, b)]
    expected = [
        (VICReg(beta=0.3, **SIZES), [0.3 * (a - b).square().sum(1).mean(), 10 * (apart - 1 / 6)]),
        (
            SimCLR(**SIZES),
            [-2 * near.mean(), ((2 * near).exp() + torch.stack(others)).log().mean()],
        ),
        (Custom(**SIZES), [apart, -near.mean()]),
    ]
    for loss, values in expected:
        parts = loss.parts(pairs, loss.value(pairs))
        torch.testing.assert_close(parts, dict(zip(loss.part_names, values, strict=True)))


@pytest.mark.parametrize("dim", [5, 60])
def test_rank_and_accuracy_are_those_of_the_plain_calculation(dim):
    labels = np.arange(40) % 3
    z = on_sphere(40, dim) + 0.3 * torch.eye(dim)[labels]
    targets, right = torch.eye(3).double()[labels], 0
    ridge = 0.01 * z.square().sum() / min(z.shape) * torch.eye(dim)
    for row in range(40):
        rest = torch.arange(40) != row
        probe = torch.linalg.solve(z[rest].T @ z[rest] + ridge, z[rest].T @ targets[rest])
        right += int((z[row] @ probe).argmax()) == labels[row]
    shares = torch.linalg.svdvals(z) / torch.linalg.svdvals(z).sum()
    expected = math.exp(-(shares * shares.log()).sum()), right / 40
    assert rank_and_accuracy(z, 7 * labels) == pytest.approx(expected) and 15 < right < 40


@pytest.mark.parametrize("used", [1, 4])
def test_the_rank_counts_the_directions_in_use(used):
    z = torch.linalg.qr(on_sphere(9, 9))[0][:used].repeat(10, 1).float()
    assert rank_and_accuracy(z, np.full(len(z), -1))[0] == pytest.approx(used, rel=1e-4)


@pytest.mark.parametrize("sample", [30, 1000])
def test_only_the_prior_splits_labels_reach_the_curve(sample, monkeypatch):
    monkeypatch.setattr(curve_recorder, "_SAMPLE", sample)
    labels = DATA.everything.labels
    _, curve = fit()
    assert curve[-1]["accuracy"] > 0.7  # labels that had slipped from their images would give 1/3
    assert all(e["term.invariance"] + e["term.contrast"] == pytest.approx(e["loss"]) for e in curve)
    assert fit(np.where(np.arange(141) < len(DATA.prior), labels, 0))[1] == curve
    unlabelled = [{key: row[key] for key in row if key != "accuracy"} for row in curve]
    assert fit(np.full(141, -1))[1] == unlabelled


def test_recording_changes_no_bit(monkeypatch):
    recorded, _ = fit()
    monkeypatch.setattr(CurveRecorder, "record_step", lambda *_: None)
    unrecorded, curve = fit()
    assert set(curve[0]) == {"epoch", "loss", "kl"}
    assert_same(recorded.state_dict(), unrecorded.state_dict())


@pytest.mark.parametrize("kind", [VICReg, SimCLR, Custom])
def test_recording_a_step_never_waits_for_the_device(kind):
    loss, meta = kind(**SIZES), torch.device("meta")  # reading one of its tensors raises
    recorder, pairs = (
        CurveRecorder(loss, np.zeros(16), 16, 1, meta),
        Pairs(torch.ones(32, 6).to(meta)),
    )
    recorder.record_step(0, pairs, loss.value(pairs), kl=torch.ones((), device=meta))
    assert {tensor.device for tensor in recorder.details.values()} == {meta}


def test_the_curve_can_be_read_until_training_ends(checkpoint, monkeypatch, caplog):
    monkeypatch.setattr(live_curve, "_SECONDS_BETWEEN_WRITES", 0)
    caplog.set_level("INFO")
    record, seen = checkpoint.path.with_suffix(".json"), []

    def fit_showing(checkpoint):
        with live_curve_writer(record) as show:
            return trained_posterior(RECIPE, checkpoint, on_epoch=show)[1]

    for last in (8, 9, 13):  # an epoch has 6 steps
        with pytest.raises(Killed):
            fit_showing(DyingCheckpoint(checkpoint.path, "key", last))
        seen.append(read_live_curve(record))
    curve = fit_showing(checkpoint)
    assert seen == [curve[:1], curve[:1], curve[:2]]
    assert not live_curve_path(record).exists() and read_live_curve(record) == []
    assert f"Epoch 3: {describe_epoch(curve[2])}" in caplog.messages


def test_a_row_is_scaled_and_described():
    row = {"epoch": 1, "loss": 1.5, "kl": 3, "term.a": 1, "effective_rank": 4, "accuracy": 0.25}
    words = "loss 3.0000 (a 2.0000), KL 3, effective rank 4.0, accuracy 25.0%"
    assert describe_epoch(scale_curve([row], 2)[0]) == words
    assert describe_epoch({"epoch": 1, "loss": 1.5, "kl": 3}) == "loss 1.5000, KL 3"


def test_unlabelled_rows_count_for_the_rank_and_not_for_the_accuracy():
    embeddings, labels = on_sphere(60, 5), np.arange(60) % 3
    labels[40:] = -1
    rank, accuracy = rank_and_accuracy(embeddings, labels)
    assert rank == rank_and_accuracy(embeddings, labels.clip(0))[0]
    assert accuracy == rank_and_accuracy(embeddings[:40], labels[:40])[1]
    assert np.isnan(rank_and_accuracy(embeddings[35:], labels[35:])[1])
