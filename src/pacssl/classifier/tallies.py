"""A fixed classifier's faults, counted by unit, and what follows for the population."""

import math
from functools import lru_cache
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, model_validator
from scipy.optimize import brentq
from scipy.special import bdtr, ndtri

from pacssl.bounds import gaffke
from pacssl.bounds.inequalities import clopper_pearson_upper
from pacssl.utils.schema import Settings


class Tally(Settings):
    rows: list[tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt]]
    """Faults, images not answered, all images, and the number of units that have these three."""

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

    @classmethod
    def of_coins(cls, faults: int, units: int) -> Self:
        return cls(rows=[row for row in [(0, 0, 1, units - faults), (1, 0, 1, faults)] if row[3]])

    @property
    def units(self) -> int:
        return sum(row[3] for row in self.rows)

    @property
    def coins(self) -> bool:
        """Whether each unit has one image."""
        return all(size == 1 for _, _, size, _ in self.rows)

    @property
    def faults(self) -> float:
        """Each unit counts once, by the share of its images."""
        return math.fsum(faults / size * units for faults, _, size, units in self.rows)

    errors = faults

    @property
    def answered(self) -> float:
        return math.fsum((1 - silent / size) * units for _, silent, size, units in self.rows)

    @property
    def rate(self) -> float | None:
        """Of faults among the answers, as measured."""
        return self.faults / self.answered if self.answered else None

    def excesses(self, limit: float) -> tuple[np.ndarray, np.ndarray]:
        """Each row's share of faults less `limit` of its share of answers, and its units."""
        faults, silent, sizes, units = np.array(self.rows, float).reshape(-1, 4).T
        return (faults - limit * (sizes - silent)) / sizes, units

    def p_value(self, limit: float) -> float:
        """Gaffke's, against a rate of faults among the answers of `limit` or more."""
        if self.coins:  # its closed form
            return float(bdtr(round(self.faults), round(self.answered), limit))
        return gaffke.p_value(*self.excesses(limit), limit)

    def upper(self, delta: float) -> float:
        """With probability 1 − δ, a bound on the rate of faults among answers, rounded upward."""
        if self.coins:
            return clopper_pearson_upper(round(self.faults), round(self.answered), delta)
        return _least_refuted(tuple(self.rows), delta)

    def p_value_below(self, limit: float) -> float:
        """The same test, against a rate of `limit` or less."""
        rows = [(size - silent - f, silent, size, units) for f, silent, size, units in self.rows]
        return Tally(rows=rows).p_value(1 - limit)


@lru_cache(maxsize=4096)  # a record's bounds are needed to issue it, and again to check it
def _least_refuted(rows: tuple[tuple[int, int, int, int], ...], delta: float) -> float:
    tally, top = Tally(rows=list(rows)), 1 - 1e-9

    def surplus(limit: float) -> float:  # in normal quantiles, where it is nearly straight
        return float(ndtri(np.clip(tally.p_value(limit), 1e-300, 1 - 1e-15)) - ndtri(delta))

    return float(brentq(surplus, 0, top, xtol=1e-14)) + 1e-10 if surplus(top) < 0 else 1.0
