"""A fixed classifier's faults, counted by unit, and what follows for the population.

Single images are coin flips. Named groups are bounded by a bet: inequality (3) of
docs/certificates.md.
"""

import math
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from scipy.optimize import brentq
from scipy.special import bdtr, expit

from pacssl.bounds.inequalities import clopper_pearson_upper
from pacssl.schema import Settings

_BETS = expit(np.linspace(-6, 4, 41))
_PHANTOM = 0.5
"""A forecast adds so much of a unit, all right or all wrong: a small trial may have met neither."""


class Tally(Settings):
    rows: list[tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt]]
    """Faults, images not answered, all images, and the number of units that have these three."""
    bet: float | None = Field(default=None, gt=0, lt=1)
    """γ, chosen without these units. Unset where each unit is one image."""

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if any(f + silent > size or size * units > 10**12 for f, silent, size, units in self.rows):
            raise ValueError("no sample has these counts")
        return self

    @classmethod
    def of(cls, units: np.ndarray, faults: np.ndarray, silent: np.ndarray | None = None) -> Self:
        """From each image's unit, whether it is a fault, and whether it went unanswered."""
        _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
        flags = (faults, np.zeros_like(faults) if silent is None else silent)
        counts = np.array([*(np.bincount(unit[f], minlength=len(sizes)) for f in flags), sizes])
        shape = counts.max(axis=1, initial=0) + 1
        kinds, repeats = np.unique(np.ravel_multi_index(tuple(counts), shape), return_counts=True)
        return cls(rows=np.column_stack([*np.unravel_index(kinds, shape), repeats]).tolist())

    @property
    def units(self) -> int:
        return sum(row[3] for row in self.rows)

    @property
    def faults(self) -> float:
        """Each unit counts once, by the share of its images."""
        return math.fsum(faults / size * units for faults, _, size, units in self.rows)

    @property
    def answered(self) -> float:
        return math.fsum((1 - silent / size) * units for _, silent, size, units in self.rows)

    @property
    def rate(self) -> float | None:
        """Of faults among the answers, as measured."""
        return self.faults / self.answered if self.answered else None

    def upper(self, delta: float) -> float:
        """With probability 1 − δ, a bound on the rate of faults. All images must be answered."""
        if self.bet is None:
            return clopper_pearson_upper(round(self.faults), self.units, delta)
        return _refuted(*self._shares(0.0), np.array([self.bet]), delta)

    def p_value(self, limit: float) -> float:
        """Against a rate of faults among the answers that exceeds `limit`."""
        if self.bet is None:
            return float(bdtr(round(self.faults), round(self.answered), limit))
        return math.exp(-max(0.0, _winnings(*self._shares(limit), np.array([self.bet]), limit)[0]))

    def growth(self, limit: float) -> float:
        """A forecast of the evidence for `limit` that each further unit brings, in nats."""
        return float(_winnings(*self._forecast(limit, 1), _BETS, limit).max())

    def betting(self, trial: "Tally", delta: float, limit: float = 0.0) -> Self:
        """With the bet that gives the least bound on so many units like those of the trial."""
        shares, units = trial._forecast(limit, self.units)
        best = _winnings(shares, units, _BETS, min(_refuted(shares, units, _BETS, delta), 0.999))
        return self.model_copy(update={"bet": float(_BETS[best.argmax()])})

    def _shares(self, limit: float) -> tuple[np.ndarray, np.ndarray]:
        """An image that is not answered counts as `limit` of a fault: neither for nor against."""
        faults, silent, sizes, units = np.array(self.rows, float).reshape(-1, 4).T
        return (faults + limit * silent) / sizes, units

    def _forecast(self, limit: float, size: int) -> tuple[np.ndarray, np.ndarray]:
        shares, units = self._shares(limit)
        wrong = limit or 0.5  # so that it is neither for a tested limit nor against it
        units = np.append(units, [_PHANTOM * (1 - wrong), _PHANTOM * wrong])
        return np.append(shares, [0.0, 1.0]), units * size / units.sum()


def _winnings(shares: np.ndarray, units: np.ndarray, bets: np.ndarray, mean: float) -> np.ndarray:
    """log W(mean) for each bet."""
    return np.asarray(np.log1p(np.outer(bets, (mean - shares) / (1 - mean))) @ units)


def _refuted(shares: np.ndarray, units: np.ndarray, bets: np.ndarray, delta: float) -> float:
    """The least mean at which a bet wins 1/δ, rounded upward; 1 if there is none."""

    def excess(mean: float) -> float:
        return float(_winnings(shares, units, bets, mean).max()) + math.log(delta)

    top = 1 - 1e-9
    return float(brentq(excess, 0, top, xtol=1e-13)) + 1e-12 if excess(top) > 0 else 1.0
