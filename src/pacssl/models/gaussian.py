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
from typing import Any, Generic, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from pacssl.models.distribution import Gaussian, inverse_softplus
from pacssl.models.reparametrisation import BLOCK, KL, Draw, NoisePool
from pacssl.runtime.tensors import (
    Module,
    Tensors,
    call_with,
    checksum,
    copy_module,
    learnable_parameters,
    named_tensors,
)
from pacssl.utils.errors import InputError


class GaussianModule(nn.Module, Generic[Module]):
    """A module whose learnable weights are drawn from independent Gaussians.

    Its only parameters are the flat vectors `mean` and `rho`. The standard deviations are
    softplus(rho). Tied weights share one Gaussian. It starts equal to its prior, so `kl()` measures
    how far training has moved it.

    Frozen parameters and buffers, such as BatchNorm's running statistics, are its constants. The KL
    divergence does not pay for them, so only a prior may learn them; see `posterior`.

    Args:
        module: Gives the architecture, the constants and the initial means.
        sigma: The initial standard deviation of every weight.
        dtype: The type in which the module computes, if not its own. `mean` and `rho` keep at
            least float32, also after `half()`.
        channels_last: Lay out convolution kernels channels-last, which is faster for most
            convolutions but breaks a module that calls `view` on their outputs.
        copy: With False, take the module over instead of copying it. Its weights are overwritten.
    """

    network: Module
    """The module that computes. It holds the constants, and whichever weights were last drawn."""
    generation: int
    """0 for a new module, 1 for its `posterior`, 2 for the posterior of that, and so on."""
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
        _check_arguments(module, sigma)
        # Not registered as a submodule, or `parameters()` would list its weights too.
        vars(self)["network"] = copy_module(module) if copy else module
        self.training, self.generation = module.training, 0
        weights = learnable_parameters(self.network)
        self.shapes = {name: weight.shape for name, weight in weights.items()}
        self._channels_last = channels_last
        self._flat_weights: Tensor | None = None
        self._noise_pool: NoisePool | None = None

        like = next(iter(weights.values()), next(self.network.buffers(), torch.empty(0)))
        empty = like.new_empty(0, dtype=torch.promote_types(like.dtype, torch.float32))
        self.mean, self.rho = nn.Parameter(empty), nn.Parameter(empty.clone())
        start = Gaussian.around(self.flatten(weights), sigma)
        if dtype:
            self.network.to(dtype)
        self.set_distribution(start, prior=start)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the module with one fresh draw of its weights. The output is differentiable.

        In training mode with gradients on, a large module on a CPU reads its noise from a random
        place in a fixed pool, which is faster. To measure, call `eval()` or turn gradients off.
        The module must not use gradient checkpointing inside.
        """
        draw = _Unflatten.apply(Draw.apply(self.mean, self.rho, self._noise()), self)
        return call_with(self.network, dict(zip(self.shapes, draw, strict=True)), args, kwargs)

    def _noise(self) -> Tensor:
        is_training = self.training and torch.is_grad_enabled()
        if not (is_training and self.mean.device.type == "cpu" and len(self.mean) > BLOCK):
            return torch.randn_like(self.mean)
        # The pool has its own seed, so that `torch.manual_seed` alone decides each draw.
        self._noise_pool = self._noise_pool or NoisePool(len(self.mean), self.mean.device, seed=0)
        return self._noise_pool.window(int(torch.randint(NoisePool.WINDOWS, (), device="cpu")))

    def kl(self) -> Tensor:
        """Return the KL divergence from the prior in nats, differentiably, for an objective."""
        return KL.apply(self.mean, self.rho, self.prior.mean, self.prior.deviation)

    @torch.inference_mode(False)
    def posterior(self) -> Self:
        """Return an independent, trainable copy that has the present distribution as its prior.

        It needs an optimiser of its own. Nothing that is later done to this module reaches it. Its
        KL starts at 0, so no image that this module has trained on may certify the copy.

        The copy trains the very function that is certified: even after `train()`, its network stays
        in evaluation mode. So BatchNorm keeps the prior's statistics, and dropout is off.
        """
        posterior = deepcopy(self).requires_grad_()
        posterior.reset_prior()
        return posterior

    def reset_prior(self) -> None:
        """Make the present distribution the prior. This is `posterior` without the copy."""
        start = self.distribution()
        self.set_distribution(start, prior=start)
        self.generation += 1
        self.train(self.training)

    @property
    def is_posterior(self) -> bool:
        """Whether it came from `posterior`, and so keeps `network` in evaluation mode."""
        return self.generation > 0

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
        unmoved = not rho.is_meta and torch.equal(rho, inverse_softplus(self.initial_deviation))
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
        self.rho.data = inverse_softplus(distribution.deviation)
        self._checksums = self._present_checksums()

    def check_unchanged(self) -> None:
        """Raise an `InputError` if the prior or a constant has changed since the prior was set."""
        if names := self._changed_tensors():
            listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
            raise InputError(
                f"{listed} changed after the prior was fixed. The KL divergence pays only for "
                "`mean` and `rho`, so a certificate would not hold. Finish the prior first, and "
                "then train only the parameters of `prior.posterior()` on the sample."
            )

    def exact_kl(self) -> float:
        """Return the KL divergence from the prior in nats, computed in float64, for a bound."""
        return self.distribution().kl(self.prior)

    def sampler(self) -> Callable[[torch.Generator], Module]:
        """Return a function that writes a fresh draw into `network`, and returns `network`.

        That draw then serves every call of `network` until the next one is made. Make a new sampler
        after training or moving this module, and use none under autocast, which caches weights.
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

    def _constants(self) -> Tensors:
        """Return the frozen parameters and the buffers of `network`, by their keys in a state."""
        tensors = named_tensors(self.network)
        return {f"network.{name}": t for name, t in tensors.items() if name not in self.shapes}

    def _fixed_tensors(self) -> Tensors:
        """Return the prior's vectors and the constants, which must not depend on the sample."""
        prior = {"prior_mean": self.prior_mean, "prior_deviation": self.prior_deviation}
        return {name: t for name, t in prior.items() if t is not None} | self._constants()

    def _present_checksums(self) -> dict[str, int]:
        return {name: checksum(tensor) for name, tensor in self._fixed_tensors().items()}

    def _changed_tensors(self) -> list[str]:
        differing = self._checksums.items() ^ self._present_checksums().items()
        return sorted({name for name, _ in differing})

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
            raise InputError(f"The learnable weights have the types {dtypes}. Call float() first.")
        with torch.inference_mode(False):
            self._flat_weights = vector = self.flatten(weights).to(dtypes.pop())
            for name, view in self.unflatten(vector).items():
                weights[name].data = view
        return vector

    # `network` is no registered submodule, so these pass on to it what PyTorch would.

    def extra_repr(self) -> str:
        return f"{len(self.mean):,} weights, is_posterior={self.is_posterior}\n{self.network!r}"

    def train(self, mode: bool = True) -> Self:
        self.network.train(mode and not self.is_posterior)
        for layer in self.network.modules():
            if isinstance(layer, nn.RNNBase):  # cuDNN gives its gradient only in training mode
                layer.training = mode
        return super().train(mode)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def keeping_float32(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return result if result.element_size() >= 4 else tensor.to(result.device, torch.float32)

        changed = self._changed_tensors()
        self.network._apply(fn)
        self._flat_weights = self._noise_pool = None
        super()._apply(keeping_float32, recurse)
        # Rounding to another type learns nothing from the sample, so it counts as no change.
        self._checksums |= {n: c for n, c in self._present_checksums().items() if n not in changed}
        return self

    def __getstate__(self) -> dict[str, Any]:
        # Weights that are views of one vector would each be pickled with all of it.
        own = {"network": copy_module(self.network), "_flat_weights": None, "_noise_pool": None}
        return super().__getstate__() | own

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = copy = type(self).__new__(type(self))
        state = self.__getstate__()
        memo[id(state["network"])] = state["network"]  # it is a copy already
        vars(copy).update(deepcopy(state, memo))
        return copy

    def get_extra_state(self) -> Tensor:
        """Return `generation` and the checksums. They form a tensor, as safetensors needs."""
        return torch.tensor([self.generation, *self._checksums.values()], dtype=torch.int64)

    def set_extra_state(self, state: Tensor) -> None:
        self.generation, *checksums = state.tolist()
        self._checksums = dict(zip(self._fixed_tensors(), checksums, strict=False))
        if self.is_posterior:
            self.train(self.training)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # safetensors refuses tensors that share their memory.
        destination[f"{prefix}initial_deviation"] = self.initial_deviation.clone()
        for name, constant in self._constants().items():
            destination[prefix + name] = constant.detach()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        *_, missing_keys, _, errors = arguments
        # Loading overwrites each buffer in place, and these may share their memory with others.
        for name, buffer in list(self.named_buffers(remove_duplicate=False)):
            self.register_buffer(name, buffer.clone())
        for name, constant in self._constants().items():
            if (saved := state_dict.pop(key := prefix + name, None)) is None:
                missing_keys.append(key)
            elif saved.shape != constant.shape:
                errors.append(f"{key} has shape {saved.shape}, not {constant.shape}.")
            else:
                constant.detach().copy_(saved)
        super()._load_from_state_dict(state_dict, prefix, *arguments)


class _Unflatten(torch.autograd.Function):
    """A differentiable `GaussianModule.unflatten` whose parts autograd does not take for views.

    A layer may then change its weight in place, as cuDNN's RNNs and an embedding's `max_norm` do,
    or give it a sparse gradient.
    """

    @staticmethod
    def forward(ctx: Any, vector: Tensor, model: GaussianModule) -> tuple[Tensor, ...]:
        ctx.model = model
        return tuple(view.data for view in model.unflatten(vector).values())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        named = zip(ctx.model.shapes, gradients, strict=True)
        return ctx.model.flatten({name: gradient.to_dense() for name, gradient in named}), None


def _check_arguments(module: nn.Module, sigma: float) -> None:
    if not isinstance(module, nn.Module):
        raise InputError(f"GaussianModule takes a torch.nn.Module, not a {type(module).__name__}.")
    if not 0 < sigma < math.inf:
        raise InputError(f"sigma must be a positive number, not {sigma!r}.")
    for name, tensor in named_tensors(module).items():
        if nn.parameter.is_lazy(tensor):
            raise InputError(f"{name} is lazy and has no shape yet. Call the module once first.")
        if tensor.requires_grad and tensor.is_complex():
            raise InputError(f"{name} is complex. Store its real and imaginary parts as real.")
