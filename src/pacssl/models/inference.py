"""`FeatureExtractor`: a fixed encoder's features, by the fastest way that its device has.

Certifying a frozen encoder and deploying any encoder both go through it.
"""

import logging
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pacssl.models.encoder import Encoder
from pacssl.runtime import onednn
from pacssl.runtime.arithmetic import strict
from pacssl.runtime.tracing import as_module, trace

log = logging.getLogger(__name__)

_PIXELS_IN_CACHE = 2**17  # of a batch whose feature maps stay in a processor's cache
_LARGEST_BATCH = 64
_TOLERANCE = 1e-4  # of the largest feature; rounding changes them by about 3e-6 of it


class _Network(NamedTuple):
    """The encoder for batches of one shape."""

    features: Callable[[Tensor], Tensor]
    test_features: Tensor | None = None
    """Its output on a batch with one test image in every position, if it rounds uniformly."""


class FeatureExtractor:
    """Computes `encoder.features` without gradients. The weights must not change afterwards.

    On an x86 processor, a published model in float32 runs as a traced graph on oneDNN, which
    changes only the rounding. Any other encoder runs as it is.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._networks: dict[tuple[int, ...], _Network] = {}
        self._traces = (
            encoder.settings.published
            and (encoder.device.type, encoder.precision) == ("cpu", "float32")
            and onednn.is_supported()
        )

    @strict
    @torch.no_grad()
    def __call__(self, images: Tensor, exact: bool = False) -> Tensor:
        """Return the features (n, width) of normalised images (n, channels, height, width).

        Rounding may depend on an image's batch. With `exact`, each image gets to the last bit the
        features that it gets alone. That is slower unless batches are found to round alike.
        """
        if not self._traces:
            batches = images.split(1) if exact else [images]
            return torch.cat([self._encoder.features(batch) for batch in batches])
        size = self._batch_size(images)
        if exact and len(images) >= size and not self._is_batch_invariant(images[:size]):
            size = 1
        batches = images.split([size] * (len(images) // size) + [1] * (len(images) % size))
        return torch.cat([self._network(batch).features(_copy(batch)) for batch in batches])

    def _batch_size(self, images: Tensor) -> int:
        """Return a power of two that fits the cache, or more if that would leave threads idle."""
        steps = self._encoder.preprocessing
        pixels = steps.size**2 if steps and steps.size else images[0, 0].numel()
        most = min(max(_PIXELS_IN_CACHE // pixels, torch.get_num_threads()), _LARGEST_BATCH)
        return 1 << most.bit_length() - 1

    def _is_batch_invariant(self, batch: Tensor) -> bool:
        """Whether an image gets the same bits alone as in each position of a batch of this shape.

        The order of a kernel's sums depends on the shapes and the threads, and not on the values.
        """
        if (alone := self._network(batch[:1]).test_features) is None:
            return False
        together = self._network(batch).test_features
        return together is not None and bool((together == alone).all())

    def _network(self, batch: Tensor) -> _Network:
        key = (torch.get_num_threads(), *batch.shape)
        if key not in self._networks:
            self._networks[key] = _optimise(self._encoder.features, batch.shape)
        return self._networks[key]


def _optimise(features: Callable[[Tensor], Tensor], shape: torch.Size) -> _Network:
    """Trace and rewrite a network, or keep it as it is if the graph does not compute the same."""
    generator = torch.Generator().manual_seed(0)
    example, test_images = torch.rand(2, 1, *shape[1:], generator=generator).expand(2, *shape)
    try:
        graph = trace(features, _copy(example))
        onednn.rewrite(graph)
        module = as_module(graph)
        actual, expected = module(_copy(test_images)), features(_copy(test_images[:1]))
        if (actual - expected).abs().max() <= _TOLERANCE * expected.abs().max():
            return _Network(module, actual if onednn.rounds_uniformly(graph) else None)
        reason = "its graph gives other features"
    except RuntimeError as error:  # PyTorch's operators raise this too
        reason = str(error)
    log.info("The encoder runs without oneDNN's faster layers: %s", reason)
    return _Network(features)


def _copy(images: Tensor) -> Tensor:
    """Give images memory of their own. Rounding may depend on their layout and alignment."""
    return images.clone(memory_format=torch.contiguous_format)
