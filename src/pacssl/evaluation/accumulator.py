"""From the terms of single batches to the moments that bounds take."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from pacssl.evaluation.moments import Centre, Moments, MonteCarlo
from pacssl.losses.loss import Range
from pacssl.losses.pairs import average
from pacssl.utils.errors import InputError

_ROUNDING = 1e-4  # of a term's range; float32 errs by less


@dataclass(frozen=True)
class Term:
    scaled: Tensor
    """In [0, 1]: one value for the batch, one a unit (r,), or a kernel (r, r) off its diagonal."""
    range: Range

    @classmethod
    def of(cls, values: Tensor, limits: Range) -> "Term":
        """Rounding errors are clamped. A real excess would void the bound: NaN has it refused."""
        scaled = (values.double() - limits[0]) / (limits[1] - limits[0])
        outside = (scaled - 0.5).abs() > 0.5 + _ROUNDING
        return cls(scaled.masked_fill_(outside, torch.nan).clamp_(0, 1), limits)

    def at_worst(self, rows: Tensor) -> "Term":
        """With the largest value in every entry that reads one of these rows."""
        entries = rows | rows[:, None] if self.scaled.ndim == 2 else rows
        return Term(self.scaled.masked_fill(entries, 1), self.range)

    def refuse_excess(self, name: str, means: Tensor) -> None:
        if not means.isfinite().all():
            raise InputError(
                f"The term {name} is not finite, or out of its range {list(self.range)}, so no "
                "bound would hold. Check the encoder's outputs, and the loss's ranges()."
            )


Terms = dict[str, Term]


class Accumulator:
    """Each batch's mean and spread of each term, kept on the device. A batch has `size` units."""

    def __init__(self, example: Terms, centres: Mapping[str, Centre], rows: int, size: int) -> None:
        self._layout, self._size = example, size
        self._centres = {name: centres.get(name, Centre()) for name in example}
        self.state = {name: term.scaled.new_zeros(rows, 2) for name, term in example.items()}

    def record(self, row: int, terms: Terms) -> None:
        for name, term in terms.items():
            spread = (term.scaled - self._centres[name].mean).square_()
            self.state[name][row] = torch.stack([average(term.scaled), average(spread)])

    def check(self) -> None:
        for name, rows in self.state.items():
            self._layout[name].refuse_excess(name, rows)

    def moments(self, batches: int, sampled: bool) -> dict[str, Moments]:
        """`batches` make up the sample. Unless it is `sampled`, the rows are its single pass."""
        self.check()
        return {name: self._moments(name, batches, sampled) for name in self.state}

    def _moments(self, name: str, batches: int, sampled: bool) -> Moments:
        term, centre, rows = self._layout[name], self._centres[name], self.state[name].cpu()
        order, (means, spreads) = term.scaled.ndim, rows.clamp(0, 1).T
        monte_carlo = MonteCarlo(
            draws=len(rows),
            mean_scatter=float((means - centre.mean).square().mean()),
            spread_scatter=float((spreads - centre.variance).square().mean()),
        )
        return Moments(
            low=term.range[0],
            high=term.range[1],
            # A kernel's mean is an average of means of ⌊r/2⌋ independent terms (Hoeffding, 1963).
            size=batches * (self._size // order if order else 1),
            order=order,
            centre=centre,
            mean=float(means.mean()),
            spread=float(spreads.mean()),
            monte_carlo=monte_carlo if sampled else None,
        )


def centres_from(pilot: Mapping[str, Moments]) -> dict[str, Centre]:
    """Centres for a later measurement, from a pilot on other images."""
    return {
        name: Centre(
            mean=min(term.mean, 0.999),
            variance=min(max(term.spread - (term.mean - term.centre.mean) ** 2, 0.0), 0.25),
        )
        for name, term in pilot.items()
    }
