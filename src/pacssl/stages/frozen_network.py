"""Build or load a frozen encoder. Its kept features last as long as this code is unchanged."""

from pathlib import Path

import numpy as np
import torch

from pacssl.config.recipe import PriorRecipe
from pacssl.data.store import Manifest
from pacssl.evaluation.inference import Inference
from pacssl.models.encoder import build_encoder
from pacssl.models.network import Network
from pacssl.models.weights import Weights, new_network, write_weights
from pacssl.runtime.device import claim_device, tune_process
from pacssl.runtime.feeder import sent
from pacssl.runtime.float32 import strict
from pacssl.runtime.seeds import derive
from pacssl.stages.running import JobOptions
from pacssl.store.contents import Fitted
from pacssl.store.features import Encode


@strict
def build(
    options: JobOptions, path: Path, manifest: Manifest, recipe: PriorRecipe
) -> tuple[Fitted, Encode]:
    """Fetch it, and store its weights at `path`."""
    device, claim = claim_device(options.device, options.counted)
    encoder = build_encoder(recipe.encoder, manifest.shape, derive(recipe.seed, "initialisation"))
    network = new_network(encoder, device)
    fitted = Fitted(
        weights=write_weights(path, network, network.initial, manifest),
        precision=network.precision,
        frozen=encoder.described(network.precision, manifest.shape),
        encoder=encoder.provenance(),
    )
    return fitted, _Encoding(network, manifest.shape[2], claim)


@strict
def load(options: JobOptions, path: Path, fitted: Fitted, recipe: PriorRecipe) -> Encode:
    device, claim = claim_device(options.device, options.counted)
    weights = Weights.read(path, fitted.weights)
    return _Encoding(_network(weights, recipe, device), weights.decoding.shape[2], claim)


@strict
def check_values(path: Path, fitted: Fitted, recipe: PriorRecipe) -> list[float]:
    weights = Weights.read(path, fitted.weights)
    return weights.check_values(_network(weights, recipe, torch.device("cpu")))


def _network(weights: Weights, recipe: PriorRecipe, device: torch.device) -> Network:
    encoder = build_encoder(recipe.encoder, weights.decoding.shape, 0, stored=weights.header)
    return weights.network(encoder, device, fixed=True)


class _Encoding:
    def __init__(self, network: Network, channels: int, claim: object) -> None:
        """It holds the `claim` on a GPU for as long as it lives."""
        tune_process()
        self._device, self._claim = network.device, claim
        self._inference = Inference(network, [0.0] * channels, [1.0] * channels, None)

    @strict
    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        return self._inference.encode(sent(images, self._device))[0].numpy(force=True)
