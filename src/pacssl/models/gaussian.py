"""`GaussianModule`: any PyTorch module, with an independent Gaussian over each learnable weight.

Priors and posteriors are both of this type:

    prior = GaussianModule(module, sigma=0.01)
    posterior = prior.posterior()      # starts at the prior
    output = posterior(images)         # one fresh draw of the weights for the whole batch
    penalty = posterior.kl()           # both are differentiable
    network = posterior.mean_module()  # a plain module

The weights form one flat vector, so that a draw or an update is a single operation.
"""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Generic, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from pacssl.runtime.tensors import Module, Tensors, copy_module, learnable_parameters, named_tensors

_BLOCK = 2**18  # weights


@dataclass(frozen=True)
class Gaussian:
    """The means and standard deviations of independent Gaussians, as two plain vectors.

    A certificate's draws and its KL divergence are both computed here, from the same numbers.
    """

    mean: Tensor
    deviation: Tensor

    @classmethod
    def around(cls, mean: Tensor, deviation: float) -> "Gaussian":
        """Return the Gaussian with these means and the same deviation for each."""
        return cls(mean, torch.full_like(mean, deviation))

    def draw(self, generator: torch.Generator, out: Tensor) -> None:
        """Write a fresh, independent draw to `out`, rounded once to its precision."""
        noise = torch.randn(len(self.mean), generator=generator, device=self.mean.device)
        torch.addcmul(self.mean, self.deviation, noise, out=out)

    def kl(self, prior: "Gaussian") -> float:
        """Return KL(self ‖ prior) in nats, computed in float64."""

        def twice_kl(mean: Tensor, deviation: Tensor, prior_mean: Tensor, scale: Tensor) -> Tensor:
            excess = (deviation / scale).square() - 1
            return ((mean - prior_mean) / scale).square() + excess - excess.log1p()

        terms = _in_float64(twice_kl, self.mean, self.deviation, prior.mean, prior.deviation)
        return max(float(terms.sum()) / 2, 0.0)

    def draw_once(self, prior: "Gaussian", generator: torch.Generator) -> tuple[Tensor, float]:
        """Return a draw w, and the log of this density over the prior's at w.

        That ratio takes the place of the KL in a bound on one draw. Both are computed in float64 on
        the CPU, so `generator` must be a CPU generator.
        """

        def log_ratio(
            noise: Tensor, mean: Tensor, deviation: Tensor, prior_mean: Tensor, scale: Tensor
        ) -> Tensor:
            noise_under_prior = (mean - prior_mean + deviation * noise) / scale
            return (noise_under_prior.square() - noise.square()) / 2 + (scale / deviation).log()

        noise = torch.randn(len(self.mean), generator=generator, dtype=torch.float64)
        terms = _in_float64(
            log_ratio, noise, self.mean, self.deviation, prior.mean, prior.deviation
        )
        return noise.mul_(self.deviation.cpu()).add_(self.mean.cpu()), float(terms.sum())


