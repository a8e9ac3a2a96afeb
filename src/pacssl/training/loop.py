"""`run_epochs`: the loop of every training, with its checkpoints and its handling of BatchNorm."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pacssl.models.gaussian import GaussianModule
from pacssl.runtime.reproducibility import Checkpoint, derive_seed, stream
from pacssl.runtime.tensors import Feeder, Tensors
from pacssl.training.curves import Curve, describe_epoch
from pacssl.training.fit_settings import OptimizerSettings
from pacssl.training.optimizers import GaussianUpdater, MeanUpdater
from pacssl.utils.errors import DivergenceError
from pacssl.utils.progress import progress
from pacssl.utils.storage import Record

log = logging.getLogger(__name__)

Views = Callable[[Tensor, torch.Generator], Tensor]
"""Maps a batch of images to one random view of each, with randomness from the generator."""

_CHECK_EVERY = 25  # steps; looking at the loss makes the host wait for the GPU
_BATCH_NORM_IMAGES = 2_000


class BaseTrainer:
    """What the steps of all trainings share. A subclass adds `step`, which computes the loss.

    The model is put in evaluation mode, so that its weights are its only source of randomness.
    With `deterministic`, its means train alone, without noise and without the KL divergence.
    """

    step: Callable[..., tuple[Any, ...]]
    """`step(number, *batch, views, learning_rate)` trains once, and returns what is recorded."""

    def __init__(
        self, model: GaussianModule, settings: OptimizerSettings, seed: int, deterministic: bool
    ) -> None:
        self.model, self.settings, self.seed = model.eval(), settings, seed
        self.updater = (
            MeanUpdater(model, settings)
            if deterministic
            else GaussianUpdater(model, settings, seed)
        )
        self.weights = model.flat_weights()
        self.gradient = torch.zeros_like(self.weights)

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Make backward passes through the model's network add to the flat vector `gradient`."""
        network = self.model.network
        with ExitStack() as stack:
            stack.callback(network.zero_grad)
            for name, view in self.model.unflatten(self.gradient).items():
                network.get_parameter(name).grad = view
            if self.weights.is_cpu and self.weights.dtype == torch.bfloat16:
                for layer in network.modules():
                    if isinstance(layer, nn.Conv2d) and layer.stride[1] > 1:
                        stack.enter_context(layer.register_forward_pre_hook(_widen_narrow_maps))
            yield

    def forward(self, number: int, images: Tensor, views: Views) -> tuple[Tensor, Tensor]:
        """Draw a step's weights and views. Return the network's outputs, and the KL divergence."""
        kl = self.updater.draw(number, out=self.weights).requires_grad_()
        generator = stream(self.weights.device, self.seed, "views", number)
        return self.model.network(views(images, generator)).flatten(1).float(), kl

    def descend(self, objective: Tensor, kl: Tensor, learning_rate: float) -> None:
        """Update the model, given an objective that was computed from the results of `forward`."""
        self.gradient.zero_()
        objective.backward()
        by_kl = torch.zeros_like(kl) if kl.grad is None else kl.grad  # the objective may ignore it
        self.updater.update(self.gradient, by_kl, learning_rate)


class StepRecorder(Protocol):
    """Turns what the steps return into a training curve, as `CurveRecorder` does."""

    history: Tensor
    """A row of values for each step, which must all be finite."""
    details: Tensors
    """Its other state. A checkpoint may lack these tensors."""

    @property
    def record_step(self) -> Callable[..., None]:
        """Takes a step's number, followed by what the step returned."""

    def finish_epoch(self, epoch: int, order: np.ndarray) -> None:
        """End an epoch, whose rows were `order`."""

    def row(self, epoch: int) -> Record:
        """Return the curve's row for a finished epoch, counted from 0."""


