"""A network that is run with the weights of a Gaussian, or with fixed ones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pacssl.augment.augmenter import Augmenter
from pacssl.models.gaussian import Gaussian
from pacssl.models.network import Network
from pacssl.runtime.feeder import Feeder

_IMAGES_AT_ONCE = 500


@dataclass(frozen=True)
class Sampler:
    network: Network
    augmenter: Augmenter
    weights: Gaussian | Tensor

    def redraw(self, generator: torch.Generator) -> None:
        if isinstance(self.weights, Gaussian):
            self.weights.draw(generator, out=self.network.weights)
        else:
            self.network.weights.copy_(self.weights)

    def one_draw(self, generator: torch.Generator) -> "Sampler":
        self.redraw(generator)
        return Sampler(self.network, self.augmenter, self.network.weights.clone())

    @torch.no_grad()
    def embed_clean(self, feeder: Feeder, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Features and embeddings of all the images, unaugmented."""
        outputs: list[Tensor] = []
        for index, (images, _) in enumerate(feeder.in_order(_IMAGES_AT_ONCE, remainder=True)):
            self.redraw(generator)
            parts = self.network(self.augmenter.clean(images))
            outputs = outputs or [part.new_empty(len(feeder), part.shape[1]) for part in parts]
            for output, part in zip(outputs, parts, strict=True):
                output[index * _IMAGES_AT_ONCE :][: len(part)] = part
        return outputs[0], outputs[1]

    @torch.no_grad()
    def embed_views(self, feeder: Feeder, generator: torch.Generator) -> Tensor:
        """The embedding of one fresh view of each image."""
        embeddings = []
        for images, _ in feeder.in_order(_IMAGES_AT_ONCE, remainder=True):
            self.redraw(generator)
            embeddings.append(self.network(self.augmenter(images, generator))[1])
        return torch.cat(embeddings)


def class_means(embeddings: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(classes, d); zero for a class without images."""
    members = torch.nn.functional.one_hot(labels, classes).to(embeddings.dtype)
    return members.T @ embeddings / members.sum(0).clamp(min=1)[:, None]
