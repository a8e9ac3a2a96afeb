"""pacssl trains image encoders, and certifies bounds on their losses and errors.

The names in `__all__` are the whole public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pacssl.adapters.embeddings import certify_embeddings
    from pacssl.adapters.tables import certify_predictions
    from pacssl.augment.augmentation import Augmentation
    from pacssl.certificates.certificate import Certificate, verify
    from pacssl.deploy.trained import TrainedEncoder, load
    from pacssl.losses.loss import LogMeanLoss, Loss, Pairs
    from pacssl.utils.errors import InputError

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

# Each name is imported on first use, so that `pacssl --help` is fast and `verify` needs no torch.
_MODULES = {
    "Augmentation": "pacssl.augment.augmentation",
    "Certificate": "pacssl.certificates.certificate",
    "InputError": "pacssl.utils.errors",
    "LogMeanLoss": "pacssl.losses.loss",
    "Loss": "pacssl.losses.loss",
    "Pairs": "pacssl.losses.loss",
    "TrainedEncoder": "pacssl.deploy.trained",
    "certify_embeddings": "pacssl.adapters.embeddings",
    "certify_predictions": "pacssl.adapters.tables",
    "load": "pacssl.deploy.trained",
    "verify": "pacssl.certificates.certificate",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'pacssl' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
