"""What is timed: the papers' encoders, batch size and images."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

Step = Callable[[], object]
"""Does the work of one batch of pairs."""

CASES = ("train.mnist", "train.cifar10", "measure.mnist", "measure.cifar10", "augment.cifar10")
SHAPES = {"mnist": (28, 28, 1), "cifar10": (32, 32, 3)}
MEAN, STD = 0.5, 0.25
DIM, BETA, LAMBDA = 256, 1.0, 10.0
PRIOR_SD, DELTA, TRAINING_IMAGES = 0.01, 0.04, 50_000
MATRIX_SIDE = 2048


@dataclass(frozen=True)
class Case:
    """One thing to time."""

    name: str
    """`TASK.DATASET`, as in `CASES`."""
    precision: str = "auto"
    """That of pacssl. The baseline always runs in float32."""
    batch_size: int = 250

    @property
    def task(self) -> str:
        return self.name.split(".")[0]

    @property
    def dataset(self) -> str:
        return self.name.split(".")[1]

    @property
    def shape(self) -> tuple[int, int, int]:
        return SHAPES[self.dataset]

    def images(self) -> np.ndarray:
        """Return a uint8 batch (N, H, W, C). It is smooth, as noise would slow PIL down."""
        height, width, channels = self.shape
        coarse = np.random.default_rng(0).integers(256, size=(self.batch_size, 4, 4, 3))
        mode = "L" if channels == 1 else "RGB"
        images = [
            Image.fromarray(pixels).convert(mode).resize((width, height))
            for pixels in coarse.astype(np.uint8)
        ]
        return np.stack([np.asarray(image).reshape(self.shape) for image in images])
