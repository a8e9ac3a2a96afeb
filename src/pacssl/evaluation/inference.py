"""A network and its probe as one plain module, from stored pixels to logits."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pacssl.evaluation.terms import logits_of
from pacssl.models.network import Network
from pacssl.runtime.arithmetic import strict
from pacssl.runtime.tensors import unit_length


class Inference(nn.Module):
    """What a measurement computes of a clean image, to the last bit, in a form that exports.

    It shares the network's weights. `float()` lifts a bfloat16 network to float32.
    """

    mean: Tensor
    scale: Tensor
    precision: Tensor
    probe: Tensor | None

    def __init__(
        self, network: Network, mean: Sequence[float], std: Sequence[float], probe: Tensor | None
    ) -> None:
        super().__init__()
        self.encoder, self.channels_last = network.encoder, network.encoder.settings.built_in
        self.register_buffer("mean", torch.tensor(mean, device=network.device))
        self.register_buffer("scale", 1 / torch.tensor(std, device=network.device))
        self.register_buffer("precision", network.weights.new_zeros(()), persistent=False)
        self.register_buffer("probe", probe)
        self.eval()

    @strict
    def forward(self, images: Tensor) -> tuple[Tensor, Tensor] | Tensor:
        """Logits and unit embeddings of uint8 (n, height, width, channels), in float32.

        Without a probe, the embeddings alone.
        """
        features, embeddings = self.encode(images)
        return embeddings if self.probe is None else (logits_of(self.probe, features), embeddings)

    @strict
    def classify(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits, and the features that the probe read."""
        assert self.probe is not None
        features, _ = self.encode(images)
        return logits_of(self.probe, features), features

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The backbone's features, and unit embeddings."""
        if images.dtype != torch.uint8 or images.ndim != 4 or images.shape[3] != len(self.mean):
            raise ValueError(
                f"Images must be uint8 of shape (n, height, width, {len(self.mean)}), "
                f"not {images.dtype} of shape {tuple(images.shape)}."
            )
        pixels = ((images.float() * (1 / 255) - self.mean) * self.scale).to(self.precision.dtype)
        planes = pixels.contiguous().permute(0, 3, 1, 2)
        features, embeddings = self.encoder(planes if self.channels_last else planes.contiguous())
        return features.float(), unit_length(embeddings.float())
