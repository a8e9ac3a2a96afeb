"""The terms whose means are certified, as computed on one batch.

A term is a bounded function of one unit, or a kernel of two. `quantities` states the order and the
range of each, and a loss states those of its own terms. The probes that minimise a term in closed
form are here too, and so is the check of a user's terms.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from pacssl.evaluation.moments import StatedLoss
from pacssl.evaluation.quantities import curve_labels, term_kind
from pacssl.losses.loss import SUM, LogMeanLoss, Loss, Pairs, Range, average, fold, summed
from pacssl.losses.registry import LOSSES
from pacssl.runtime.tensors import unit_length
from pacssl.utils.errors import InputError

COLLAPSED_ABOVE = 0.95
"""An encoder has collapsed if the mean squared cosine between different images is above this."""

_ROUNDING = 1e-4  # as a share of a term's range; float32 errs by less


@dataclass(frozen=True)
class Term:
    """The values of one term on one batch."""

    scaled: Tensor
    """The values, mapped from `range` to [0, 1]. For r units there is one for the whole batch, one
    for each unit (r,), or a kernel (r, r) whose diagonal is ignored."""
    range: Range

    @classmethod
    def of(cls, values: Tensor, limits: Range) -> "Term":
        """Scale the values, and clamp rounding errors.

        A value that is really out of range would void the bound. It becomes NaN, which
        `check_range` reports later, so that a GPU need not wait for the check.
        """
        low, high = limits
        scaled = (values.double() - low) / (high - low)
        outside = (scaled - 0.5).abs() > 0.5 + _ROUNDING
        return cls(scaled.masked_fill_(outside, torch.nan).clamp_(0, 1), limits)

    def at_worst(self, rows: Tensor) -> "Term":
        """Return the term with the largest value in every entry that uses a row of this mask."""
        entries = rows | rows[:, None] if self.scaled.ndim == 2 else rows
        return Term(self.scaled.masked_fill(entries, 1), self.range)


Terms = dict[str, Term]


def check_range(name: str, limits: Range, means: Tensor) -> None:
    """Raise an `InputError` if means of a scaled term show that it left its range."""
    if not means.isfinite().all():
        raise InputError(
            f"The term {name} is not finite, or out of its range {list(limits)}, so no "
            "bound would hold. Check the encoder's outputs, and the loss's ranges()."
        )


PAIR_TERMS: dict[str, Callable[[Pairs], Tensor]] = {
    "zero_one": lambda pairs: pairs.zero_one,
    "squared_cosine": lambda pairs: pairs.squared_cosine,
}
"""The terms that need no labels, and are measured beside those of every loss."""


def pretext_terms(loss: Loss, pairs: Pairs) -> Terms:
    """Compute the loss's terms, the `PAIR_TERMS`, and the loss of the whole batch.

    A user's terms are also folded into one, as those of a built-in loss are already.
    """
    ranges, values = loss.ranges(), loss.terms(pairs)
    terms = {name: Term.of(values[name], ranges[name]) for name in values}
    if type(loss) not in LOSSES.values():
        terms[SUM] = Term.of(fold(values), summed(ranges.values()))
    for name, compute in PAIR_TERMS.items():
        terms[name] = Term.of(compute(pairs), (0.0, term_kind(name).high(0.0, 0)))
    return terms | {"batch_loss": Term.of(loss.value(pairs), loss.range)}


def apply_probe(probe: Tensor, features: Tensor) -> Tensor:
    """Return the logits of a probe of shape (width + 1, classes), whose last row is the bias."""
    return torch.addmm(probe[-1], features, probe[:-1])


def classify(probe: Tensor, features: Tensor) -> Tensor:
    """Return each row's predicted class, or −1 if its logits are not finite."""
    logits = apply_probe(probe, features)
    return logits.argmax(1).where(logits.isfinite().all(1), -1)


