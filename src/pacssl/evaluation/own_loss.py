"""Refuse a user's loss that would void its certificate, before it trains."""

import math

import torch

from pacssl.evaluation.accumulator import Term
from pacssl.evaluation.quantities import curve_labels
from pacssl.evaluation.terms import PAIR_TERMS, PROBE_TERMS
from pacssl.losses.log_mean import LogMeanLoss
from pacssl.losses.loss import Loss
from pacssl.losses.pairs import Pairs, average
from pacssl.runtime.tensors import unit_length
from pacssl.utils.errors import InputError


def refuse_unsound(loss: Loss) -> None:
    """Try a user's loss on a batch and on a part of it. This is a probe, and no proof."""
    x, y = torch.eye(max(loss.dim, 2))[:2, : loss.dim]
    # Each twice, so that a kernel has it against itself off the diagonal.
    corners = [torch.stack(pair) for pair in ((x, x), (x, -x), (-x, -x), (y, y), (x, y))] * 2
    random = torch.randn(10, 2, loss.dim, generator=torch.Generator().manual_seed(0))
    a, b = map(unit_length, torch.cat([random, torch.stack(corners)]).unbind(1))
    part = [7, 12, 9, 0, 14]
    whole, name = Pairs(torch.cat([a, b])), type(loss).__name__
    try:
        terms, fewer = loss.terms(whole), loss.terms(Pairs(torch.cat([a[part], b[part]])))
        shapes = {key: tuple(term.shape) for key, term in terms.items()}
    except Exception as error:  # a user's loss may raise anything
        raise InputError(f"{name}.terms() failed: {error!r}.") from error
    if set(terms) != set(ranges := loss.ranges()):
        raise InputError(f"{name}.terms() and ranges() must name the same terms.")
    for key, term in terms.items():
        if key in (*PAIR_TERMS, *PROBE_TERMS, "batch_loss") or curve_labels(key):
            raise InputError(f"{name}: pacssl has a term {key} of its own. Rename yours.")
        if shapes[key] not in ((len(a),), (len(a), len(a))):
            raise InputError(f"{name}: the term {key} must have shape (r,) or (r, r) for r pairs.")
        scaled = Term.of(term, ranges[key])
        scaled.refuse_excess(key, average(scaled.scaled))
        kept = term[part] if term.ndim == 1 else term[part][:, part]
        if average((kept - fewer[key]).abs()) > 1e-5 * (ranges[key][1] - ranges[key][0]):
            raise InputError(
                f"{name}: the term {key} is random, or depends on the rest of its batch. A "
                "certificate needs each entry to depend on its own one or two pairs alone."
            )
    if isinstance(loss, LogMeanLoss):
        total, formula = float(LogMeanLoss.value(loss, whole)), "left to LogMeanLoss"
    else:
        total = sum(float(average(term.double())) for term in terms.values()) + loss.constant()
        formula = "the constant plus the means of the terms"
    if not math.isclose(float(loss.value(whole)), total, rel_tol=1e-4, abs_tol=1e-5):
        raise InputError(f"{name}.value() must be {formula}.")
