"""The losses by name. A new loss is registered in `LOSSES`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, PositiveFloat, model_validator

from pacssl.losses.base import Loss
from pacssl.losses.joint_embedding import BarlowTwins, SpectralContrastive, VICReg
from pacssl.losses.simclr import SimCLR
from pacssl.schema import Settings


@dataclass(frozen=True)
class Registration:
    title: str
    defaults: dict[str, Any]
    """The settings that the loss takes."""
    fixed: dict[str, float]
    build: Callable[[Any, int, int], Loss]
    """From the settings, the embedding's width and the batch size."""


LOSSES = {
    "vicreg": Registration(
        "VICReg", {"beta": 1, "lambda": 10}, {}, lambda s, d, _: VICReg(s.beta, s.lam, d)
    ),
    "bt": Registration(
        "Barlow Twins", {"beta": 1}, {"lambda": 1}, lambda s, d, _: BarlowTwins(s.beta, s.lam, d)
    ),
    "scl": Registration(
        "spectral contrastive",
        {"lambda": 1},
        {"beta": 1},
        lambda s, d, _: SpectralContrastive(s.beta, s.lam, d),
    ),
    "simclr": Registration(
        "SimCLR",
        {"tau": 0.5, "variant": "simplified"},
        {},
        lambda s, _, m: SimCLR(s.tau, m, s.variant == "original"),
    ),
}


class LossSettings(Settings):
    name: str
    """`vicreg`, `bt`, `scl` or `simclr`."""
    beta: float | None = Field(default=None, gt=0, le=1e6)
    """Weight of the invariance term; 1 for `scl`."""
    lam: PositiveFloat | None = Field(default=None, alias="lambda", le=1e9)
    """Weight of the contrastive term; 1 for `bt`."""
    tau: float | None = Field(default=None, ge=0.03)
    """SimCLR's temperature. Below 0.03, float32 cannot hold its exponentials."""
    variant: Literal["simplified", "original"] | None = None
    """SimCLR's negatives: m − 1 of the anchor's view, or 2(m − 1) of both."""

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, given: Any) -> Any:
        """Give each loss one spelling, so that equal settings share one run."""
        if not isinstance(given, dict):
            return given
        given = {"lambda" if k == "lam" else k: v for k, v in given.items() if v is not None}
        name = given.setdefault("name", "vicreg")
        if not isinstance(name, str) or name not in LOSSES:
            raise ValueError(f"name is {name!r}; use one of {', '.join(LOSSES)}")
        loss = LOSSES[name]
        for key in ("beta", "lambda", "tau", "variant"):
            if key in given and key in loss.fixed and float(given[key]) != loss.fixed[key]:
                raise ValueError(f"{name} has {key} = {loss.fixed[key]}; leave {key} out")
            if key in given and key not in loss.fixed | loss.defaults:
                raise ValueError(f"{name} has no {key}; leave it out")
        return loss.defaults | loss.fixed | given

    def build(self, dim: int, batch_size: int) -> Loss:
        return LOSSES[self.name].build(self, dim, batch_size)

    @property
    def title(self) -> str:
        values = {"β": self.beta, "λ": self.lam, "τ": self.tau}
        parts = [f"{symbol} = {value:g}" for symbol, value in values.items() if value is not None]
        return f"{LOSSES[self.name].title} loss ({', '.join(filter(None, [*parts, self.variant]))})"
