"""Certificates for self-supervised encoders. The names in `__all__` are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pacssl.bounds.certificate import Certificate, verify
    from pacssl.errors import InputError
    from pacssl.frozen.embeddings import certify_embeddings
    from pacssl.trained import TrainedEncoder, load

__all__ = ["Certificate", "InputError", "TrainedEncoder", "certify_embeddings", "load", "verify"]

# Imported on first use, so that `pacssl --help` is instant and `verify` needs no torch.
_MODULES = {
    "Certificate": "pacssl.bounds.certificate",
    "InputError": "pacssl.errors",
    "TrainedEncoder": "pacssl.trained",
    "certify_embeddings": "pacssl.frozen.embeddings",
    "load": "pacssl.trained",
    "verify": "pacssl.bounds.certificate",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'pacssl' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
