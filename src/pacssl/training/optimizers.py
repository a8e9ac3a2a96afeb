"""How a step of training changes a `GaussianModule`'s parameters: by AdamW, SGD or Muon.

A step has two halves. An updater's `draw` writes the step's weights into the network. After the
backward pass, its `update` turns the gradient by those weights into a step of the parameters.
"""

import math
from collections.abc import Collection, Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from pacssl.models.distribution import Gaussian
from pacssl.models.gaussian import GaussianModule
from pacssl.models.reparametrisation import NoisePool, blocks, kl_with_derivatives
from pacssl.runtime.arithmetic import pick_precision
from pacssl.runtime.reproducibility import derive_seed
from pacssl.training.fit_settings import OptimizerSettings
from pacssl.utils.storage import Record

_FUSED: Record = {"fused": True, "maximize": False}
_NEWTON_SCHULZ_STEPS = 4
_QUINTIC = 3.4445, -4.7750, 2.0315
# In one piece, the CIFAR-10 encoder's largest matrix would take a third of a step on a CPU.
_BLOCK_ROWS = 512


class MeanUpdater:
    """Ordinary training of the means, without noise. The deviations stay as they are."""

    def __init__(self, model: GaussianModule, settings: OptimizerSettings) -> None:
        self._mean = model.mean.detach()
        shapes = model.shapes.values()
        self._optimizer = FlatOptimizer(self._mean, settings, settings.weight_decay, shapes)
        self.state = self._optimizer.state

    def draw(self, step: int, out: Tensor) -> Tensor:
        """Write the means to `out`, and return 0 in place of a KL divergence."""
        out.copy_(self._mean)
        return self._mean.new_zeros(())

    def update(self, by_weights: Tensor, by_kl: Tensor, learning_rate: float) -> None:
        """Take a step, given the objective's gradient by the weights."""
        self._optimizer.update(by_weights.to(self._mean.dtype), learning_rate)


class GaussianUpdater:
    """Trains the means and the deviations, with the derivatives of `models.reparametrisation`.

    A step equals one through the module's `forward` and `kl`, with fewer passes over memory.
    """

    def __init__(self, model: GaussianModule, settings: OptimizerSettings, seed: int) -> None:
        self._mean, self._rho = model.mean.detach(), model.rho.detach()
        self._prior_mean, self._prior_deviation = model.prior.mean, model.prior.deviation
        self._prior_precision = self._prior_deviation.double().square().reciprocal_().to(self._mean)
        # `draw` leaves ∂KL/∂m and ∂KL/∂s in these, and `update` completes them to the gradients.
        self._gradients = torch.empty_like(self._mean), torch.empty_like(self._rho)
        shapes = model.shapes.values()
        self._mean_optimizer = FlatOptimizer(self._mean, settings, settings.weight_decay, shapes)
        self._rho_optimizer = FlatOptimizer(self._rho, settings)
        self.state = {f"mean/{name}": t for name, t in self._mean_optimizer.state.items()}
        self.state |= {f"rho/{name}": t for name, t in self._rho_optimizer.state.items()}
        self._seed, self._noise_pool = seed, NoisePool(len(self._mean), self._mean.device, seed)
        self._noise = self._noise_pool.window(0)

    def draw(self, step: int, out: Tensor) -> Tensor:
        """Write this step's draw of the weights to `out`, and return the KL divergence."""
        self._noise = self._noise_pool.window(derive_seed(self._seed, "noise", step))
        kl = self._mean.new_zeros(())
        prior = self._prior_mean, self._prior_deviation, self._prior_precision
        vectors = self._mean, self._rho, self._noise, out, *prior, *self._gradients
        for mean, rho, noise, weights, m0, s0, precision, by_mean, by_deviation in blocks(*vectors):
            own = Gaussian(mean, _softplus(rho))
            torch.addcmul(mean, own.deviation, noise, out=weights)
            kl += kl_with_derivatives(own, Gaussian(m0, s0), precision, by_mean, by_deviation)
        return kl.clamp(min=0)

    def update(self, by_weights: Tensor, by_kl: Tensor, learning_rate: float) -> None:
        """Take a step, given the objective's derivatives by the last draw and by the KL."""
        vectors = self._rho, self._noise, by_weights, *self._gradients
        for rho, noise, by_weight, by_mean, by_rho in blocks(*vectors):
            by_weight = by_weight.to(rho.dtype)
            torch.addcmul(by_weight, by_mean, by_kl, out=by_mean)
            by_rho.mul_(by_kl).addcmul_(by_weight, noise).mul_(rho.sigmoid())
        self._mean_optimizer.update(self._gradients[0], learning_rate)
        self._rho_optimizer.update(self._gradients[1], learning_rate)


