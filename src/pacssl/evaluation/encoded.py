"""A sample together with the encoder that is measured on it.

Measuring needs only three operations of the pair, so a posterior, a fixed network, cached features
and stored embeddings all go through the same code.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor

from pacssl.augment.augmenter import Augmenter
from pacssl.evaluation.sample import Sample, Units
from pacssl.models.encoder import Model, encoder_of
from pacssl.models.gaussian import GaussianModule
from pacssl.runtime.tensors import Feeder, to_device
from pacssl.utils.progress import ProgressBar

_IMAGES_AT_ONCE = 500


@dataclass(frozen=True)
class EncodedSample:
    """A sample, and the functions that give an encoder's outputs on any of its rows."""

    sample: Sample
    views: Callable[[np.ndarray, Generator, int], Tensor]
    """`views(rows, generator, k)` gives unit embeddings of k independent views, view after view."""
    clean: Callable[[np.ndarray], dict[str, Tensor]]
    """`clean(rows)` gives the `features` of unaugmented images and, if known, unit `embeddings`."""
    redraw: Callable[[Generator], object] = lambda generator: None
    """Draws the weights that `views` and `clean` use until it is called again. Default: fixed."""
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (immutable)

    @classmethod
    def of_images(
        cls, sample: Sample, images: np.ndarray | Tensor, model: Model, augmenter: Augmenter
    ) -> "EncodedSample":
        """Run a fixed encoder, or a `GaussianModule` around one, on uint8 images."""
        encoder = encoder_of(model)
        feeder = Feeder(images, encoder.device)

        def views(rows: np.ndarray, generator: Generator, count: int) -> Tensor:
            batch = torch.cat([feeder.take(rows)] * count)
            _, embeddings = encoder.encode(augmenter(batch, generator))
            return embeddings

        def clean(rows: np.ndarray) -> dict[str, Tensor]:
            features, embeddings = encoder.encode(augmenter.clean(feeder.take(rows)))
            return {"features": features, "embeddings": embeddings}

        redraw = model.sampler() if isinstance(model, GaussianModule) else cls.redraw
        return cls(sample, views, clean, redraw, encoder.device)

    @classmethod
    def of_embeddings(
        cls,
        sample: Sample,
        first_view: Callable[[np.ndarray], np.ndarray],
        second_view: Callable[[np.ndarray], np.ndarray],
    ) -> "EncodedSample":
        """Use outputs that were computed elsewhere. Each view maps rows to unit embeddings.

        A row has only these two views, so the sample is worth one pass.
        """

        def views(rows: np.ndarray, generator: Generator, count: int) -> Tensor:
            parts = [view(rows) for view in (first_view, second_view)[:count]]
            return torch.from_numpy(np.concatenate(parts))

        def clean(rows: np.ndarray) -> dict[str, Tensor]:
            assert sample.features
            return {"features": torch.from_numpy(sample.features(rows))}

        return cls(sample, views, clean)

    @property
    def units(self) -> Units:
        return self.sample.units

    def labels(self, rows: np.ndarray) -> Tensor:
        """Return the labels of these rows, on the device."""
        return to_device(self.sample.labels[rows], self.device)

    @torch.no_grad()
    def encode_clean(
        self, rows: np.ndarray, generator: Generator | None = None, bar: ProgressBar | None = None
    ) -> dict[str, Tensor]:
        """Call `clean` on any number of rows, in chunks. With a generator, each has a new draw."""
        outputs: dict[str, Tensor] = {}
        for chunk in _chunks(len(rows), bar):
            if generator:
                self.redraw(generator)
            for name, part in self.clean(rows[chunk]).items():
                if name not in outputs:
                    outputs[name] = part.new_empty(len(rows), part.shape[1])
                outputs[name][chunk] = part
        return outputs

    @torch.no_grad()
    def encode_views(
        self, rows: np.ndarray, generator: Generator, bar: ProgressBar | None = None
    ) -> Tensor:
        """Embed one view of each of any number of rows, in chunks that each have a new draw."""
        embeddings = []
        for chunk in _chunks(len(rows), bar):
            self.redraw(generator)
            embeddings.append(self.views(rows[chunk], generator, 1))
        return torch.cat(embeddings).float()


def pick_rows(units: Units, generator: Generator) -> np.ndarray:
    """Pick one row of each unit at random. Units of single rows use up no random numbers."""
    if len(units.rows) == len(units):
        return units.rows
    fractions = torch.rand(
        len(units), generator=generator, device=generator.device, dtype=torch.float64
    )
    return units.pick(fractions.cpu().numpy())


def _chunks(count: int, bar: ProgressBar | None) -> Iterator[slice]:
    for start in range(0, count, _IMAGES_AT_ONCE):
        stop = min(start + _IMAGES_AT_ONCE, count)
        yield slice(start, stop)
        if bar:
            bar.update(stop - start)
