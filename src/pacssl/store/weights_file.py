"""The weights file: a model's weights, and everything else that decides what its encoder computes.

Its tensors are named `GROUP/PARAMETER`. The groups are `mean`, `deviation` (for a distribution) and
`constant` (frozen parameters and buffers). Its header has the encoder's settings and precision, and
how images are decoded and normalised.

An encoder also depends on code that the file does not hold: a library's or a user's. Its features
of a fixed pattern, the "check values", show whether that code still computes what was certified.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from pacssl.data.decoding import Decoding
from pacssl.data.store import Manifest
from pacssl.models.distribution import Gaussian
from pacssl.models.encoder import Encoder, Model, encoder_of
from pacssl.models.encoder_settings import EncoderSettings
from pacssl.models.gaussian import GaussianModule
from pacssl.runtime.arithmetic import strict
from pacssl.runtime.tensors import (
    Tensors,
    copy_module,
    learnable_parameters,
    named_tensors,
    restoring,
)
from pacssl.store.tensor_files import read_tensors, write_tensors
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record
from pacssl.utils.text import without_secrets

_CHECKED_FEATURES = 32
_TOLERANCE = 1e-3  # relative; float32 differs by about 1e-6 between machines


def normalisation(settings: EncoderSettings, manifest: Manifest) -> tuple[list[float], list[float]]:
    """Return each channel's mean and deviation, by which pixels are normalised for an encoder.

    These are the prior split's, unless the encoder normalises its input itself.
    """
    if settings.has_preprocessing:
        channels = manifest.shape[2]
        return [0.0] * channels, [1.0] * channels
    return manifest.mean, manifest.std


def write_weights(
    path: Path, model: Model, manifest: Manifest, weights: Tensor | None = None
) -> str:
    """Write a model's weights file, and return its checksum.

    Given the flat `weights` of one draw from a `GaussianModule`, the file holds that network alone.
    """
    encoder = encoder_of(model)
    settings = encoder.settings
    groups = {"mean": _mean_weights(model, weights), "constant": _constants(encoder)}
    if isinstance(model, GaussianModule) and weights is None:
        groups["deviation"] = model.unflatten(model.distribution().deviation)
    tensors: Tensors = {}
    for group, members in groups.items():
        copies = {name: t.clone() for name, t in _without_derived(encoder, members).items()}
        renamed = _rename(encoder, copies, encoder.origin.names.to_file)
        tensors |= {f"{group}/{name}": tensor for name, tensor in renamed.items()}
    mean, std = normalisation(settings, manifest)
    header = encoder.origin.architecture | {
        "encoder": settings.model_dump(),
        "precision": encoder.precision,
        "fixed_precision": encoder.precision if settings.frozen else "float32",
        "images": manifest.decoding.model_dump(mode="json") | {"mean": mean, "std": std},
        "preprocessing": encoder.preprocessing and encoder.preprocessing.model_dump(),
        "provenance": encoder.provenance(),
    }
    if encoder.classifier:
        header["classifier"] = encoder.classifier.model_dump()
    if settings.published and encoder.precision == "float32":
        header["check_values"] = compute_check_values(model, manifest.shape, weights)
    return write_tensors(path, "weights", tensors, header)


@dataclass(frozen=True)
class Weights:
    """The contents of a weights file.

    They are loaded into an encoder from `build_encoder(..., stored=header)`, which is changed.
    """

    path: Path
    tensors: Tensors
    header: Record

    @classmethod
    def read(cls, path: Path, checksum: str) -> "Weights":
        """Read a file, which must have the checksum that its run recorded."""
        tensors, header = read_tensors(path, "weights", checksum)
        return cls(path, tensors, without_secrets(header))

    @property
    def decoding(self) -> Decoding:
        """How the run turned image files into pixels."""
        images = self.header["images"]
        return Decoding(**{key: images[key] for key in Decoding.model_fields if key in images})

    def load_mean(self, encoder: Encoder, device: torch.device, deployed: bool = False) -> Encoder:
        """Return the encoder with the mean weights, in the precision of its training.

        A `deployed` encoder has the precision in which the prior's mean is certified instead.
        """
        precision = self.header["precision"]
        if deployed:
            precision = self.header.get("fixed_precision", precision)
        encoder.place(device, precision)
        self._load_constants(encoder)
        _assign(encoder, self._learnt(encoder, "mean"))
        self._check_unchanged(encoder)
        return encoder

    def load_gaussian(
        self, encoder: Encoder, device: torch.device, prior: "Weights | None" = None
    ) -> GaussianModule[Encoder]:
        """Return the stored distribution, around the encoder. Its KL needs the `prior`'s file."""
        model = encoder.into_gaussian(1.0, device, self.header["precision"])
        self._load_constants(encoder)
        prior_distribution = prior._distribution(model) if prior else None
        model.set_distribution(self._distribution(model), prior_distribution)
        self._check_unchanged(encoder)
        return model

    def check_values(self, encoder: Encoder) -> list[float]:
        """Return the check values of a loaded encoder, with this file's mean weights."""
        shape = self.header["images"]["shape"]
        return _features_of_pattern(encoder, self._learnt(encoder, "mean"), shape)

    def _distribution(self, model: GaussianModule[Encoder]) -> Gaussian:
        mean = model.flatten(self._learnt(model.network, "mean"))
        return Gaussian(mean, model.flatten(self._learnt(model.network, "deviation")))

    def _learnt(self, encoder: Encoder, group: str) -> Tensors:
        return self._group(encoder, group, learnable_parameters(encoder))

    def _load_constants(self, encoder: Encoder) -> None:
        expected = _without_derived(encoder, _constants(encoder))
        _assign(encoder, self._group(encoder, "constant", expected))

    def _group(self, encoder: Encoder, group: str, expected: Tensors) -> Tensors:
        """Return a group's tensors, which must have the names and shapes of `expected`."""
        prefix = f"{group}/"
        stored = {
            n.removeprefix(prefix): t for n, t in self.tensors.items() if n.startswith(prefix)
        }
        if encoder.settings.published:  # the file may hold a pooler or buffers that nothing reads
            stored = _rename(encoder, stored, encoder.origin.names.from_file)
            stored = {name: tensor for name, tensor in stored.items() if name in expected}
        if {n: t.shape for n, t in stored.items()} != {n: t.shape for n, t in expected.items()}:
            raise InputError(
                f"{self.path} holds the weights of another architecture.{self._versions_hint}"
            )
        return stored

    def _check_unchanged(self, encoder: Encoder) -> None:
        """Raise an error if the library of a published model now computes something else."""
        stored = self.header.get("check_values") if encoder.settings.published else None
        if stored and not check_values_agree(self.check_values(encoder), stored):
            raise InputError(
                f"The encoder in {self.path} computes other features than when it was "
                f"stored, so its certificates would not hold.{self._versions_hint}"
            )

    @property
    def _versions_hint(self) -> str:
        versions = self.header.get("provenance", {}).get("versions", {})
        pins = [f"{name}=={version}" for name, version in versions.items()]
        return f" It was stored under {' and '.join(pins)}." if pins else ""


