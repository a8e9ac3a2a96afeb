"""Build or load a frozen encoder, as a function from stored images to features.

Kept features are reused for as long as this file and what it imports are unchanged. So it imports
no probes or bounds. If it did, an edit to one of them would encode every image again.
"""

from pathlib import Path

import numpy as np
import torch

from pacssl.config.recipe import PriorRecipe
from pacssl.data.store import Manifest
from pacssl.models.encoder import Encoder, build_encoder
from pacssl.models.inference import FeatureExtractor
from pacssl.runtime.arithmetic import strict
from pacssl.runtime.devices import claim_device, tune_process
from pacssl.runtime.reproducibility import derive_seed
from pacssl.runtime.tensors import to_device
from pacssl.stages.running import JobOptions
from pacssl.store.contents import Fitted
from pacssl.store.features import Encode
from pacssl.store.weights_file import Weights, write_weights


@strict
def build_frozen_encoder(
    options: JobOptions, path: Path, manifest: Manifest, recipe: PriorRecipe
) -> tuple[Fitted, Encode]:
    """Build the recipe's encoder and store its weights at `path`.

    Returns the content of the stage's record, and the function that encodes images.
    """
    device, gpu_lock = claim_device(options.device, options.gpu_assigned)
    seed = derive_seed(recipe.seed, "initialisation")
    encoder = build_encoder(recipe.encoder, manifest.shape, seed).place(device)
    fitted = Fitted(
        weights=write_weights(path, encoder, manifest),
        precision=encoder.precision,
        frozen=encoder.describe(manifest.shape),
        encoder=encoder.provenance(),
    )
    return fitted, _PixelEncoder(encoder, gpu_lock)


@strict
def load_frozen_encoder(
    options: JobOptions, path: Path, fitted: Fitted, recipe: PriorRecipe
) -> Encode:
    """Return the function that encodes images, for the weights that are stored at `path`."""
    device, gpu_lock = claim_device(options.device, options.gpu_assigned)
    return _PixelEncoder(_load(Weights.read(path, fitted.weights), recipe, device), gpu_lock)


@strict
def frozen_check_values(path: Path, fitted: Fitted, recipe: PriorRecipe) -> list[float]:
    """Return the values by which loading recognises the encoder whose weights are at `path`."""
    weights = Weights.read(path, fitted.weights)
    return weights.check_values(_load(weights, recipe, torch.device("cpu")))


def _load(weights: Weights, recipe: PriorRecipe, device: torch.device) -> Encoder:
    encoder = build_encoder(recipe.encoder, weights.decoding.shape, 0, stored=weights.header)
    return weights.load_mean(encoder, device, deployed=True)


class _PixelEncoder:
    """Maps uint8 images (n, height, width, channels) to features. It keeps its GPU reserved."""

    def __init__(self, encoder: Encoder, gpu_lock: object) -> None:
        tune_process()
        self._features, self._device = FeatureExtractor(encoder), encoder.device
        self._gpu_lock = gpu_lock

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        pixels = to_device(images, self._device).float().mul_(1 / 255)
        return self._features(pixels.permute(0, 3, 1, 2)).float().numpy(force=True)
