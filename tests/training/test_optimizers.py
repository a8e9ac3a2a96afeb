import pytest
import torch
from core_support import seeded

from pacssl.training import optimizers
from pacssl.training.fit_settings import PriorSettings
from pacssl.training.optimizers import FlatOptimizer


@pytest.mark.parametrize(("name", "momentum"), [("adamw", 0.8), ("sgd", 0.8), ("sgd", 0)])
def test_optimisers_agree_with_torch(name, momentum):
    vector = torch.randn(50)
    theirs = vector.clone().requires_grad_()
    ours = FlatOptimizer(vector, PriorSettings(optimizer=name, momentum=momentum), weight_decay=0.1)
    if name == "adamw":
        reference = torch.optim.AdamW([theirs], betas=(momentum, 0.999), weight_decay=0.1)
    else:
        reference = torch.optim.SGD([theirs], momentum=momentum, weight_decay=0.1)
    for rate in (0.1, 0.3, 0.2, 0.05):
        theirs.grad, reference.param_groups[0]["lr"] = torch.randn(50), rate
        ours.update(theirs.grad.clone(), rate)
        reference.step()
    torch.testing.assert_close(vector, theirs.detach())


def test_muon_agrees_with_torch_on_all_matrices_but_the_first(monkeypatch):
    monkeypatch.setattr(optimizers, "pick_precision", lambda *_: "float32")
    shapes = [torch.Size(s) for s in [(4, 3, 3, 3), (4,), (6, 4, 2, 2), (20, 6), (), (1, 2, 3)]]
    sizes = [shape.numel() for shape in shapes]
    vector = torch.randn(sum(sizes), generator=seeded()) / 10
    theirs = [part.clone() for part in vector.split(sizes)]
    theirs[2:4] = theirs[2].view(6, 16), theirs[3].view(20, 6)
    ours = FlatOptimizer(vector, PriorSettings(optimizer="muon", momentum=0.8), 0.5, shapes)
    references = [
        torch.optim.AdamW(theirs[:2] + theirs[4:], 0.1, (0.8, 0.999), weight_decay=0.5),
        torch.optim.Muon(theirs[2:4], 0.1, 0.5, 0.8, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
    ]
    for step in range(1, 4):
        gradient = torch.randn(len(vector), generator=seeded(step))
        ours.update(gradient, 0.1)
        for parameter, part in zip(theirs, gradient.split(sizes), strict=True):
            parameter.grad = part.view_as(parameter)
        for reference in references:
            reference.step()
    for found, expected in zip(vector.split(sizes), theirs, strict=True):
        tolerance = 3e-3 if expected.ndim == 2 else 1e-6  # torch orthogonalises in bfloat16
        torch.testing.assert_close(found, expected.flatten(), atol=tolerance, rtol=0)


@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-3), ("bfloat16", 0.1)])
@pytest.mark.parametrize("decay", [0, 1, 2])
def test_muon_maps_each_singular_value_through_its_quintic(monkeypatch, precision, error, decay):
    monkeypatch.setattr(optimizers, "pick_precision", lambda *_: precision)
    left, _, right = torch.linalg.svd(torch.randn(48, 200, generator=seeded()), full_matrices=False)
    values = torch.arange(1.0, 49) ** -decay
    found, values = optimizers._orthogonalise(left * values @ right), values / values.norm()
    for _ in range(4):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    assert (found - left * values @ right).norm() < error * values.norm()


@pytest.mark.parametrize("tall", [False, True])
def test_muon_orthogonalises_a_large_matrix_block_by_block(monkeypatch, tall):
    monkeypatch.setattr(optimizers, "pick_precision", lambda *_: "float32")
    monkeypatch.setattr(optimizers, "_BLOCK_ROWS", 8)
    # Taken together, the middle block would dwarf the others.
    block = torch.randn(7, 60, generator=seeded())
    matrix = torch.cat([block, 100 * block, -block])
    found = optimizers._orthogonalise(matrix.T).T if tall else optimizers._orthogonalise(matrix)
    first, second, third = found.split(7)
    torch.testing.assert_close(second, first, atol=1e-4, rtol=0)
    torch.testing.assert_close(third, -first, atol=1e-4, rtol=0)
    assert (torch.linalg.svdvals(first) - 1).abs().max() < 0.35