def _error(probe: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    return classify(probe, features) != labels


def _squared_distance(centres: Tensor, embeddings: Tensor, labels: Tensor) -> Tensor:
    return (embeddings - centres[labels]).square().sum(1)


def _squared_loss(weights: Tensor, embeddings: Tensor, labels: Tensor) -> Tensor:
    return (embeddings @ weights - one_hot(labels, weights.shape[1])).square().sum(1)


def _cross_entropy(weights: Tensor, embeddings: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(embeddings @ weights, labels, reduction="none")


def _spectral_norm(weights: Tensor) -> Tensor:
    return torch.linalg.matrix_norm(weights, 2)


def _widest_gap(weights: Tensor) -> Tensor:
    """Return the most by which two logits of a unit embedding can differ."""
    return torch.cdist(weights.T, weights.T).max()


@dataclass(frozen=True)
class ProbeTerm:
    """A term of one image and its label. The pilot stores its probe under the term's name."""

    reads: Literal["views", "features", "embeddings"]
    """Its input: embeddings of augmented views, or the features or embeddings of clean images."""
    value: Callable[[Tensor, Tensor, Tensor], Tensor]
    """Computes the term from the probe, the inputs and their labels."""
    norm: Callable[[Tensor], Tensor] | None = None
    """The norm of the probe that sets the term's range on unit embeddings. An error needs none."""


PROBE_TERMS = {
    "top1_error": ProbeTerm("features", _error),
    "top1_error_projection": ProbeTerm("embeddings", _error),
    "centre_distance": ProbeTerm("views", _squared_distance, lambda c: c.norm(dim=1).max()),
    "probe_squared_loss": ProbeTerm("views", _squared_loss, _spectral_norm),
    "probe_squared_loss_clean": ProbeTerm("embeddings", _squared_loss, _spectral_norm),
    "probe_cross_entropy": ProbeTerm("views", _cross_entropy, _widest_gap),
    "probe_cross_entropy_clean": ProbeTerm("embeddings", _cross_entropy, _widest_gap),
}
"""The terms that need labels."""


def _probe_term(name: str) -> ProbeTerm:
    """Each point of the curve of error against labels is the top-1 error of its own probe."""
    return PROBE_TERMS["top1_error" if curve_labels(name) else name]


@dataclass(frozen=True)
class Probes:
    """A pilot's probes on the device, each under the name of the term that it computes."""

    classes: list[str]
    tensors: dict[str, Tensor]

    @classmethod
    def on_device(
        cls, classes: list[str], arrays: Mapping[str, np.ndarray], device: torch.device
    ) -> "Probes":
        """Copy probes from NumPy to the device."""
        return cls(classes, {name: torch.tensor(a, device=device) for name, a in arrays.items()})

    @cached_property
    def norms(self) -> dict[str, float]:
        """The norm of each probe whose term's range depends on it."""
        return {
            name: float(norm(probe.cpu().double()))
            for name, probe in self.tensors.items()
            if (norm := _probe_term(name).norm)
        }

    def terms(self, inputs: Mapping[str, Tensor], labels: Tensor) -> Terms:
        """Compute each term whose input is given. An unknown class gets the worst value."""
        classes = len(self.classes)
        unknown, labels = labels >= classes, labels.clamp(max=classes - 1)
        terms = {}
        for name, probe in self.tensors.items():
            if (term := _probe_term(name)).reads in inputs:
                values = term.value(probe, inputs[term.reads].float(), labels)
                high = term_kind(name).high(self.norms.get(name, 0.0), classes)
                terms[name] = Term.of(values, (0.0, high)).at_worst(unknown)
        return terms


def class_means(embeddings: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Return each class's mean embedding, (classes, d). A class without images gets zeros."""
    members = one_hot(labels, classes).to(embeddings.dtype)
    return members.T @ embeddings / members.sum(0).clamp(min=1)[:, None]


def normal_equations(features: Tensor, labels: Tensor, class_weights: Tensor) -> Tensor:
    """Return [Σ w·f·fᵀ | Σ w·f·e_yᵀ] in float64, for weighted least squares on one-hot labels."""
    width, classes = features.shape[1], len(class_weights)
    total = features.new_zeros(width, width + classes, dtype=torch.float64)
    for rows, targets in zip(features.split(4096), labels.split(4096), strict=True):
        both = torch.cat([rows, one_hot(targets, classes)], dim=1).double()
        total += (both[:, :width] * class_weights[targets, None]).T @ both
    return total


def solve_ridge(equations: Tensor, ridge: float = 1e-6) -> Tensor:
    """Solve `normal_equations` for the map (width, classes) that minimises the squared loss.

    `ridge` is relative to the features' mean square. Without one, dead or linearly dependent
    features would make the system singular.
    """
    gram, cross = equations.tensor_split([len(equations)], dim=1)
    penalty = ridge * gram.diagonal().mean() * torch.eye(len(gram), device=gram.device)
    return torch.linalg.solve(gram + penalty, cross).float()


def check_custom_loss(loss: Loss) -> StatedLoss:
    """Return what a user's loss states, or raise `InputError` if it breaks a rule of the bounds.

    The loss is evaluated on one batch and on a part of it. That finds common mistakes before
    anything trains, and proves nothing.
    """
    title, (a, b) = type(loss).__name__, _test_batch(loss.dim)
    batch, part = Pairs(torch.cat([a, b])), [7, 12, 9, 0, 14]
    try:
        terms = loss.terms(batch)
        terms_of_part = loss.terms(Pairs(torch.cat([a[part], b[part]])))
        shapes = {name: tuple(values.shape) for name, values in terms.items()}
    except Exception as error:  # a user's loss may raise anything
        raise InputError(f"{title}.terms() failed: {error!r}.") from error
    if set(terms) != set(ranges := loss.ranges()):
        raise InputError(f"{title}.terms() and ranges() must name the same terms.")
    for name, values in terms.items():
        if name in (*PAIR_TERMS, *PROBE_TERMS, "batch_loss", SUM) or curve_labels(name):
            raise InputError(f"{title}: pacssl has a term {name} of its own. Rename yours.")
        if shapes[name] not in ((batch.size,), (batch.size, batch.size)):
            raise InputError(
                f"{title}: the term {name} must have shape (r,) or (r, r) for r pairs."
            )
        low, high = ranges[name]
        check_range(name, ranges[name], average(Term.of(values, ranges[name]).scaled))
        expected = values[part] if values.ndim == 1 else values[part][:, part]
        if average((expected - terms_of_part[name]).abs()) > 1e-5 * (high - low):
            raise InputError(
                f"{title}: the term {name} is random, or depends on the rest of its batch. A "
                "certificate needs each entry to depend on its own one or two pairs alone."
            )
    # The bound is on the terms, so the loss that trains must be the one that they make up.
    if isinstance(loss, LogMeanLoss):
        total, rule = float(LogMeanLoss.value(loss, batch)), "left to LogMeanLoss"
    else:
        total = sum(float(average(values.double())) for values in terms.values()) + loss.constant()
        rule = "the constant plus the means of the terms"
    if not math.isclose(float(loss.value(batch)), total, rel_tol=1e-4, abs_tol=1e-5):
        raise InputError(f"{title}.value() must be {rule}.")
    if not isinstance(loss, LogMeanLoss):
        _check_sensitivity(loss, fold(terms))
    if loss.supje_weights:
        _check_supje_weights(loss, loss.supje_weights, a, b)
    return StatedLoss.of(loss, [name for name, values in terms.items() if values.ndim == 1])


def _check_sensitivity(loss: Loss, folded: Tensor) -> None:
    """Replace one pair of the test batch by another, in a sample whose other pairs are equal."""
    rows = [folded]
    if folded.ndim == 2:
        rows = [2 * torch.cat([row[:i], row[i + 1 :]]) for i, row in enumerate(folded)]
    change = max(float(row.max() - row.min()) for row in rows)
    if change > loss.sensitivity * (1 + _ROUNDING):
        raise InputError(
            f"{type(loss).__name__}.sensitivity is {loss.sensitivity:g}, but one of n images can "
            f"move the loss by {change:g}/n. Raise it, or leave it to pacssl."
        )


def _check_supje_weights(loss: Loss, weights: tuple[float, float], a: Tensor, b: Tensor) -> None:
    """Compare the expected loss with what `supje_weights` declares, on a few finite populations."""
    title, (beta, lam), (low, high) = type(loss).__name__, weights, loss.range
    if isinstance(loss, LogMeanLoss):
        raise InputError(f"{title}: paper A's transfer bounds do not cover a logarithm.")
    for rows in (*torch.arange(len(a)).split(1), *torch.arange(len(a)).split(5), slice(None)):
        # The views are exchangeable. Each pair comes twice, so that it can meet itself.
        first, second = torch.cat([a[rows], b[rows]]), torch.cat([b[rows], a[rows]])
        pairs, size = Pairs(torch.cat([first, first, second, second])), len(first)
        excess = fold(loss.terms(pairs)) + 2 * beta * pairs.positive - lam * pairs.squared_cosine
        gap = float(excess[:size, size:].double().mean()) + loss.constant() - loss.supje_constant
        if gap < -_ROUNDING * (high - low):
            raise InputError(
                f"{title}.supje_weights declares that the expected loss is at least "
                f"{loss.supje_constant:g} − {2 * beta:g}·E a·b + {lam:g}·E (f·f′)², but it can be "
                f"{-gap:.3g} less. Correct the weights, or give your own `supje_constant`."
            )


def _test_batch(dim: int) -> tuple[Tensor, Tensor]:
    """Return both views of random pairs, and of pairs that are equal, opposite or orthogonal."""
    x, y = torch.eye(max(dim, 2))[:2, :dim]
    # Each comes twice, so that a kernel compares it with itself off the diagonal.
    extremes = [torch.stack(pair) for pair in ((x, x), (x, -x), (-x, -x), (y, y), (x, y))] * 2
    random = torch.randn(10, 2, dim, generator=torch.Generator().manual_seed(0))
    a, b = torch.cat([random, torch.stack(extremes)]).unbind(1)
    return unit_length(a), unit_length(b)
