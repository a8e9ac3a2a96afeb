"""Run a frozen encoder on a user's images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pacssl.augment.augmenter import Augmenter
from pacssl.data.locate import list_files, read_source
from pacssl.data.prepare import prepare
from pacssl.data.shape import SIDES, choose_shape
from pacssl.data.store import Dataset, open_dataset
from pacssl.errors import InputError
from pacssl.frozen.holdout import Sample
from pacssl.frozen.pretrained import Pretrained
from pacssl.models.custom import refuse_coupling
from pacssl.runtime.seeds import stream
from pacssl.settings.augment import AugmentSettings
from pacssl.settings.data import DataSettings

_PIXELS_AT_ONCE = 2**20


def read_images(settings: DataSettings, encoder: Pretrained, folder: Path) -> Dataset:
    """Decode into `folder`. The test split will certify, and the rest fit the probe and centres."""
    source = read_source(list_files(settings), settings)
    # Small images are stored as they are, and enlarged a batch at a time.
    side = max(choose_shape(source, settings.model_copy(update={"size": None}))[:2])
    small = side < min(SIDES[-1], encoder.size or 0)
    fitted = {
        "size": None if small else encoder.size,
        "channels": encoder.channels,
        "prior_fraction": 0.5,
        "test_fraction": 0.5 if source.classes else 0.9,
    }
    prepare(settings.model_copy(update=fitted), folder, folder, {})
    return open_dataset(folder)


@dataclass(frozen=True)
class _Forward:
    """Normalised images to features on the CPU."""

    encoder: Pretrained
    size: tuple[int, int]

    def resized(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.size:
            images = nn.functional.interpolate(images, self.size, mode="bilinear")
        return images.contiguous()  # users' modules often call .view()

    def __call__(self, images: Tensor) -> Tensor:
        parts = images.split(max(1, _PIXELS_AT_ONCE // (self.size[0] * self.size[1])))
        return torch.cat([self._features(self.resized(part)) for part in parts])

    def _features(self, images: Tensor) -> Tensor:
        try:
            features = self.encoder.module(images).flatten(1).float().cpu()
            if len(features) != len(images) or not features.numel():
                raise ValueError(f"the output has shape {tuple(features.shape)}")
        except Exception as error:
            raise InputError(
                f"{self.encoder.name} must map images of shape {tuple(images.shape)} to one tensor "
                f"with a row for each, and failed with {error!r}. Check --size and --channels."
            ) from error
        if not features.isfinite().all():
            raise InputError(f"{self.encoder.name} gave features that are not finite.")
        return features


@torch.no_grad()
def image_sample(
    encoder: Pretrained, dataset: Dataset, augment: AugmentSettings, seed: int, device: torch.device
) -> Sample:
    height, width, channels = dataset.manifest["shape"]
    mean, std = (
        list(v) * channels if len(v) == 1 else list(v) for v in (encoder.mean, encoder.std)
    )
    if not len(mean) == len(std) == channels:
        raise InputError(
            f"--mean and --std take one value, or one for each of {channels} channels."
        )
    augmenter, generator = Augmenter(augment, mean, std, device), stream(device, seed, "hold-out")
    forward = _Forward(encoder, (encoder.size or height, encoder.size or width))
    encoder.module.to(device, torch.float32)
    torch.set_float32_matmul_precision("highest")  # a user's module may have lowered it
    weights = encoder.checksum()

    def pixels(rows: np.ndarray) -> Tensor:
        return torch.from_numpy(dataset.everything.images[rows]).to(device)

    def view(rows: np.ndarray) -> Tensor:
        return forward(augmenter(pixels(rows), generator))

    def clean(rows: np.ndarray) -> Tensor:
        return forward(augmenter.clean(pixels(rows)))

    fitting, held_out = np.split(np.arange(len(dataset.everything)), [len(dataset.train)])
    dim = clean(fitting[:4]).shape[1]
    refuse_coupling(encoder.module, forward.resized(augmenter.clean(pixels(fitting[:4]))))
    if encoder.checksum() != weights:
        raise InputError(f"{encoder.name} changes as it sees images. It must be frozen.")
    inputs = {"stored_shape": [height, width, channels], "size": list(forward.size)}
    return Sample(
        predictor=(
            f"The fixed encoder {encoder.name}, in evaluation mode and float32, on images of "
            f"{forward.size[0]} × {forward.size[1]} pixels."
        ),
        provenance={
            "encoder": {
                "name": encoder.name,
                "weights": weights,
                **inputs,
                "mean": mean,
                "std": std,
            },
            "augment": augment.model_dump(),
            "data_checksum": dataset.manifest["checksum"],
        },
        dim=dim,
        fitting=fitting,
        held_out=held_out,
        views=(view, view),
        clean=clean,
        labels=np.array(dataset.classes)[dataset.everything.labels] if dataset.classes else None,
    )
