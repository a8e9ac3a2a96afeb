"""A finite population whose risks are exact, and the real measurement run on samples from it.

An image has one of two labels, and is good or bad. Its two possible views lie near its class's
axis if it is good, and point in opposite directions if it is bad. The risks below are written from
the papers' definitions, and share no code with the library.
"""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import torch
from pacssl.measure.monte_carlo import Meter

from pacssl.bounds.claims import Measured
from pacssl.data.store import Split
from pacssl.measure.tally import centres_from
from pacssl.measure.terms import Downstream
from pacssl.runtime.feeder import Feeder
from pacssl.settings.loss import LossSettings

DIM, BATCH, SHARES = 3, 50, np.array([0.55, 0.45])
LOSSES = {
    "vicreg": LossSettings(name="vicreg", beta=1, lam=2),
    "bt": LossSettings(name="bt", beta=0.5),
    "scl": LossSettings(name="scl", lam=3),
    "simclr": LossSettings(name="simclr", tau=1),
    "simclr-original": LossSettings(name="simclr", tau=0.5, variant="original"),
}
_VIEWS = np.array(
    [
        [[1, 0, 0.1], [1, 0, -0.1]],  # label 0, good
        [[0, 1, 0.3], [0, -1, -0.3]],  # label 0, bad
        [[0, 1, 0.1], [0, 1, -0.1]],
        [[1, 0, 0.3], [-1, 0, -0.3]],
    ]
)
VIEWS = _VIEWS / np.linalg.norm(_VIEWS, axis=2, keepdims=True)
_PROBE = torch.eye(DIM + 1, 2)  # on the first view, it errs on exactly the bad images


def risks(settings: LossSettings, bad: float) -> dict[str, float]:
    chance = np.outer(SHARES, [1 - bad, bad]).ravel()
    single, weight = VIEWS.reshape(8, DIM), chance.repeat(2) / 2
    a, b = VIEWS[:, [0, 0, 1, 1]].reshape(16, DIM), VIEWS[:, [0, 1, 0, 1]].reshape(16, DIM)
    pair, positive = chance.repeat(4) / 4, (a * b).sum(1)
    second = (single.T * weight) @ single
    cross = (single.T * weight) @ np.eye(2).repeat(4, 0)
    explained = np.trace(cross.T @ np.linalg.solve(second, cross))
    exact = {
        "zero_one": pair @ (a @ single.T >= positive[:, None] - 1e-12) @ weight,
        "top1_error": bad,
        "top1_error_projection": bad,
        "squared_loss": 1 - explained,
    }
    beta, lam = settings.beta, settings.lam
    if settings.name == "simclr":
        loss = _simclr(settings, a, b, pair)
        return exact | {"loss": loss, "mcdiarmid": loss}
    if settings.name == "bt":
        loss, constant = (((a.T * pair) @ b - beta * np.eye(DIM)) ** 2).sum(), beta**2 * DIM
    else:
        invariance = pair @ ((a - b) ** 2).sum(1)
        loss = beta * invariance + lam * ((second - np.eye(DIM) / DIM) ** 2).sum()
        constant = 2 * beta - lam / DIM
    supje = constant - beta**2 * 2 / lam * explained
    return exact | {"loss": loss, "mcdiarmid": loss, "supje": supje}


def _simclr(settings: LossSettings, a: np.ndarray, b: np.ndarray, pair: np.ndarray) -> float:
    """By log x = ∫ (e^−t − e^−tx) dt/t, in which independent negatives give a product."""
    positive = (a * b).sum(1) / settings.tau
    other = np.exp(a @ a.T / settings.tau)
    other += np.exp(a @ b.T / settings.tau) * (settings.variant == "original")
    t = np.exp(np.arange(-40, 10, 0.1))[:, None]
    laplace = np.exp(-t * np.exp(positive)) * (np.exp(-t[..., None] * other) @ pair) ** (BATCH - 1)
    return pair @ (0.1 * (np.exp(-t) - laplace).sum(0) - positive)


@dataclass
class TableEncoder:
    """Stands in for a Sampler. If set, `memorised` is the chance that a draw makes an image bad."""

    memorised: float | None = None
    weights = None

    def __post_init__(self) -> None:
        self.augmenter = _Augmenter()
        self._table = torch.tensor(VIEWS, dtype=torch.float32).view(8, DIM)

    def redraw(self, generator: torch.Generator) -> None:
        if self.memorised is not None:
            self._bad = torch.rand(BATCH, generator=generator) < self.memorised

    def network(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if self.memorised is not None:
            rows = rows // 4 * 4 + 2 * self._bad.repeat(len(rows) // BATCH) + rows % 2
        return self._table[rows], self._table[rows]


class _Augmenter:
    def __call__(self, images: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        return 2 * images + torch.randint(2, images.shape, generator=generator)

    def clean(self, images: torch.Tensor) -> torch.Tensor:
        return 2 * images


class Experiment:
    """A pilot on images of its own, then any number of measurements."""

    def __init__(self, settings: LossSettings, bad: float, memorised: float | None = None) -> None:
        self.settings, self.bad, self.risks = settings, bad, risks(settings, bad)
        self._parts = SimpleNamespace(
            loss=settings.build(DIM, BATCH),
            batch_size=BATCH,
            downstream=Downstream(torch.eye(2, DIM), _PROBE, _PROBE),
        )
        self._centres = {}
        self._centres = centres_from(self.measure(10**6, n=500, memorised=memorised).terms)

    def measure(
        self,
        seed: int,
        n: int,
        passes: int = 1,
        kl: float | None = None,
        memorised: float | None = None,
    ) -> Measured:
        random = np.random.default_rng(seed)
        labels = random.choice(2, n, p=SHARES)
        split = Split(2 * labels + (random.random(n) < self.bad), labels)
        meter = Meter(**vars(self._parts), seed=seed, centres=self._centres)
        feeder = Feeder(split, torch.device("cpu"))
        terms = meter.measure(TableEncoder(memorised), feeder, passes, "measure")
        family, counts = "holdout" if kl is None else "certified", np.bincount(labels).tolist()
        return Measured(
            family, "A table.", "None.", self.settings, DIM, BATCH, n, terms, kl, counts
        )
