"""Certificates for self-supervised encoders. The names in `__all__` are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pacssl.augment.augmentation import Augmentation
    from pacssl.bounds.certificate import Certificate, verify
    from pacssl.bounds.given import certify_predictions
    from pacssl.embeddings import certify_embeddings
    from pacssl.errors import InputError
    from pacssl.loading import load
    from pacssl.losses.base import Loss
    from pacssl.losses.log_mean import LogMeanLoss
    from pacssl.losses.pairs import Pairs
    from pacssl.trained import TrainedEncoder

__all__ = [
    "Augmentation",
    "Certificate",
    "InputError",
    "LogMeanLoss",
    "Loss",
    "Pairs",
    "TrainedEncoder",
    "certify_embeddings",
    "certify_predictions",
    "load",
    "verify",
]

# Imported on first use, so that `pacssl --help` is instant and `verify` needs no torch.
_MODULES = {
    "Augmentation": "pacssl.augment.augmentation",
    "Certificate": "pacssl.bounds.certificate",
    "InputError": "pacssl.errors",
    "LogMeanLoss": "pacssl.losses.log_mean",
    "Loss": "pacssl.losses.base",
    "Pairs": "pacssl.losses.pairs",
    "TrainedEncoder": "pacssl.trained",
    "certify_embeddings": "pacssl.embeddings",
    "certify_predictions": "pacssl.bounds.given",
    "load": "pacssl.loading",
    "verify": "pacssl.bounds.certificate",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'pacssl' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
