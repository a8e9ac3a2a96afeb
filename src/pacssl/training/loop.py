"""The training loop: epochs, checkpoints and the watch for a diverging loss."""

import logging

import torch
from torch import Tensor

from pacssl.errors import InputError
from pacssl.progress import progress
from pacssl.runtime.checkpoint import Checkpoint
from pacssl.runtime.feeder import Feeder
from pacssl.runtime.seeds import derive
from pacssl.storage import Record
from pacssl.training.trainer import Trainer

log = logging.getLogger(__name__)

_CHECK_EVERY = 25  # looking at the loss makes the host wait for the GPU


def train(
    trainer: Trainer, feeder: Feeder, batch_size: int, checkpoint: Checkpoint, stage: str
) -> list[Record]:
    """Take all of the trainer's steps. Returns each epoch's mean loss and last KL."""
    per_epoch = len(feeder) // batch_size
    history = torch.zeros(trainer.steps, 2, device=feeder.device)
    state = {**trainer.weights.state, "history": history}
    trainer.done = checkpoint.restore(state)
    with progress(stage, trainer.steps, trainer.done) as bar:
        while trainer.done < trainer.steps:
            epoch, skip = divmod(trainer.done, per_epoch)
            for images in feeder.shuffled(batch_size, derive(trainer.seed, "order", epoch), skip):
                step = trainer.done
                history[step] = trainer.step(images)
                bar.update()
                due = checkpoint.due
                if due or trainer.done % _CHECK_EVERY == 0 or trainer.done == trainer.steps:
                    _refuse_divergence(history, stage)
                if due:
                    checkpoint.save(state, trainer.done)
            summary = _summary(history, epoch, per_epoch)
            log.info("Epoch %(epoch)d: loss %(loss).4f, KL %(kl).4g", summary)
    return [_summary(history, epoch, per_epoch) for epoch in range(trainer.steps // per_epoch)]


def _summary(history: Tensor, epoch: int, per_epoch: int) -> Record:
    steps = history[epoch * per_epoch : (epoch + 1) * per_epoch]
    return {"epoch": epoch + 1, "loss": float(steps[:, 0].mean()), "kl": float(steps[-1, 1])}


def _refuse_divergence(history: Tensor, stage: str) -> None:
    broken = (~history.isfinite().all(1)).nonzero()
    if len(broken):
        raise InputError(
            f"The {stage}'s loss or KL is not finite at step {int(broken[0]) + 1} of "
            f"{len(history)}. Lower {stage}.learning_rate."
        )