class GaussianModule(nn.Module, Generic[Module]):
    """A module whose learnable weights are drawn from independent Gaussians.

    Its only parameters are the flat vectors `mean` and `rho`. The standard deviations are
    softplus(rho). Tied weights share one Gaussian, and frozen parameters and buffers stay constant.
    It starts equal to its prior, so `kl()` measures how far training has moved it.

    Args:
        module: Gives the architecture, the constants and the initial means.
        sigma: The initial standard deviation of every weight.
        dtype: The type in which the module computes, if not its own. `mean` and `rho` keep at
            least float32.
        channels_last: Lay out convolution kernels channels-last, which is faster for most
            convolutions but breaks a module that calls `view` on their outputs.
        copy: With False, take the module over instead of copying it. Its weights are overwritten.
    """

    network: Module
    """The module that computes. It holds the constants, and whichever weights were last drawn."""
    prior_mean: Tensor | None
    prior_deviation: Tensor | None
    initial_deviation: Tensor
    """The deviations from which `rho` was last set; see `distribution`."""

    def __init__(
        self,
        module: Module,
        sigma: float,
        *,
        dtype: torch.dtype | None = None,
        channels_last: bool = False,
        copy: bool = True,
    ) -> None:
        super().__init__()
        if not 0 < sigma < math.inf:
            raise ValueError(f"sigma must be a positive number, not {sigma!r}.")
        # Not registered as a submodule, or `parameters()` would list its weights too.
        vars(self)["network"] = copy_module(module) if copy else module
        self.training = module.training
        weights = learnable_parameters(self.network)
        self.shapes = {name: weight.shape for name, weight in weights.items()}
        self._channels_last = channels_last
        self._flat_weights: Tensor | None = None

        like = next(iter(weights.values()), next(self.network.buffers(), torch.empty(0)))
        empty = like.new_empty(0, dtype=torch.promote_types(like.dtype, torch.float32))
        self.mean, self.rho = nn.Parameter(empty), nn.Parameter(empty.clone())
        start = Gaussian.around(self.flatten(weights), sigma)
        self.set_distribution(start, prior=start)
        if dtype:
            self.network.to(dtype)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the module with one fresh draw of its weights. The output is differentiable."""
        draw = self.unflatten(self.mean.addcmul(softplus(self.rho), torch.randn_like(self.mean)))
        parameters = dict(self.network.named_parameters())
        weights = {name: weight.to(parameters[name].dtype) for name, weight in draw.items()}
        return torch.func.functional_call(self.network, weights, args, kwargs)

    def kl(self) -> Tensor:
        """Return the KL divergence from the prior in nats, differentiably, for an objective."""
        prior = self.prior
        shift = (self.mean - prior.mean) / prior.deviation
        variance_ratio = (softplus(self.rho) / prior.deviation).square()
        return (variance_ratio - 1 - variance_ratio.log() + shift.square()).sum().clamp(min=0) / 2

    def posterior(self) -> Self:
        """Return an independent copy that has the present distribution as its prior."""
        posterior = deepcopy(self)
        posterior.reset_prior()
        return posterior

    def reset_prior(self) -> None:
        """Make the present distribution the prior. This is `posterior` without the copy."""
        start = self.distribution()
        self.set_distribution(start, prior=start)

    @torch.no_grad()
    def mean_module(self) -> Module:
        """Return an independent, plain copy of the module whose weights are the means."""
        module = copy_module(self.network)
        for name, mean in self.unflatten(self.mean).items():
            module.get_parameter(name).copy_(mean)
        return module

    # What a certificate reads. None of it is differentiable.

    def distribution(self) -> Gaussian:
        """Return the present means and deviations. The means share their memory with `mean`.

        Softplus cannot be inverted exactly in floating point. So until training moves `rho`, the
        deviations are the very numbers that were given or loaded, and not softplus(rho).
        """
        rho = self.rho.detach()
        unmoved = not rho.is_meta and torch.equal(rho, _inverse_softplus(self.initial_deviation))
        return Gaussian(self.mean.detach(), self.initial_deviation if unmoved else softplus(rho))

    @property
    def prior(self) -> Gaussian:
        """The distribution from which the KL divergence is measured."""
        if self.prior_mean is None or self.prior_deviation is None:
            raise ValueError("This distribution was loaded without its prior, so it has no KL.")
        return Gaussian(self.prior_mean, self.prior_deviation)

    def set_distribution(self, distribution: Gaussian, prior: Gaussian | None) -> None:
        """Take over these flat vectors as the distribution and its prior.

        To save memory, only the prior's means are copied. Training changes `distribution.mean`.
        """
        self.register_buffer("prior_mean", prior.mean.clone() if prior else None)
        self.register_buffer("prior_deviation", prior.deviation if prior else None)
        self.register_buffer("initial_deviation", distribution.deviation)
        # The parameters stay the same objects, since an optimiser may hold them already.
        self.mean.data = distribution.mean
        self.rho.data = _inverse_softplus(distribution.deviation)

    def exact_kl(self) -> float:
        """Return the KL divergence from the prior in nats, computed in float64, for a bound."""
        return self.distribution().kl(self.prior)

    def sampler(self) -> Callable[[torch.Generator], Module]:
        """Return a function that writes a fresh draw into `network`, and returns `network`.

        That draw then serves every call of `network` until the next one is made. Make a new sampler
        after training or moving this module.
        """
        distribution = self.distribution()

        def redraw(generator: torch.Generator) -> Module:
            distribution.draw(generator, out=self.flat_weights())
            return self.network

        return redraw

    def draw_once(self, generator: torch.Generator) -> tuple[Tensor, float]:
        """Return flat weights w drawn by a CPU generator, and log (posterior / prior)(w)."""
        weights, log_ratio = self.distribution().draw_once(self.prior, generator)
        return weights.to(self.mean), log_ratio

    def module_with(self, weights: Tensor) -> Module:
        """Write flat weights into `network` and return it. The next draw overwrites them."""
        self.flat_weights().copy_(weights.detach())
        return self.network

    # The flat layout of the weights.

    def unflatten(self, vector: Tensor) -> Tensors:
        """Return views of a flat vector that are named and shaped like the learnable parameters."""
        parts = vector.split([shape.numel() for shape in self.shapes.values()])
        views = {}
        for (name, shape), part in zip(self.shapes.items(), parts, strict=True):
            if self._channels_last and len(shape) == 4:
                outputs, inputs, height, width = shape
                views[name] = part.view(outputs, height, width, inputs).permute(0, 3, 1, 2)
            else:
                views[name] = part.view(shape)
        return views

    def flatten(self, weights: Mapping[str, Tensor]) -> Tensor:
        """Join tensors that are named like the learnable parameters into a vector like `mean`."""
        vector = self.mean.new_empty(sum(shape.numel() for shape in self.shapes.values()))
        for name, view in self.unflatten(vector).items():
            view.copy_(weights[name].detach())
        return vector

    def flat_weights(self) -> Tensor:
        """Return a vector that shares its memory with all learnable parameters of `network`.

        Moving or copying a module ends such sharing, so it is checked and renewed at each call.
        """
        weights = {name: p for name, p in self.network.named_parameters() if name in self.shapes}
        vector = self._flat_weights
        if vector is not None and all(
            weight.untyped_storage() is vector.untyped_storage() for weight in weights.values()
        ):
            return vector
        dtypes = {weight.dtype for weight in weights.values()} or {self.mean.dtype}
        if len(dtypes) > 1:
            raise ValueError(f"The module's learnable weights must have one type, not {dtypes}.")
        with torch.inference_mode(False):
            self._flat_weights = vector = self.flatten(weights).to(dtypes.pop())
            for name, view in self.unflatten(vector).items():
                weights[name].data = view
        return vector

    # `network` is no registered submodule, so these pass on to it what PyTorch would.

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = copy = type(self).__new__(type(self))
        memo[id(self.network)] = copy_module(self.network)
        vars(copy).update(deepcopy(vars(self) | {"_flat_weights": None}, memo))
        return copy

    def train(self, mode: bool = True) -> Self:
        self.network.train(mode)
        return super().train(mode)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.network._apply(fn)
        self._flat_weights = None
        return super()._apply(fn, recurse)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # safetensors refuses tensors that share their memory.
        destination[f"{prefix}initial_deviation"] = self.initial_deviation.clone()
        for name, constant in self._constants().items():
            destination[f"{prefix}network.{name}"] = constant.detach()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        *_, missing_keys, _, errors = arguments
        # Loading overwrites each buffer in place, and these may share their memory with others.
        for name, buffer in list(self.named_buffers(remove_duplicate=False)):
            self.register_buffer(name, buffer.clone())
        for name, constant in self._constants().items():
            key = f"{prefix}network.{name}"
            if (saved := state_dict.pop(key, None)) is None:
                missing_keys.append(key)
            elif saved.shape != constant.shape:
                errors.append(f"{key} has shape {saved.shape}, not {constant.shape}.")
            else:
                constant.detach().copy_(saved)
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    def _constants(self) -> Tensors:
        """Return the frozen parameters and the buffers of `network`."""
        return {n: t for n, t in named_tensors(self.network).items() if n not in self.shapes}


def _inverse_softplus(deviation: Tensor) -> Tensor:
    # Above 20, PyTorch's softplus is the identity, and the exponential could overflow.
    return _in_float64(
        lambda s: s.expm1().log().where(s <= 20, s), deviation, dtype=deviation.dtype
    )


def _in_float64(
    formula: Callable[..., Tensor], *vectors: Tensor, dtype: torch.dtype = torch.float64
) -> Tensor:
    """Apply an elementwise formula in float64, on the first vector's device, and store as `dtype`.

    It takes a block at a time, since float64 copies of all weights would double the peak memory.
    """
    result = torch.empty_like(vectors[0], dtype=dtype)
    for out, *blocks in zip(*(vector.split(_BLOCK) for vector in (result, *vectors)), strict=True):
        out.copy_(formula(*(block.to(result.device, torch.float64) for block in blocks)))
    return result