def run_epochs(
    trainer: BaseTrainer,
    recorder: StepRecorder,
    feeders: Sequence[Feeder],
    batch_size: int,
    views: Views,
    *,
    early_views: tuple[float, Views] | None = None,
    batch_norm_views: Views | None = None,
    checkpoint: Checkpoint | None = None,
    on_epoch: Callable[[Curve], None] | None = None,
    name: str = "training",
) -> Curve:
    """Take all steps of a trainer, and return the training curve.

    A step's randomness depends only on the seed and the step's number, so a training that resumes
    from a checkpoint ends exactly as an uninterrupted one.

    Args:
        feeders: That of the images, and then those of whatever else a step takes for each image.
        early_views: A share of the steps, and cheaper views that so many first steps use instead.
        batch_norm_views: If given, BatchNorm layers use each batch's statistics in training. Their
            running statistics are then estimated from the inputs that this function makes.
        checkpoint: Where to resume from, and to save to whenever it is due.
        on_epoch: Is called with the curve so far, at the start and after each epoch.
        name: What the progress bar and error messages call this training.
    """
    model, settings, seed, feeder = trainer.model, trainer.settings, trainer.seed, feeders[0]
    steps_per_epoch = len(feeder) // batch_size
    steps = settings.epochs * steps_per_epoch
    early_share, cheaper_views = early_views or (0, views)
    batch_norms = learnable_batch_norms(model.network) if batch_norm_views else []

    state = {**trainer.updater.state, "history": recorder.history, **recorder.details}
    done = checkpoint.restore(state, optional=recorder.details) if checkpoint else 0
    curve = [recorder.row(epoch) for epoch in range(done // steps_per_epoch)]
    if on_epoch:
        on_epoch(curve)

    with trainer.attached(), batch_statistics(batch_norms), progress(name, steps, done) as bar:
        for epoch in range(len(curve), settings.epochs):
            order_seed = derive_seed(seed, "order", epoch)
            parts = (
                each.batches(batch_size, order_seed, done % steps_per_epoch) for each in feeders
            )
            for batch in zip(*parts, strict=True):
                step_views = cheaper_views if done < round(early_share * steps) else views
                rate = settings.learning_rate_at(done, steps)
                recorder.record_step(done, *trainer.step(done, *batch, step_views, rate))
                done += 1
                bar.update()
                saving = checkpoint is not None and checkpoint.due
                ends_epoch = done % steps_per_epoch == 0
                if saving or ends_epoch or done % _CHECK_EVERY == 0:
                    _check_history(recorder.history, name)
                if saving or ends_epoch:
                    _check_weights(trainer, done, steps, name)
                if ends_epoch:
                    recorder.finish_epoch(epoch, feeder.order(batch_size, order_seed))
                if checkpoint and saving:
                    checkpoint.save(state, done)
            curve.append(recorder.row(epoch))
            log.info("Epoch %d: %s", epoch + 1, describe_epoch(curve[-1]))
            if on_epoch:
                on_epoch(curve)

    if batch_norm_views and batch_norms:
        seed = derive_seed(seed, "statistics")
        generator, count = (
            stream(feeder.device, seed, "views"),
            max(1, _BATCH_NORM_IMAGES // batch_size),
        )
        batches = itertools.islice(feeder.batches(batch_size, seed), count)
        inputs = (batch_norm_views(batch, generator) for batch in batches)
        estimate_statistics(model.module_with(model.mean), inputs)
    return curve


def _widen_narrow_maps(layer: nn.Conv2d, inputs: tuple[Tensor]) -> Tensor | None:
    """Append zeros to feature maps that are narrower than the convolution's stride.

    For such maps, oneDNN's bfloat16 kernel leaves a part of the weights' gradient unwritten. The
    zeros do not change the output, which has a single column either way.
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


def _check_history(history: Tensor, name: str) -> None:
    broken_steps = (~history.isfinite().all(1)).nonzero()
    if len(broken_steps):
        raise DivergenceError(
            f"The {name}'s loss or KL is not finite at step {int(broken_steps[0]) + 1} of "
            f"{len(history)}. Lower {name}.learning_rate."
        )


def _check_weights(trainer: BaseTrainer, done: int, steps: int, name: str) -> None:
    """A finite loss says nothing of weights that it does not read, or that the last step broke."""
    if not all(tensor.isfinite().all() for tensor in trainer.updater.state.values()):
        raise DivergenceError(
            f"The {name}'s weights or gradients are not finite after step {done} of {steps}. "
            f"Lower {name}.learning_rate, or set encoder.precision to float32."
        )


# A certificate needs each image's output to depend on that image alone. So BatchNorm may couple the
# images of a batch only in training on the prior split, and is a fixed affine map afterwards. Its
# statistics are estimated once, at the end: a checkpoint then need not hold them, and no running
# average is rounded away in bfloat16.


def learnable_batch_norms(module: nn.Module) -> list[_BatchNorm]:
    """Return the BatchNorm layers of a module, except for those with frozen parameters."""
    layers = (layer for layer in module.modules() if isinstance(layer, _BatchNorm))
    return [layer for layer in layers if all(p.requires_grad for p in layer.parameters())]


@contextmanager
def batch_statistics(layers: list[_BatchNorm]) -> Iterator[None]:
    """Make these layers use each batch's statistics. All others, such as dropout, are unchanged."""
    tracking = [layer.track_running_stats for layer in layers]
    try:
        for layer in layers:
            layer.training, layer.track_running_stats = True, False
        yield
    finally:
        for layer, tracks in zip(layers, tracking, strict=True):
            layer.training, layer.track_running_stats = False, tracks


@torch.no_grad()
def estimate_statistics(module: nn.Module, batches: Iterable[Tensor]) -> None:
    """Set each learnable BatchNorm's running statistics to those of its input over all batches.

    The batches are inputs of the module, and must have equal sizes.
    """
    layers = learnable_batch_norms(module)
    moments: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def record_moments(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0].float().movedim(1, -1).flatten(0, -2)
        mean = values.mean(0)
        moments[layer].append(torch.stack([mean, (values - mean).square_().mean(0)]))

    with ExitStack() as stack:
        for layer in layers:
            if layer.track_running_stats:
                stack.enter_context(layer.register_forward_pre_hook(record_moments))
        stack.enter_context(batch_statistics(layers))
        for images in batches:
            module(images)
    for norm, batch_moments in moments.items():
        means, variances = torch.stack(batch_moments).unbind(1)
        norm.get_buffer("running_mean").copy_(means.mean(0))
        # The variance over all batches is the mean variance within one, plus that of their means.
        norm.get_buffer("running_var").copy_(variances.mean(0) + means.var(0, correction=0))
