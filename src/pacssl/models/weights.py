"""The weights file: a Gaussian with everything else that decides what the encoder computes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from pacssl.data.decoding import Decoding
from pacssl.data.store import Manifest
from pacssl.models.encoder import Encoder, copied
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.models.gaussian import Gaussian
from pacssl.models.network import Network
from pacssl.runtime.device import pick_precision
from pacssl.runtime.float32 import strict
from pacssl.runtime.tensors import Tensors, read_tensors, write_tensors
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record
from pacssl.utils.text import without_secrets

_CHECKED_FEATURES = 32
_TOLERANCE = 1e-3  # relative; float32 differs by about 1e-6 between machines


def normalisation(settings: EncoderSettings, manifest: Manifest) -> tuple[list[float], list[float]]:
    """The prior split's mean and deviation, unless the encoder normalises for itself."""
    channels = manifest.shape[2]
    return (
        ([0.0] * channels, [1.0] * channels) if settings.prepared else (manifest.mean, manifest.std)
    )


def new_network(encoder: Encoder, device: torch.device) -> Network:
    settings = encoder.settings
    # A frozen encoder is deployed as it is certified, and only float32 is alike on all hardware.
    # A user's module may mix in float32 tensors of its own. So both must ask for bfloat16.
    plain = settings.precision == "auto" and (settings.frozen or settings.own_module)
    precision = "float32" if plain else pick_precision(settings.precision, device)
    return Network(encoder, precision, device)


def write_weights(
    path: Path, network: Network, weights: Gaussian | Tensor, manifest: Manifest
) -> str:
    """Of a Gaussian, or of one network, which is stored as a mean alone."""
    encoder, settings = network.encoder, network.encoder.settings
    vectors = vars(weights) if isinstance(weights, Gaussian) else {"mean": weights}
    groups = {name: network.unflatten(vector) for name, vector in vectors.items()}
    mean, std = normalisation(settings, manifest)
    header = encoder.origin.blueprint | {
        "encoder": settings.model_dump(),
        "precision": network.precision,
        "fixed_precision": network.precision if settings.frozen else "float32",
        "images": manifest.decoding.model_dump(mode="json") | {"mean": mean, "std": std},
        "preprocessing": encoder.preprocessing and encoder.preprocessing.model_dump(),
        "provenance": encoder.provenance(),
    }
    if settings.published and network.precision == "float32":
        header["check_values"] = check_values(network, vectors["mean"], manifest.shape)
    groups["constant"] = network.constants()
    tensors: Tensors = {}
    for group, part in groups.items():
        own = {name: tensor.clone() for name, tensor in _essential(encoder, part).items()}
        renamed = _renamed(encoder, own, encoder.origin.naming.published)
        tensors |= {f"{group}/{name}": tensor for name, tensor in renamed.items()}
    return write_tensors(path, "weights", tensors, header)


@dataclass(frozen=True)
class Weights:
    path: Path
    tensors: Tensors
    header: Record

    @classmethod
    def read(cls, path: Path, checksum: str) -> "Weights":
        tensors, header = read_tensors(path, "weights", checksum)
        return cls(path, tensors, without_secrets(header))

    @property
    def decoding(self) -> Decoding:
        images = self.header["images"]
        return Decoding(**{key: images[key] for key in Decoding.model_fields if key in images})

    def network(self, encoder: Encoder, device: torch.device, fixed: bool = False) -> Network:
        """`encoder` with the stored constants, in the stored precision if the device can.

        The `fixed` network, which is deployed, has a precision of its own.
        """
        header = self.header
        precision = header["precision"]
        if fixed:
            precision = header.get("fixed_precision", precision)
        network = Network(encoder, pick_precision(precision, device), device)
        constants = _essential(encoder, network.constants())
        for name, tensor in self._group(encoder, "constant", constants).items():
            constants[name].copy_(tensor)
        known = header.get("check_values") if encoder.settings.published else None
        if known and not alike(self.check_values(network), known):
            raise InputError(
                f"The encoder in {self.path} computes other features than when it was "
                f"stored, so its certificates would not hold.{self._remedy}"
            )
        return network

    def check_values(self, network: Network) -> list[float]:
        """What `network`, with these mean weights, makes of a fixed pattern."""
        return check_values(network, self.vector(network), self.header["images"]["shape"])

    def vector(self, network: Network, group: str = "mean") -> Tensor:
        expected = network.unflatten(network.weights)
        return network.flatten(self._group(network.encoder, group, expected))

    def gaussian(self, network: Network) -> Gaussian:
        return Gaussian(self.vector(network), self.vector(network, "deviation"))

    def _group(self, encoder: Encoder, group: str, expected: Tensors) -> Tensors:
        prefix = f"{group}/"
        found = {n.removeprefix(prefix): t for n, t in self.tensors.items() if n.startswith(prefix)}
        if encoder.settings.published:  # it may have held a pooler or buffers that nothing reads
            found = _renamed(encoder, found, encoder.origin.naming.installed)
            found = {name: tensor for name, tensor in found.items() if name in expected}
        if {n: t.shape for n, t in found.items()} != {n: t.shape for n, t in expected.items()}:
            raise InputError(
                f"{self.path} holds the weights of another architecture.{self._remedy}"
            )
        return found

    @property
    def _remedy(self) -> str:
        versions = self.header.get("provenance", {}).get("versions", {})
        stored_under = [f"{name}=={version}" for name, version in versions.items()]
        return f" It was stored under {' and '.join(stored_under)}." if stored_under else ""


def _essential(encoder: Encoder, tensors: Tensors) -> Tensors:
    """Without the buffers that a library derives from a model's config, differently by release."""
    if not encoder.settings.published:
        return tensors
    return {name: tensors[name] for name in encoder.state_dict() if name in tensors}


def _renamed(encoder: Encoder, tensors: Tensors, rename: Callable[[Tensors], Tensors]) -> Tensors:
    """`rename` gets those of the library's own model."""
    prefix = f"backbone.module.{encoder.origin.naming.path}.".replace("..", ".")
    inner = {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}
    outer = {name: tensor for name, tensor in tensors.items() if not name.startswith(prefix)}
    return outer | {prefix + name: t for name, t in (inner and rename(inner)).items()}


def alike(found: Sequence[float], known: Sequence[float]) -> bool:
    """Whether two lists of check values differ by rounding alone."""
    return len(found) == len(known) and math.dist(found, known) <= _TOLERANCE * math.hypot(*known)


@strict
@torch.no_grad()
def check_values(network: Network, mean: Tensor, shape: Sequence[int]) -> list[float]:
    """Some features of a fixed pattern, which show whether the code still computes the same."""
    if network.precision != "float32":  # no other is alike on all hardware
        network = Network(copied(network.encoder), "float32", network.device)
    height, width, channels = shape
    waves = torch.arange(channels * height * width, dtype=torch.float64).mul(0.37).sin()
    images = (waves / 2 + 0.5).view(1, channels, height, width).to(network.weights)
    if network.encoder.settings.own_module:  # it may take normalised images, or fail on just one
        images = torch.cat([images, 4 * images.flip(-1) - 2])
    current = network.weights.clone()
    network.weights.copy_(mean)
    features, _ = network.encoder(images)
    network.weights.copy_(current)
    chosen = features[:, :: max(1, features.shape[1] // _CHECKED_FEATURES)]
    return chosen.flatten().nan_to_num(0, 1, -1).tolist()
