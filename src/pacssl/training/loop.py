"""The training loop: epochs, checkpoints, the curve and the watch for a diverging loss."""

import logging
import time
from functools import partial

import torch
from torch import Tensor

from pacssl.runtime.checkpoint import Checkpoint
from pacssl.runtime.feeder import Feeder
from pacssl.runtime.seeds import derive
from pacssl.training.curves import epoch_in_words, live_path
from pacssl.training.monitor import Monitor
from pacssl.training.trainer import Trainer
from pacssl.utils.errors import InputError
from pacssl.utils.progress import progress
from pacssl.utils.storage import Record, write_record

log = logging.getLogger(__name__)

_CHECK_EVERY = 25  # looking at the loss makes the host wait for the GPU
_SHOW_SECONDS = 1  # an epoch can be quicker than a write to a network's disk


def train(
    trainer: Trainer, feeder: Feeder, batch_size: int, checkpoint: Checkpoint, stage: str
) -> list[Record]:
    """Take all of the trainer's steps. Returns the curve."""
    per_epoch, live = len(feeder) // batch_size, live_path(checkpoint.path)
    history = torch.zeros(trainer.steps, 2, device=feeder.device)
    labels = trainer.prior_labels
    monitor = Monitor(trainer.loss, labels, len(feeder), trainer.steps, feeder.device)
    state = {**trainer.weights.state, "history": history, **monitor.state}
    trainer.done = checkpoint.restore(state, optional=monitor.state)
    curve = [monitor.row(epoch, history) for epoch in range(trainer.done // per_epoch)]
    write_record(live, "curve", {"curve": curve})
    shown = time.monotonic()
    with progress(stage, trainer.steps, trainer.done) as bar:
        while trainer.done < trainer.steps:
            epoch, skip = divmod(trainer.done, per_epoch)
            seed = derive(trainer.seed, "order", epoch)
            for images in feeder.shuffled(batch_size, seed, skip):
                step = trainer.done
                history[step] = trainer.step(images, partial(monitor.observe, step))
                bar.update()
                due, last = checkpoint.due, trainer.done % per_epoch == 0
                if due or last or trainer.done % _CHECK_EVERY == 0:
                    _refuse_divergence(history, stage)
                if due or last:
                    _refuse_broken_weights(trainer, stage)
                if last:
                    monitor.close_epoch(epoch, feeder.order(batch_size, seed))
                if due:
                    checkpoint.save(state, trainer.done)
            curve.append(monitor.row(epoch, history))
            log.info("Epoch %d: %s", epoch + 1, epoch_in_words(curve[-1]))
            if time.monotonic() - shown >= _SHOW_SECONDS:
                write_record(live, "curve", {"curve": curve})
                shown = time.monotonic()
    live.unlink(missing_ok=True)
    return curve


def _refuse_divergence(history: Tensor, stage: str) -> None:
    broken = (~history.isfinite().all(1)).nonzero()
    if len(broken):
        raise InputError(
            f"The {stage}'s loss or KL is not finite at step {int(broken[0]) + 1} of "
            f"{len(history)}. Lower {stage}.learning_rate."
        )


def _refuse_broken_weights(trainer: Trainer, stage: str) -> None:
    """The loss hides those that it does not read, and those that the last step broke."""
    if not all(tensor.isfinite().all() for tensor in trainer.weights.state.values()):
        raise InputError(
            f"The {stage}'s weights or gradients are not finite after step {trainer.done} of "
            f"{trainer.steps}. Lower {stage}.learning_rate, or set encoder.precision to float32."
        )
