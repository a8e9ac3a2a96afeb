"""From a loss's name to its class: a built-in one, or a user's `module:Class`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pacssl.losses.base import Loss
from pacssl.losses.joint_embedding import BarlowTwins, SpectralContrastive, VICReg
from pacssl.losses.simclr import SimCLR
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import import_subclass
from pacssl.utils.schema import validate_as

if TYPE_CHECKING:
    from pacssl.losses.loss_settings import LossSettings

LOSSES: dict[str, type[Loss]] = {
    "vicreg": VICReg,
    "scl": SpectralContrastive,
    "bt": BarlowTwins,
    "simclr": SimCLR,
}


def build_loss(
    settings: LossSettings, dim: int, batch_size: int, pivot: float | None = None
) -> Loss:
    """This imports a user's loss, so `settings` must come from a config and never from a record."""
    kind = LOSSES.get(settings.name) or import_subclass(settings.name, Loss)  # type: ignore[type-abstract]
    context = {"dim": dim, "batch_size": batch_size, "pivot": pivot}
    loss = validate_as(kind, settings.parameters | context, "loss.")
    try:
        ranges = [(float(low), float(high)) for low, high in loss.ranges().values()]
        sound = all(-math.inf < low < high < math.inf for low, high in ranges)
        sound = sound and bool(ranges) and math.isfinite(loss.constant())
    except Exception as error:  # a user's loss may raise anything
        raise InputError(f"{settings.name}: ranges() or constant() failed: {error!r}.") from error
    if not sound:
        raise InputError(
            f"{settings.name}: ranges() must give each term a finite (low, high) with low < high, "
            "and constant() a finite number."
        )
    return loss
