"""What the papers report about downstream tasks: linear evaluation, and how classes cluster.

Both use one fixed draw of the posterior, and fit on all training images. They thus see the
certificate split, so their results are estimates and are never certified.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn.functional import cross_entropy, normalize
from torch.optim.adam import adam

from pacssl.evaluation.encoded import EncodedSample
from pacssl.evaluation.terms import COLLAPSED_ABOVE, class_means, normal_equations, solve_ridge
from pacssl.losses.loss import Loss, average
from pacssl.runtime.tensors import unit_length
from pacssl.utils.progress import progress

_ROWS_AT_ONCE = 4096
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}
_ADAM |= {"fused": True, "amsgrad": False, "maximize": False}


@dataclass(frozen=True)
class SupervisedLosses:
    """The downstream losses of a linear map without bias, and their closed-form minimisers."""

    pretext: Loss
    """The loss that trained the encoder. It sets the weights of the SupJE loss."""
    class_counts: Tensor
    """The number of training images in each class."""

    @property
    def classes(self) -> int:
        return len(self.class_counts)

    @property
    def names(self) -> list[str]:
        """The losses that apply. Only some pretext losses have a SupJE counterpart."""
        supje = ["supje"] if self.pretext.supje_weights else []
        return [*supje, "squared", "balanced_squared", "cross_entropy"]

    @property
    def class_weights(self) -> Tensor:
        """The weights b_y of the balanced loss: proportional to 1/N_y (paper A, Appendix I)."""
        inverse = (self.class_counts > 0) / self.class_counts.clamp(min=1)
        return inverse / inverse.sum()

    def value(self, name: str, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the mean of the named loss over the rows."""
        if name == "cross_entropy":
            return cross_entropy(logits, labels)
        true_logit, squared_norm = logits.gather(1, labels[:, None])[:, 0], logits.square().sum(1)
        if name == "supje" and (weights := self.pretext.supje_weights):  # paper A, Eq. 4
            beta, lam = weights
            contrast = lam / self.classes * squared_norm
            return (contrast - 2 * beta * true_logit).mean() + self.pretext.supje_constant
        squared = squared_norm - 2 * true_logit + 1
        return (squared if name == "squared" else squared * self.class_weights[labels]).mean()

    def closed_forms(self, features: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Return the best map for each loss but the cross-entropy."""
        plain = normal_equations(features, labels, torch.ones_like(self.class_weights))
        balanced = normal_equations(features, labels, self.class_weights)
        return self.minimisers(plain) | {"balanced_squared": solve_ridge(balanced)}

    def minimisers(self, equations: Tensor) -> dict[str, Tensor]:
        """Solve `normal_equations` for the squared loss and for SupJE, which differ by a factor."""
        maps = {"squared": solve_ridge(equations)}
        if weights := self.pretext.supje_weights:
            beta, lam = weights
            maps["supje"] = maps["squared"] * beta * self.classes / lam
        return maps


class Downstream:
    """One fixed network on labelled training and test images, from which estimates are made.

    An image of an unknown class is left out of every loss, and counts as misclassified.
    """

    def __init__(
        self,
        pretext: Loss,
        classes: int,
        train: EncodedSample,
        test: EncodedSample,
        generator: Generator,
    ) -> None:
        self._train, self._test, self._generator = train, test, generator
        self._train_rows = np.flatnonzero(train.sample.labels < classes)
        self._test_rows = np.flatnonzero(test.sample.labels < classes)
        self._labels, self._truth = train.labels(self._train_rows), test.labels(self._test_rows)
        self.losses = SupervisedLosses(pretext, self._labels.bincount(minlength=classes))

    def evaluate_linearly(self, epochs: int, learning_rate: float) -> dict[str, float]:
        """Fit the papers' linear probes on clean images, with and without the projection head.

        Returns each probe's loss and accuracy on the test split, by its row of results.csv.
        """
        losses, labels, truth = self.losses, self._labels, self._truth
        if not len(truth):
            return {}
        train_outputs = self._train.encode_clean(self._train_rows)
        test_outputs = self._test.encode_clean(self._test_rows)
        quantities = {}
        for space, kind in (("backbone", "features"), ("projection", "embeddings")):
            features, test_features = train_outputs[kind], test_outputs[kind]
            for chunk in (*features.split(_ROWS_AT_ONCE), *test_features.split(_ROWS_AT_ONCE)):
                chunk.copy_(unit_length(chunk))  # in place, to save memory
            maps = fit_with_adam(losses, features, labels, self._generator, epochs, learning_rate)
            for name, weights in losses.closed_forms(features, labels).items():
                maps[name, "closed_form"] = weights
            if space == "projection":
                means = class_means(features, labels, losses.classes).T
                maps |= {(name, "mean"): means for name in losses.names}
            for (name, method), weights in maps.items():
                logits = test_features @ weights
                if method == "adam_unit":
                    logits = normalize(logits, dim=-1)
                correct = int((logits.argmax(1) == truth).sum())
                key = f"probe.{space}.{name}.{method}"
                quantities[f"{key}.loss"] = float(losses.value(name, logits, truth))
                quantities[f"{key}.top1"] = correct / len(self._test.sample.labels)
            quantities[f"top1.{space}"] = quantities[f"probe.{space}.cross_entropy.adam_unit.top1"]
        return quantities

    def estimate_clustering(self, train_views: int, test_pairs: int) -> dict[str, float]:
        """Estimate σ, σ′ and ζ on the test split, around class means from the training split.

        Also returns the test values of the transfer bounds' quantities, from least squares on
        views. Each training image gets `train_views` views, and each test image `test_pairs` pairs.
        """
        losses, labels, truth, classes = self.losses, self._labels, self._truth, self.losses.classes
        if len(truth) < 2:
            return {}
        means, equations, rounds = [], [], []
        with progress("sigma", train_views + test_pairs) as bar:
            for _ in range(train_views):
                views = self._train.encode_views(self._train_rows, self._generator)
                means.append(class_means(views, labels, classes))
                equations.append(normal_equations(views, labels, views.new_ones(classes)))
                bar.update()
            mean_of_row = torch.stack(means).mean(0)[truth]
            maps = losses.minimisers(torch.stack(equations).sum(0))
            for _ in range(test_pairs):
                a, b = (self._test.encode_views(self._test_rows, self._generator) for _ in range(2))
                values = deviations(a, b, mean_of_row, min(losses.pretext.batch_size, len(a)))
                for name, weights in maps.items():
                    key = "test_squared_loss" if name == "squared" else f"test_{name}"
                    values[key] = losses.value(name, torch.cat([a, b]) @ weights, truth.repeat(2))
                rounds.append(values)
                bar.update()
        averages = {key: sum(float(each[key]) for each in rounds) / test_pairs for key in rounds[0]}
        clean = self._train.encode_clean(self._train_rows)["embeddings"]
        clean_means = class_means(clean, labels, classes)
        offsets = self._test.encode_clean(self._test_rows)["embeddings"] - clean_means[truth]
        return averages | {"sigma_clean": float(offsets.norm(dim=1).mean())}

    def has_collapsed(self) -> bool:
        """Judge from a few images whether the encoder gives them all nearly the same embedding."""
        views = self._train.encode_views(self._train.units.rows[:128], self._generator)
        return float((views[1:] * views[:-1]).sum(1).square().mean()) > COLLAPSED_ABOVE


def fit_with_adam(
    losses: SupervisedLosses,
    features: Tensor,
    labels: Tensor,
    generator: Generator,
    epochs: int,
    learning_rate: float,
) -> dict[tuple[str, str], Tensor]:
    """Train two maps for each loss: `adam` on its logits, `adam_unit` on logits of unit length.

    They are returned by loss and method. For speed they are columns of one matrix, but each trains
    exactly as it would alone.
    """
    keys = list(itertools.product(losses.names, ("adam", "adam_unit")))
    width, classes, device = features.shape[1], losses.classes, features.device
    uniform = torch.rand(width, len(keys) * classes, generator=generator, device=device)
    weights = (2 * uniform - 1) / width**0.5  # as torch.nn.Linear starts
    # The class torch.optim.Adam imports torch._dynamo, which takes seconds.
    first, second = torch.zeros_like(weights), torch.zeros_like(weights)
    state: tuple[Any, ...] = [first], [second], [], [weights.new_zeros((), dtype=torch.float32)]
    with progress("probe", epochs) as bar:
        for _ in range(epochs):
            order = torch.randperm(len(labels), generator=generator, device=device)
            for rows in order.split(losses.pretext.batch_size):
                batch, targets = features[rows], labels[rows].repeat(2)
                logits = (batch @ weights).requires_grad_()
                plain, to_normalise = logits.view(len(rows), -1, 2, classes).unbind(2)
                # One call of a loss takes both its maps' logits, and so halves each one's mean.
                by_loss = torch.cat([plain, normalize(to_normalise, dim=-1)]).unbind(1)
                values = [
                    losses.value(name, both, targets)
                    for name, both in zip(losses.names, by_loss, strict=True)
                ]
                (gradient,) = torch.autograd.grad(2 * torch.stack(values).sum(), logits)
                adam([weights], [batch.T @ gradient], *state, lr=learning_rate, **_ADAM)
            bar.update()
    return dict(zip(keys, weights.split(classes, 1), strict=True))


def deviations(a: Tensor, b: Tensor, means: Tensor, batch_size: int) -> dict[str, Tensor]:
    """Compute σ, σ′ and ζ as paper A defines them (Theorem 7 and Lemma 6).

    `a` and `b` embed two views of each image, and `means` has each row's class mean μ_y.
    """
    along_other_view = torch.cat([(a * (b - means)).sum(1), (b * (a - means)).sum(1)])
    asymmetries = []
    for start in range(0, len(a) - batch_size + 1, batch_size):
        cosines = b[start : start + batch_size] @ a[start : start + batch_size].T
        asymmetries.append(average((cosines - cosines.T).square()) / 2)
    return {
        "sigma": torch.cat([a - means, b - means]).norm(dim=1).mean(),
        "sigma_prime": along_other_view.abs().mean(),
        "sigma_prime_signed": along_other_view.mean(),
        "zeta": torch.stack(asymmetries).mean(),
    }
