"""Monte Carlo measurement: fresh weights and fresh views for every batch of every pass."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pacssl.bounds.moments import Centre, Moments
from pacssl.losses.base import Loss
from pacssl.losses.pairs import Pairs
from pacssl.measure.sampler import Sampler
from pacssl.measure.tally import Tally, Term, Terms
from pacssl.measure.terms import Downstream, batch_terms, pretext_terms
from pacssl.models.gaussian import Gaussian
from pacssl.progress import progress
from pacssl.runtime.checkpoint import Checkpoint
from pacssl.runtime.feeder import Feeder
from pacssl.runtime.seeds import stream


@dataclass(frozen=True)
class Meter:
    loss: Loss
    batch_size: int
    seed: int
    downstream: Downstream | None = None
    centres: Mapping[str, Centre] = field(default_factory=dict)
    epsilons: list[float] = field(default_factory=list)

    @torch.no_grad()
    def observe(
        self, sampler: Sampler, images: Tensor, labels: Tensor, generator: torch.Generator
    ) -> Terms:
        """The terms of one batch. One draw serves all its images and both views."""
        sampler.redraw(generator)
        views = sampler.augmenter(torch.cat([images, images]), generator)
        pairs = Pairs(sampler.network(views)[1])
        terms = pretext_terms(self.loss, pairs) | batch_terms(self.loss, pairs, self.epsilons)
        terms["squared_cosine"] = Term(pairs.squared_cosine)
        if self.downstream:
            clean = sampler.network(sampler.augmenter.clean(images))
            terms |= self.downstream.terms(pairs, *clean, labels)
        return terms

    def measure(
        self,
        sampler: Sampler,
        feeder: Feeder,
        passes: int,
        purpose: str,
        checkpoint: Checkpoint | None = None,
    ) -> dict[str, Moments]:
        """Moments over equal batches in the stored, shuffled order; a remainder is left out."""
        torch.set_float32_matmul_precision("highest")  # a user's module may have lowered it
        batches, device = len(feeder) // self.batch_size, feeder.device
        first = next(feeder.in_order(self.batch_size))
        layout = self.observe(sampler, *first, stream(device, self.seed, "layout"))
        tally = Tally(layout, self.centres, passes * batches)
        done = checkpoint.restore(tally.state) if checkpoint else 0
        with progress(purpose, passes * batches, done * batches) as bar:
            for number in range(done, passes):
                generator = stream(device, self.seed, purpose, number)
                for index, batch in enumerate(feeder.in_order(self.batch_size)):
                    tally.record(number * batches + index, self.observe(sampler, *batch, generator))
                    bar.update()
                if checkpoint and checkpoint.due:
                    checkpoint.save(tally.state, number + 1)
        return tally.moments(batches, sampled=isinstance(sampler.weights, Gaussian) or passes > 1)
