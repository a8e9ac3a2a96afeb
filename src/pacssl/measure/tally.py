"""From the terms of single batches to the moments that bounds take."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from pacssl.bounds.moments import Centre, Moments, MonteCarlo
from pacssl.errors import InputError
from pacssl.losses.base import Range
from pacssl.losses.pairs import average


@dataclass(frozen=True)
class Term:
    values: Tensor
    """One value for the batch, one a pair (r,), or a kernel (r, r) read off its diagonal."""
    range: Range = (0.0, 1.0)

    @property
    def independent(self) -> int:
        """A kernel's mean is an average of means of ⌊r/2⌋ independent terms (Hoeffding, 1963)."""
        return len(self.values) // self.values.ndim if self.values.ndim else 1

    def mean_and_spread(self, centre: float) -> Tensor:
        low, high = self.range
        values = self.values.double()
        scaled = (values - low) / (high - low)
        # Rounding errors are clamped. A real excess would void the bound: NaN has it refused later.
        scaled = scaled.masked_fill_((scaled - 0.5).abs() > 0.501, torch.nan).clamp_(0, 1)
        return torch.stack([average(scaled), average((scaled - centre).square_())])


Terms = dict[str, Term]


class Tally:
    """Each batch's mean and spread of each term, kept on the device. Batches are equal in size."""

    def __init__(self, example: Terms, centres: Mapping[str, Centre], rows: int) -> None:
        self._layout = example
        self._centres = {name: centres.get(name, Centre()) for name in example}
        self.state = {
            name: term.values.new_zeros((rows, 2), dtype=torch.float64)
            for name, term in example.items()
        }

    def record(self, row: int, terms: Terms) -> None:
        for name, term in terms.items():
            self.state[name][row] = term.mean_and_spread(self._centres[name].mean)

    def moments(self, batches: int, sampled: bool) -> dict[str, Moments]:
        """`batches` make up the sample. Unless it is `sampled`, the rows are its single pass."""
        return {name: self._moments(name, batches, sampled) for name in self.state}

    def _moments(self, name: str, batches: int, sampled: bool) -> Moments:
        term, centre, rows = self._layout[name], self._centres[name], self.state[name].cpu()
        if not rows.isfinite().all():
            raise InputError(
                f"The encoder gave values that are not finite or out of range, in {name}."
            )
        means, spreads = rows.clamp(0, 1).T
        monte_carlo = MonteCarlo(
            draws=len(rows),
            mean_scatter=float((means - centre.mean).square().mean()),
            spread_scatter=float((spreads - centre.variance).square().mean()),
        )
        return Moments(
            low=term.range[0],
            high=term.range[1],
            size=batches * term.independent,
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