def compute_check_values(
    model: Model, shape: Sequence[int], weights: Tensor | None = None
) -> list[float]:
    """Return a model's check values, for images of this shape.

    A `GaussianModule` is taken at its mean, or at the flat `weights` if they are given.
    """
    return _features_of_pattern(encoder_of(model), _mean_weights(model, weights), shape)


def check_values_agree(computed: Sequence[float], stored: Sequence[float]) -> bool:
    """Whether two lists of check values differ by no more than rounding."""
    if len(computed) != len(stored):
        return False
    return math.dist(computed, stored) <= _TOLERANCE * math.hypot(*stored)


@strict
@torch.no_grad()
def _features_of_pattern(encoder: Encoder, weights: Tensors, shape: Sequence[int]) -> list[float]:
    """Return some features of a fixed pattern under these weights. The encoder keeps its own."""
    if encoder.precision != "float32":  # no other precision agrees on all hardware
        encoder = copy_module(encoder).float()
    height, width, channels = shape
    waves = torch.arange(channels * height * width, dtype=torch.float64).mul(0.37).sin()
    images = (waves / 2 + 0.5).view(1, channels, height, width).to(encoder.device, torch.float32)
    if encoder.settings.custom:  # it may expect normalised images, or fail on a batch of one
        images = torch.cat([images, 4 * images.flip(-1) - 2])
    with restoring(learnable_parameters(encoder)):
        _assign(encoder, weights)
        features = encoder.features(images)
    chosen = features[:, :: max(1, features.shape[1] // _CHECKED_FEATURES)]
    return chosen.flatten().nan_to_num(0, 1, -1).tolist()


def _mean_weights(model: Model, weights: Tensor | None) -> Tensors:
    """Return the tensors of the group `mean`: a draw's weights, a mean, or an encoder's own."""
    if isinstance(model, GaussianModule):
        return model.unflatten(model.mean.detach() if weights is None else weights)
    return {name: weight.detach().float() for name, weight in learnable_parameters(model).items()}


def _constants(encoder: Encoder) -> Tensors:
    """Return the frozen parameters and the buffers, which no distribution covers."""
    left_out = {"placement", *learnable_parameters(encoder)}
    return {n: t.detach() for n, t in named_tensors(encoder).items() if n not in left_out}


def _assign(encoder: Encoder, values: Tensors) -> None:
    tensors = named_tensors(encoder)
    for name, value in values.items():
        tensors[name].data.copy_(value)


def _without_derived(encoder: Encoder, tensors: Tensors) -> Tensors:
    """Drop the buffers that a library derives from a model's config. They vary with its release."""
    if not encoder.settings.published:
        return tensors
    return {name: tensors[name] for name in encoder.state_dict() if name in tensors}


def _rename(encoder: Encoder, tensors: Tensors, rename: Callable[[Tensors], Tensors]) -> Tensors:
    """Apply `rename` to the tensors that belong to the library's own model within the encoder."""
    prefix = f"backbone.module.{encoder.origin.names.submodule}.".replace("..", ".")
    inner = {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}
    outer = {name: tensor for name, tensor in tensors.items() if not name.startswith(prefix)}
    renamed = rename(inner) if inner else {}
    return outer | {prefix + name: tensor for name, tensor in renamed.items()}
