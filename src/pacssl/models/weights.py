"""The weights file: a Gaussian with everything else that decides what the encoder computes."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from pacssl.data.store import Manifest
from pacssl.errors import InputError
from pacssl.models.encoder import Encoder
from pacssl.models.gaussian import Gaussian
from pacssl.models.network import Network
from pacssl.runtime.device import pick_precision
from pacssl.runtime.tensors import Tensors, read_tensors, write_tensors
from pacssl.settings.architecture import EncoderSettings
from pacssl.storage import Record


def normalisation(settings: EncoderSettings, manifest: Manifest) -> tuple[list[float], list[float]]:
    """The prior split's mean and deviation, unless the encoder normalises for itself."""
    channels = manifest.shape[2]
    return (
        ([0.0] * channels, [1.0] * channels) if settings.prepared else (manifest.mean, manifest.std)
    )


def new_network(encoder: Encoder, device: torch.device) -> Network:
    settings = encoder.settings
    # A user's module may mix in float32 tensors of its own, so it must ask for bfloat16.
    untried = settings.precision == "auto" and settings.own_module
    return Network(
        encoder, "float32" if untried else pick_precision(settings.precision, device), device
    )


def write_weights(
    path: Path, network: Network, weights: Gaussian | Tensor, manifest: Manifest
) -> str:
    """Of a Gaussian, or of one network, which is stored as a mean alone."""
    vectors = vars(weights) if isinstance(weights, Gaussian) else {"mean": weights}
    groups = {name: network.unflatten(vector) for name, vector in vectors.items()}
    groups["constant"] = network.constants()
    tensors = {f"{group}/{n}": t.clone() for group, part in groups.items() for n, t in part.items()}
    encoder = network.encoder
    header = {
        "encoder": encoder.settings.model_dump(),
        "precision": network.precision,
        "images": manifest.model_dump(mode="json", include={"shape", "levels", "interpolation"})
        | dict(zip(("mean", "std"), normalisation(encoder.settings, manifest), strict=True)),
        "preprocessing": encoder.preprocessing and encoder.preprocessing.model_dump(),
        "config": encoder.config,
    }
    return write_tensors(path, "weights", tensors, header)


@dataclass(frozen=True)
class Weights:
    path: Path
    tensors: Tensors
    header: Record

    @classmethod
    def read(cls, path: Path, checksum: str) -> "Weights":
        return cls(path, *read_tensors(path, "weights", checksum))

    def network(self, encoder: Encoder, device: torch.device) -> Network:
        """`encoder` in the stored precision, with the stored constants, if the device can."""
        network = Network(encoder, pick_precision(self.header["precision"], device), device)
        constants = self._group("constant", network.constants())
        for name, tensor in network.constants().items():
            tensor.copy_(constants[name])
        return network

    def vector(self, network: Network, group: str = "mean") -> Tensor:
        return network.flatten(self._group(group, network.unflatten(network.weights)))

    def gaussian(self, network: Network) -> Gaussian:
        return Gaussian(self.vector(network), self.vector(network, "deviation"))

    def _group(self, group: str, expected: Tensors) -> Tensors:
        prefix = f"{group}/"
        found = {n.removeprefix(prefix): t for n, t in self.tensors.items() if n.startswith(prefix)}
        if {n: t.shape for n, t in found.items()} != {n: t.shape for n, t in expected.items()}:
            raise InputError(f"{self.path} holds the weights of another architecture.")
        return found
