"""`Tally`: a fixed classifier's errors, counted by unit, with exact tests and bounds on their rate.

An "error" here is whatever counts against the claim in question: a wrong label, an abstention, or
a prediction set that misses. docs/certificates.md ("One bound") has the theory.
"""

import math
from functools import lru_cache
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, model_validator
from scipy.optimize import brentq
from scipy.special import bdtr, ndtri

from pacssl.bounds import gaffke
from pacssl.bounds.inequalities import clopper_pearson_upper
from pacssl.evaluation.moments import UnitInterval
from pacssl.utils.schema import Settings

_MOST_IMAGES = 10**12


class Tally(Settings):
    """A histogram of independent units, by their numbers of errors, abstentions and images.

    Each unit counts once, by the share of its images that are errors.
    """

    rows: list[tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt]]
    """Each row is (errors, abstentions, images, the number of units that have these counts)."""

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        for errors, abstentions, images, units in self.rows:
            if errors + abstentions > images or images * units > _MOST_IMAGES:
                raise ValueError("no sample has these counts")
        return self

    @classmethod
    def of(cls, units: np.ndarray, errors: np.ndarray, abstained: np.ndarray | None = None) -> Self:
        """Count images, given each one's unit, whether it is an error, and whether it abstained."""
        _, unit_of_image, sizes = np.unique(units, return_inverse=True, return_counts=True)
        if abstained is None:
            abstained = np.zeros_like(errors)
        error_counts = np.bincount(unit_of_image[errors], minlength=len(sizes))
        abstention_counts = np.bincount(unit_of_image[abstained], minlength=len(sizes))
        counts = np.array([error_counts, abstention_counts, sizes])
        # One integer for each unit's three counts, since np.unique is slow on rows.
        shape = counts.max(axis=1, initial=0) + 1
        kinds, repeats = np.unique(np.ravel_multi_index(tuple(counts), shape), return_counts=True)
        return cls(rows=np.column_stack([*np.unravel_index(kinds, shape), repeats]).tolist())

    @classmethod
    def binomial(cls, errors: int, units: int) -> Self:
        """Return the tally of so many errors among units that have one image each."""
        return cls(rows=[row for row in [(0, 0, 1, units - errors), (1, 0, 1, errors)] if row[3]])

    @property
    def units(self) -> int:
        """The number of units."""
        return sum(units for *_, units in self.rows)

    @property
    def is_binomial(self) -> bool:
        """Whether each unit has one image, so that its error is a Bernoulli variable."""
        return all(images == 1 for _, _, images, _ in self.rows)

    @property
    def has_abstentions(self) -> bool:
        """Whether any image went unanswered."""
        return any(abstentions for _, abstentions, _, _ in self.rows)

    @property
    def wrong_images(self) -> int:
        """The number of images that are errors, whatever their units."""
        return sum(errors * units for errors, _, _, units in self.rows)

    @property
    def errors(self) -> float:
        """The sum over units of the share of their images that are errors."""
        return math.fsum(errors / images * units for errors, _, images, units in self.rows)

    @property
    def answered(self) -> float:
        """The sum over units of the share of their images that were answered."""
        return math.fsum(
            (1 - abstentions / images) * units for _, abstentions, images, units in self.rows
        )

    @property
    def rate(self) -> float | None:
        """The measured rate of errors among the answered images. None if none was answered."""
        return self.errors / self.answered if self.answered else None

    def repeated(self, factor: int) -> "Tally":
        """Return the tally of a sample that has `factor` times as many units of each kind."""
        return Tally(rows=[(*row[:3], row[3] * factor) for row in self.rows])

    def excesses(self, limit: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's (share of errors − limit · share of answers), and its number of units.

        The mean excess is positive exactly if the rate of errors among answers exceeds `limit`.
        """
        errors, abstentions, images, units = np.array(self.rows, float).reshape(-1, 4).T
        return (errors - limit * (images - abstentions)) / images, units

    def p_value(self, limit: float) -> float:
        """Return Gaffke's p-value of the hypothesis that the true rate is at least `limit`."""
        if self.is_binomial:  # the test's closed form
            return float(bdtr(round(self.errors), round(self.answered), limit))
        return gaffke.p_value(*self.excesses(limit), limit)

    def p_value_below(self, limit: float) -> float:
        """Return the p-value of the opposite hypothesis, that the true rate is at most `limit`."""
        right_answers = [
            (images - abstentions - errors, abstentions, images, units)
            for errors, abstentions, images, units in self.rows
        ]
        return Tally(rows=right_answers).p_value(1 - limit)

    def upper(self, delta: float) -> float:
        """Return a bound on the true rate that holds with probability 1 − δ, rounded upward."""
        if self.is_binomial:
            return clopper_pearson_upper(round(self.errors), round(self.answered), delta)
        return _gaffke_upper(tuple(self.rows), delta)


@lru_cache(maxsize=4096)  # a record's bounds are needed to issue it, and again to check it
def _gaffke_upper(rows: tuple[tuple[int, int, int, int], ...], delta: float) -> float:
    """Return the rate whose p-value is δ."""
    tally, top = Tally(rows=list(rows)), 1 - 1e-9

    def surplus(limit: float) -> float:  # in normal quantiles, where it is nearly linear
        return float(ndtri(np.clip(tally.p_value(limit), 1e-300, 1 - 1e-15)) - ndtri(delta))

    return float(brentq(surplus, 0, top, xtol=1e-14)) + 1e-10 if surplus(top) < 0 else 1.0


class ClassError(Settings):
    """One class's top-1 error, and its bound."""

    name: str
    units: NonNegativeInt
    """The number of units that have an image of this class."""
    error: UnitInterval | None
    """The measured error. A class without a unit has none, and its bound is 1."""
    bound: UnitInterval
    tally: Tally

    @classmethod
    def of(cls, name: str, tally: Tally, delta: float) -> Self:
        """Bound the error of the class with this tally, with probability 1 − δ."""
        bound = tally.upper(delta)
        return cls(name=name, units=tally.units, error=tally.rate, bound=bound, tally=tally)
