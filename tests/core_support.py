"""Tiny data and networks for the tests of the core library."""

import re
from pathlib import Path

import numpy as np
import torch

from pacssl.augment.augmenter import Augmenter
from pacssl.config.recipe import Recipe
from pacssl.data.store import Dataset, Manifest, Split
from pacssl.models.encoder import build_encoder
from pacssl.store.tensor_files import CheckpointFile

CPU = torch.device("cpu")
SHAPE = (8, 8, 3)
ENCODER = {"arguments": {"width": 4, "features": 16}, "dim": 6}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def on_sphere(*shape, seed=0):
    vectors = torch.randn(*shape, generator=seeded(seed), dtype=torch.float64)
    return vectors / vectors.norm(dim=-1, keepdim=True)


def off_diagonal(kernel):
    return kernel[~torch.eye(len(kernel), dtype=torch.bool)]


def pictures(count, seed=0):
    """Noisy images whose strongest colour is their class, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 3, count)
    pixels = rng.integers(0, 100, (count, *SHAPE)) + 150 * np.eye(3)[labels][:, None, None]
    return pixels.astype(np.uint8), labels


def tiny_dataset():
    """No split is a whole number of batches of 16."""
    sizes = {"prior": 66, "certificate": 35, "test": 40}
    manifest = Manifest(
        title="tiny", classes=["r", "g", "b"], shape=SHAPE, sizes=sizes, units=sizes,
        population={}, decoding={"shape": SHAPE}, mean=[0.4] * 3, std=[0.3] * 3, checksum="",
    )  # fmt: skip
    return Dataset(manifest, Split(*pictures(141), np.arange(141)))


def tiny_recipe(**changes):
    augment = {"min_crop_area": 0.5, "jitter_probability": 0.1, "grayscale_probability": 0}
    defaults = {"batch_size": 16, "encoder": ENCODER, "augment": augment, "prior": {"epochs": 2}}
    return Recipe.model_validate(defaults | changes)


def encoder_for(recipe, precision="float32", device=CPU, seed=0):
    return build_encoder(recipe.encoder, SHAPE, seed).place(device, precision)


def gaussian_for(recipe, precision="float32", device=CPU, seed=0, sigma=0.01):
    return build_encoder(recipe.encoder, SHAPE, seed).into_gaussian(sigma, device, precision)


def assert_same(first, second):
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def augmenter_for(recipe, device=CPU):
    return Augmenter(recipe.augment, [0.4] * 3, [0.3] * 3, device)


def checkpoint_at(path, key="key"):
    return CheckpointFile(path, key, path.with_name("kept"))


def blocks(page, language):
    """The code in a page of the docs; after `page#Heading`, from that heading on."""
    page, _, heading = page.partition("#")
    text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
    text = text[text.index(f"# {heading}") :]
    return re.findall(f"(?s)```{language}\n(.*?)```", text)


class Killed(Exception):
    pass


class DyingCheckpoint(CheckpointFile):
    """Saves after every step, and ends the job once `last` steps are saved."""

    due = True

    def __init__(self, path, key, last=None):
        super().__init__(path, key, path.with_name("kept"))
        self.last, self.saves = last, []

    def save(self, state, done):
        super().save(state, done)
        self.saves.append(done)
        if done == self.last:
            raise Killed
