"""The papers' linear evaluation, on cached features of one posterior draw.

These probes see the certificate split, so they are estimates and never certified.
"""

import itertools

import torch
from torch import Generator, Tensor

from pacssl.evaluation.evaluation_settings import ProbeSettings
from pacssl.evaluation.outputs import Outputs, class_means
from pacssl.evaluation.supervised import Supervised
from pacssl.runtime.tensors import unit_length
from pacssl.utils.progress import progress

Maps = dict[tuple[str, str], Tensor]
"""Linear maps (width, classes), by loss and method."""


def evaluate_linearly(
    settings: ProbeSettings, losses: Supervised, train: Outputs, test: Outputs, generator: Generator
) -> dict[str, float]:
    classes, batch_size, quantities = len(losses.counts), losses.pretext.batch_size, {}
    (seen, labels), (tested, truth) = train.rows_among(classes), test.rows_among(classes)
    if not len(tested):
        return {}
    outputs = train.all_clean(seen, generator).values(), test.all_clean(tested, generator).values()
    for space, features, unseen in zip(("backbone", "projection"), *outputs, strict=True):
        for rows in (*features.split(4096), *unseen.split(4096)):
            rows.copy_(unit_length(rows))
        maps = adam_maps(losses, features, labels, settings, batch_size, generator)
        maps |= {(n, "closed_form"): w for n, w in losses.closed_forms(features, labels).items()}
        if space == "projection":
            means = class_means(features, labels, classes).T
            maps |= {(name, "mean"): means for name in losses.names}
        for (name, method), weights in maps.items():
            logits, key = _scaled(unseen @ weights, method), f"probe.{space}.{name}.{method}"
            quantities[f"{key}.loss"] = float(losses.value(name, logits, truth))
            quantities[f"{key}.top1"] = int((logits.argmax(1) == truth).sum()) / len(test.labels)
        quantities[f"top1.{space}"] = quantities[f"probe.{space}.cross_entropy.adam_unit.top1"]
    return quantities


def adam_maps(
    losses: Supervised,
    features: Tensor,
    labels: Tensor,
    settings: ProbeSettings,
    batch_size: int,
    generator: Generator,
) -> Maps:
    """Every loss, with plain and with unit-length logits. They train side by side, unlinked."""
    keys = list(itertools.product(losses.names, ("adam", "adam_unit")))
    width, classes, device = features.shape[1], len(losses.counts), features.device
    start = torch.rand(width, len(keys) * classes, generator=generator, device=device)
    weights = (2 * start - 1) / width**0.5  # as torch.nn.Linear starts
    optimizer = torch.optim.Adam([weights], settings.learning_rate, fused=True)
    with progress("probe", settings.epochs) as bar:
        for _ in range(settings.epochs):
            for rows in torch.randperm(len(labels), generator=generator, device=device).split(
                batch_size
            ):
                batch, targets = features[rows], labels[rows].repeat(2)
                logits = (batch @ weights).requires_grad_()
                plain, scaled = logits.view(len(rows), -1, 2, classes).unbind(2)
                both = torch.cat([plain, _scaled(scaled, "adam_unit")]).unbind(1)
                values = map(losses.value, losses.names, both, itertools.repeat(targets))
                (slope,) = torch.autograd.grad(2 * torch.stack([*values]).sum(), logits)
                weights.grad = batch.T @ slope
                optimizer.step()
            bar.update()
    return dict(zip(keys, weights.split(classes, 1), strict=True))


def _scaled(logits: Tensor, method: str) -> Tensor:
    return torch.nn.functional.normalize(logits, dim=-1) if method == "adam_unit" else logits
