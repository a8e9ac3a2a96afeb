"""Seconds of training until a linear probe on the embedding reaches a set accuracy.

It is scored on augmented views, since on clean digits an untrained encoder does well already.
A schedule decays over its whole length, so each attempt trains afresh, twice as long as the last.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import worker
from pacssl.config.loading import read_config

TARGET, EPOCHS = 0.5, (1, 2, 4, 8, 16)
_CONFIGS = Path(__file__).parents[1] / "config"


def recipes() -> dict[str, dict[str, Any]]:
    """Return the recipes to compare. The defaults of `prior` are paper.yaml's first candidate."""
    fast = read_config(_CONFIGS / "published" / "mnist-fast.yaml")["prior"]
    return {
        "paper": {"encoder": {"name": "mnist"}, "prior": {}},
        "paper-fast": {"encoder": {"name": "mnist"}, "prior": fast},
        "compact": {"encoder": {"name": "compact"}, "prior": fast},
    }


def time_to_accuracy(precision: str) -> dict[str, Any]:
    """Return how long each recipe trains to reach the target."""
    with worker.process() as process:
        results = {
            name: process.submit(shortest_training, recipe, precision).result()
            for name, recipe in recipes().items()
        }
    return {"target": TARGET, "recipes": results}


def shortest_training(recipe: dict[str, Any], precision: str) -> dict[str, Any]:
    """Return the result of the first attempt that reaches the target, or else of the longest."""
    for epochs in EPOCHS:
        encoder = recipe["encoder"] | {"precision": precision}
        seconds, accuracy = attempt(encoder, recipe["prior"] | {"epochs": epochs})
        if accuracy >= TARGET:
            break
    return {"epochs": epochs, "seconds": seconds, "top1": accuracy, "reached": accuracy >= TARGET}


def attempt(encoder: dict[str, Any], prior: dict[str, Any]) -> tuple[float, float]:
    """Train on the prior split of 5,000 digits, and score the prior's mean on the others."""
    # Only the worker may load torch.
    from pacssl.augment.augmenter import Augmenter
    from pacssl.config.data_settings import DataSettings
    from pacssl.config.recipe import PriorRecipe
    from pacssl.data.preparing import prepare
    from pacssl.data.store import open_dataset
    from pacssl.evaluation.encoded import EncodedSample
    from pacssl.evaluation.probe_fitting import fit_logistic
    from pacssl.evaluation.sample import Sample
    from pacssl.models.encoder import build_encoder
    from pacssl.runtime.devices import pick_device, tune_process
    from pacssl.runtime.reproducibility import stream
    from pacssl.stages.training import fit_prior
    from pacssl.store.weights_file import normalisation

    tune_process()
    recipe = PriorRecipe.model_validate({"encoder": encoder, "prior": prior})
    with TemporaryDirectory() as name:
        folder, device = Path(name), pick_device()
        manifest = prepare(DataSettings(name="mnist-5k"), folder, folder, {})
        data = open_dataset(folder)
        encoder_module = build_encoder(recipe.encoder, manifest.shape, seed=0)
        model = encoder_module.into_gaussian(recipe.prior.sigma, device)
        augmenter = Augmenter(recipe.augment, *normalisation(recipe.encoder, manifest), device)
        start = time.perf_counter()
        fit_prior(recipe, model, augmenter, data.prior)
        seconds = time.perf_counter() - start
        network, generator = model.mean_module(), stream(device, 0, "views")
        splits = [
            EncodedSample.of_images(Sample.of(split.labels), split.images, network, augmenter)
            for split in (data.prior, data.certificate)
        ]
        seen, unseen = (split.encode_views(split.units.rows, generator) for split in splits)
        probe = fit_logistic(seen.cpu().numpy(), data.prior.labels, len(manifest.classes))
        logits = unseen.cpu().numpy() @ probe[:-1] + probe[-1]
        return seconds, float((logits.argmax(1) == data.certificate.labels).mean())
