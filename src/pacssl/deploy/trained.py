"""A finished run as a predictor for new images, with the certificates that cover it."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pacssl.certificates.certificate import Certificate
from pacssl.certificates.reading import refutations
from pacssl.certificates.wording import PREDICTORS
from pacssl.data.decoding import Decoding, Picture
from pacssl.evaluation.inference import Inference
from pacssl.evaluation.terms import Probes, classify
from pacssl.models.gaussian import Gaussian
from pacssl.models.network import Network
from pacssl.runtime.arithmetic import strict
from pacssl.runtime.tensors import copy_module
from pacssl.store.weights_file import Weights
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record

Images = Picture | Tensor | Iterable[Picture | Tensor]

_IMAGES_AT_ONCE = 256


class TrainedEncoder:
    """One predictor of a run. `pacssl.load` makes it; the constructor is private."""

    run: Path
    predictor: str
    """In words, what computes the outputs."""
    classes: list[str]
    """Empty if the run has no probe."""
    certificates: dict[str, Certificate]
    """Those that cover this predictor and these very weights, by quantity."""
    decoding: Record
    """How an image becomes stored pixels: their `shape`, `fit`, `interpolation` and more."""

    def __init__(
        self,
        run: Path,
        predictor: str,
        certificates: dict[str, Certificate],
        stored: Weights,
        network: Network,
        generator: torch.Generator,
        probes: Probes | None,
    ) -> None:
        self.run, self.predictor, self.certificates = run, predictor, certificates
        self.classes, images = list(probes.classes) if probes else [], stored.header["images"]
        self._network, self._generator, self._probes = network, generator, probes
        draws = predictor == PREDICTORS["certified"]
        self._weights = stored.gaussian(network) if draws else stored.vector(network)
        probe = probes.tensors["top1_error"] if probes else None
        self._inference = Inference(network, images["mean"], images["std"], probe)
        self.decoding = stored.decoding.model_dump(mode="json")

    @strict
    def embed(self, images: Images, *, head: bool = True) -> np.ndarray:
        """Unit embeddings, or the backbone's features: (n, width), or (width,) for one image.

        The posterior makes one fresh draw a call, so embed together what you will compare.
        """
        many, single = _listed(images, self.decoding["shape"][2])
        outputs = torch.cat(list(self._outputs(many, head))).cpu().numpy()
        return outputs[0] if single else outputs

    @strict
    def classify(self, images: Images, *, head: bool = False) -> str | list[str]:
        """Each image's class, by the stored probe on the backbone's features or the embedding."""
        if not self._probes:
            raise InputError(
                f"{self.run.name} can embed but not classify: no probe was found. Its data had no "
                "labels, it is only in the sweep, or the study's priors folder is missing."
            )
        probe = self._probes.tensors["top1_error_projection" if head else "top1_error"]
        many, single = _listed(images, self.decoding["shape"][2])
        numbers = torch.cat([classify(probe, part) for part in self._outputs(many, head)])
        if (numbers < 0).any():
            raise InputError("The encoder gave values that are not finite.")
        names = [self.classes[number] for number in numbers.tolist()]
        return names[0] if single else names

    def module(self) -> Inference:
        """A copy in evaluation mode: uint8 (n, height, width, channels) to (logits, embedding).

        Images must have the stored size. A run without a probe gives the embedding alone.
        """
        if isinstance(self._weights, Gaussian):
            raise InputError(
                "The posterior draws new weights for every call, so no one module stands for it. "
                'Load the predictor "prior-mean" or "drawn", which are fixed and certified.'
            )
        self._network.take(self._weights, self._generator)
        return copy_module(self._inference).requires_grad_(False)

    def __repr__(self) -> str:
        claims = [f"  {name}: {record.claim}" for name, record in self.certificates.items()]
        lines = [
            f"TrainedEncoder {self.run.name}",
            *refutations(self.certificates),
            self.predictor,
            *(claims or ["No certificate."]),
        ]
        return "\n".join(lines)

    @torch.no_grad()
    def _outputs(self, images: Iterator[Any], head: bool) -> Iterator[Tensor]:
        pixels = map(Decoding(**self.decoding).pixels, map(_plain, images))
        self._network.take(self._weights, self._generator)
        if not (chunk := list(islice(pixels, _IMAGES_AT_ONCE))):
            raise InputError("There are no images.")
        while chunk:
            batch = torch.from_numpy(np.stack(chunk)).to(self._network.device)
            features, embeddings = self._inference.encode(batch)
            yield embeddings if head else features
            chunk = list(islice(pixels, _IMAGES_AT_ONCE))


def _plain(images: Any) -> Any:
    if not isinstance(images, Tensor):
        return images
    return (images.float() if images.is_floating_point() else images).numpy(force=True)


def _listed(images: Images, channels: int) -> tuple[Iterator[Any], bool]:
    """The images one by one, and whether the caller gave a single one."""
    given = _plain(images)
    if isinstance(given, np.ndarray) and given.dtype.kind not in "OU":
        planes = given.ndim == 3 and (given.shape[2] <= 4 or given.shape[0] == channels == 3)
        single = given.ndim < 3 or planes
    else:
        single = isinstance(given, str | os.PathLike | bytes | Image.Image)
        single = single or not isinstance(given, Iterable)
    return iter([given] if single else given), single