def _softplus(rho: Tensor) -> Tensor:
    """log1p(exp ρ), by a log corrected for the rounding of 1 + exp ρ: faster on some CPUs."""
    power = rho.exp()
    rounded = power + 1
    return rounded.log().addcdiv_(power.sub_(rounded - 1), rounded)


class FlatOptimizer:
    """Updates a flat vector in place, with the optimiser that `settings` names.

    `state` holds the vector and its moments from the start, so that a checkpoint can fill them.

    Muon (Jordan et al., 2024) orthogonalises the Nesterov momentum of each matrix, so it needs the
    `shapes` of the parameters in the vector. It updates every matrix and kernel but the first,
    which reads pixels, and leaves the rest to AdamW. `torch.optim.Muon` has the same rule, but
    without blocks and always in bfloat16, which some CPUs emulate at four times float32's cost.
    """

    def __init__(
        self,
        vector: Tensor,
        settings: OptimizerSettings,
        weight_decay: float = 0.0,
        shapes: Collection[torch.Size] = (),
    ) -> None:
        self._settings, self._weight_decay = settings, weight_decay
        parts = list(shapes) if shapes and settings.optimizer == "muon" else [vector.shape]
        self._sizes = [shape.numel() for shape in parts]
        matrices = [index for index, shape in enumerate(parts) if len(shape) in (2, 4)][1:]
        self._matrix_rows = {index: parts[index][0] for index in matrices}
        self.state = {"vector": vector, "momentum": torch.zeros_like(vector)}
        if settings.optimizer != "sgd":
            self.state["square"] = torch.zeros_like(vector)
            self.state["steps"] = vector.new_zeros(len(parts)).squeeze()  # a count for each part

    def update(self, gradient: Tensor, learning_rate: float) -> None:
        """Take one step, given the flat gradient."""
        beta, decay = self._settings.momentum, self._weight_decay
        vector, momentum = self.state["vector"], self.state["momentum"]
        options: Record = _FUSED | {"lr": learning_rate, "weight_decay": decay}
        if self._settings.optimizer == "sgd":
            options |= {"momentum": beta, "dampening": 0, "nesterov": False}
            sgd([vector], [gradient], [momentum], **options)
            return

        def without_matrices(parts: Iterable[Tensor]) -> list[Tensor]:
            return [part for index, part in enumerate(parts) if index not in self._matrix_rows]

        parts = [flat.split(self._sizes) for flat in (vector, gradient, momentum)]
        squares = without_matrices(self.state["square"].split(self._sizes))
        steps = without_matrices(self.state["steps"].view(-1))
        options |= {"beta1": beta, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
        weights, gradients, momenta = map(without_matrices, parts)
        adamw(weights, gradients, momenta, squares, [], steps, **options)
        # Muon's steps get the size of AdamW's (Liu et al., 2025), so one learning rate serves both.
        for index, rows in self._matrix_rows.items():
            matrix, by_matrix, velocity = (split[index].view(rows, -1) for split in parts)
            nesterov = by_matrix.lerp(velocity.lerp_(by_matrix, 1 - beta), beta)
            step_size = learning_rate * 0.2 * max(matrix.shape) ** 0.5
            matrix.mul_(1 - learning_rate * decay).sub_(_orthogonalise(nesterov), alpha=step_size)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Move the singular values of each block of rows close to 1, and keep its singular vectors."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    if len(matrix) > _BLOCK_ROWS:
        blocks = matrix.tensor_split(math.ceil(len(matrix) / _BLOCK_ROWS))
        return torch.cat([_orthogonalise(block) for block in blocks])
    dtype = getattr(torch, pick_precision("auto", matrix.device))
    matrix = (matrix / matrix.norm().clamp(min=1e-12)).to(dtype)
    # Two steps at a time, on the small Gram matrix. More would blow up its rounding errors.
    for _ in range(_NEWTON_SCHULZ_STEPS // 2):
        gram = matrix @ matrix.T
        first = _newton_schulz_factor(gram)
        matrix = _newton_schulz_factor(first @ gram @ first) @ first @ matrix
    return matrix


def _newton_schulz_factor(gram: Tensor) -> Tensor:
    """A Newton–Schulz step multiplies a matrix by this polynomial of its Gram matrix."""
    linear, cubic, quintic = _QUINTIC
    polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
    polynomial.diagonal().add_(linear)
    return polynomial
