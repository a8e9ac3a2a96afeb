from copy import deepcopy

import pytest
import torch
from core_support import DyingCheckpoint, Killed, assert_same, seeded
from torch import nn

from pacssl.models.gaussian import GaussianModule
from pacssl.training.finetune_settings import FinetuneSettings
from pacssl.training.supervised import train_classifier

POINTS = torch.randn(50, 4, generator=seeded()).numpy()
LABELS = POINTS[:, :3].argmax(1)


def noisy(points, generator):
    return points + 0.05 * torch.randn(points.shape, generator=generator)


def test_its_steps_are_those_of_a_plain_loop():
    module = nn.Linear(4, 3)
    settings = FinetuneSettings(
        epochs=3, optimizer="sgd", schedule="constant", learning_rate=0.5, label_smoothing=0.2
    )
    model = GaussianModule(module, 0.01)
    curve = train_classifier(model, POINTS, LABELS, lambda points, _: points, settings)

    optimizer = torch.optim.SGD(module.parameters(), 0.5, momentum=0.9, weight_decay=0.2)
    targets = 0.8 * torch.eye(3)[LABELS] + 0.2 / 3
    for epoch, row in enumerate(curve, 1):  # all points make one batch
        logits = module(torch.tensor(POINTS))
        loss = -(targets * logits.log_softmax(1)).sum(1).mean()
        accuracy = (logits.argmax(1).numpy() == LABELS).mean()
        assert row == pytest.approx({"epoch": epoch, "loss": loss.item(), "accuracy": accuracy})
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert len(curve) == 3
    torch.testing.assert_close(model.mean_module().state_dict(), module.state_dict())


@pytest.mark.parametrize("last", [4, 6])  # within an epoch, and at its end
def test_a_resumed_training_ends_as_an_unbroken_one(tmp_path, last):
    module = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))
    settings = FinetuneSettings(epochs=5, batch_size=16, learning_rate=0.1)

    def trained(checkpoint=None):
        model = GaussianModule(deepcopy(module), 0.01)
        options = {"batch_norm_views": noisy, "checkpoint": checkpoint}
        curve = train_classifier(model, POINTS, LABELS, noisy, settings, **options)
        return model.mean_module().state_dict(), curve

    with pytest.raises(Killed):
        trained(DyingCheckpoint(tmp_path / "f.checkpoint", "key", last))
    resumed = DyingCheckpoint(tmp_path / "f.checkpoint", "key")
    (weights, curve), (expected_weights, expected_curve) = trained(resumed), trained()
    assert resumed.saves[0] == last + 1
    assert_same(weights, expected_weights)
    assert curve == expected_curve and curve[-1]["loss"] < curve[0]["loss"]
