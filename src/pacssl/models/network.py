"""An encoder whose weights are one flat vector, so that a draw or an update is one operation."""

import torch
from torch import Tensor, nn

from pacssl.models.encoder import Encoder, build_backbone
from pacssl.models.gaussian import Gaussian, GaussianModule
from pacssl.runtime.tensors import copy_module
from pacssl.utils.plugins import seed_globally


class Network:
    """Writing to `weights` sets the encoder's parameters; a backward pass adds to `gradient`."""

    def __init__(self, encoder: Encoder, precision: str, device: torch.device) -> None:
        self.encoder, self.precision, self.device = encoder.to(device), precision, device
        # Users' modules often call .view(), which needs the default layout.
        self._channels_last = encoder.settings.built_in
        self._learnt = {n: p for n, p in encoder.named_parameters() if p.requires_grad}
        vars(encoder)["forward"] = encoder.encode
        self.shapes = [parameter.shape for parameter in self._learnt.values()]
        self.initial = self.flatten(self._learnt)
        self.weights = self.initial.to(getattr(torch, precision), copy=True)
        self.gradient = torch.zeros_like(self.weights)
        encoder.to(self.weights.dtype)
        weights, gradient = self.unflatten(self.weights), self.unflatten(self.gradient)
        for name, parameter in self._learnt.items():
            parameter.data, parameter.grad = weights[name], gradient[name]
        if precision == "bfloat16" and device.type == "cpu":
            for layer in encoder.modules():
                if isinstance(layer, nn.Conv2d) and layer.stride[1] > 1:
                    layer.register_forward_pre_hook(_widened)

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Features and unit embeddings of normalised images, in float32."""
        return self.encoder.encode(images)

    def take(self, weights: Gaussian | Tensor, generator: torch.Generator) -> None:
        """Compute with these weights from now on, or with a fresh draw of them."""
        if isinstance(weights, Gaussian):
            weights.draw(generator, out=self.weights)
        else:
            self.weights.copy_(weights)

    def constants(self) -> dict[str, Tensor]:
        """Buffers and frozen parameters: the part of the encoder that no Gaussian covers."""
        tensors = dict(self.encoder.named_parameters()) | dict(self.encoder.named_buffers())
        return {name: t.data for name, t in tensors.items() if name not in self._learnt}

    def unflatten(self, vector: Tensor) -> dict[str, Tensor]:
        """Views of `vector`, shaped and named like the parameters."""
        parts = vector.split([parameter.numel() for parameter in self._learnt.values()])
        views = {}
        for (name, parameter), part in zip(self._learnt.items(), parts, strict=True):
            if self._channels_last and parameter.ndim == 4:
                out, channels, height, width = parameter.shape
                views[name] = part.view(out, height, width, channels).permute(0, 3, 1, 2)
            else:
                views[name] = part.view(parameter.shape)
        return views

    def flatten(self, tensors: dict[str, Tensor] | dict[str, nn.Parameter]) -> Tensor:
        vector = torch.empty(sum(p.numel() for p in self._learnt.values()), device=self.device)
        for name, view in self.unflatten(vector).items():
            view.copy_(tensors[name].detach())
        return vector


def _widened(layer: nn.Conv2d, inputs: tuple[Tensor]) -> Tensor | None:
    """Maps narrower than the stride, with zeros appended, which leave the one output column alone.

    For such maps, oneDNN's bfloat16 kernel leaves a part of the weights' gradient unwritten.
    """
    (maps,), padding = inputs, layer.padding[1]
    missing = layer.stride[1] - maps.shape[-1]
    if (
        missing > 0
        and layer.padding_mode == "zeros"
        and 0 < int(padding) < layer.kernel_size[1] / 2
    ):
        return nn.functional.pad(maps, (0, missing))
    return None


def _as_gaussian(self: Network) -> GaussianModule:
    encoder = copy_module(self.encoder)
    return encoder.into_gaussian(1.0, self.device, self.precision)


Network.as_gaussian = _as_gaussian


def new_network(encoder: Encoder, device: torch.device) -> Network:
    return Network(encoder, str(encoder._dtype_on(device, None))[6:], device)


def seeded_backbone(settings, seed):
    with seed_globally(seed):
        return build_backbone(settings)
