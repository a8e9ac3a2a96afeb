"""pacssl trains image encoders, and certifies bounds on their losses and errors.

The names in `__all__` are the whole public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pacssl.adapters.embeddings import certify_embeddings
    from pacssl.adapters.posterior import certify_posterior
    from pacssl.adapters.tables import certify_predictions
    from pacssl.augment.augmentation import Augmentation
    from pacssl.augment.views import Views
    from pacssl.bounds import published
    from pacssl.certificates.certificate import Certificate, verify
    from pacssl.deploy.trained import TrainedEncoder, load
    from pacssl.losses.joint_embedding import BarlowTwins, SpectralContrastive, VICReg
    from pacssl.losses.loss import LogMeanLoss, Loss, Pairs
    from pacssl.losses.simclr import SimCLR
    from pacssl.models.gaussian import GaussianModule
    from pacssl.training import objectives
    from pacssl.utils.errors import InputError

__all__ = [
    "Augmentation",
    "BarlowTwins",
    "Certificate",
    "GaussianModule",
    "InputError",
    "LogMeanLoss",
    "Loss",
    "Pairs",
    "SimCLR",
    "SpectralContrastive",
    "TrainedEncoder",
    "VICReg",
    "Views",
    "certify_embeddings",
    "certify_posterior",
    "certify_predictions",
    "load",
    "objectives",
    "published",
    "verify",
]

# Each name is imported on first use, so that `pacssl --help` is fast and `verify` needs no torch.
_MODULES = {
    "Augmentation": "pacssl.augment.augmentation",
    "BarlowTwins": "pacssl.losses.joint_embedding",
    "Certificate": "pacssl.certificates.certificate",
    "GaussianModule": "pacssl.models.gaussian",
    "InputError": "pacssl.utils.errors",
    "LogMeanLoss": "pacssl.losses.loss",
    "Loss": "pacssl.losses.loss",
    "Pairs": "pacssl.losses.loss",
    "SimCLR": "pacssl.losses.simclr",
    "SpectralContrastive": "pacssl.losses.joint_embedding",
    "TrainedEncoder": "pacssl.deploy.trained",
    "VICReg": "pacssl.losses.joint_embedding",
    "Views": "pacssl.augment.views",
    "certify_embeddings": "pacssl.adapters.embeddings",
    "certify_posterior": "pacssl.adapters.posterior",
    "certify_predictions": "pacssl.adapters.tables",
    "load": "pacssl.deploy.trained",
    "objectives": "pacssl.training.objectives",
    "published": "pacssl.bounds.published",
    "verify": "pacssl.certificates.certificate",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'pacssl' has no attribute {name!r}")
    module = import_module(_MODULES[name])
    return module if name in ("objectives", "published") else getattr(module, name)


def __dir__() -> list[str]:
    return list(__all__)
