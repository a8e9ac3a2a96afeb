"""What a further step of augmentation provides, built in or a user's own. It needs no torch."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

from pacssl.augment.augment_settings import AugmentSettings
from pacssl.utils.errors import InputError
from pacssl.utils.plugins import import_subclass
from pacssl.utils.schema import Settings, validate_as

if TYPE_CHECKING:
    from torch import Tensor

Random = Callable[..., "Tensor"]
"""`random(*shape)` gives fresh uniform numbers in (0, 1) of shape (N, *shape): a row an image."""


class Augmentation(Settings):
    """Subclass this, with an annotated field for each parameter, and name it in `augment.name`."""

    @abstractmethod
    def apply(self, views: Tensor, random: Random) -> Tensor:
        """Change float (N, C, H, W) views in [0, 1], in place or not, and keep their shape.

        A certificate needs independent views. So view i may depend only on `views[i]`, and on
        row i of what `random` gives.
        """


def own_augmentation(settings: AugmentSettings, where: str = "") -> Augmentation | None:
    """Import the class that `settings` names, if any, and validate its parameters."""
    if settings.name is None:
        return None
    found = import_subclass(settings.name, Augmentation)  # type: ignore[type-abstract]
    built_in = tuple(AugmentSettings.model_fields)
    if taken := [key for key in built_in if key in found.model_fields]:
        raise InputError(
            f"{where}augment.{taken[0]} is a built-in key, so {settings.name} would never get it. "
            "Rename that parameter."
        )
    return validate_as(found, settings.parameters, f"{where}augment.", also=built_in)
