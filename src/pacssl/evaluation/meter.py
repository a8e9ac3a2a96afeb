"""The one measuring loop, for posteriors, fixed networks, frozen encoders and stored embeddings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Generator

from pacssl.evaluation.accumulator import Accumulator, Term, Terms
from pacssl.evaluation.moments import Centre, Moments
from pacssl.evaluation.old_terms import Probes, pretext_terms
from pacssl.evaluation.outputs import Outputs, pick
from pacssl.evaluation.units import Units
from pacssl.losses.loss import Loss
from pacssl.losses.pairs import Pairs
from pacssl.runtime.reproducibility import Checkpoint, stream
from pacssl.runtime.tensors import to_device
from pacssl.utils.progress import progress


@dataclass(frozen=True)
class Meter:
    loss: Loss
    batch_size: int
    """Units in a batch, where there are so many."""
    seed: int
    probes: Probes | None = None
    whole_groups: bool = False
    """Average a term of a clean image over its unit's images, rather than pick one of them."""
    centres: Mapping[str, Centre] = field(default_factory=dict)
    repeats: int = 1
    """Picks and views that are averaged inside each term, which leaves the units independent."""
    more_terms: Callable[[Pairs], Terms] = lambda pairs: {}

    @torch.no_grad()
    def observe(
        self,
        outputs: Outputs,
        units: Units,
        generator: Generator,
        counted: np.ndarray | None = None,
    ) -> Terms:
        """The terms of one batch. One draw of the weights serves all its images and views."""
        outputs.redraw(generator)
        terms = self._augmented(outputs, pick(units, generator), generator)
        for _ in range(self.repeats - 1):
            for name, term in self._augmented(outputs, pick(units, generator), generator).items():
                terms[name].scaled.add_(term.scaled)
        for term in terms.values():
            term.scaled.div_(self.repeats)
        return terms | (self._clean(outputs, units, counted, self.probes) if self.probes else {})

    def _augmented(self, outputs: Outputs, rows: np.ndarray, generator: Generator) -> Terms:
        pairs = Pairs(outputs.views(rows, generator, 2))
        terms = pretext_terms(self.loss, pairs) | self.more_terms(pairs)
        if self.probes:
            labels = outputs.labels_of(rows).repeat(2)
            views = self.probes.terms({"views": pairs.embeddings}, labels)
            terms |= {k: Term(t.scaled.view(2, -1).mean(0), t.range) for k, t in views.items()}
        return _with_faults(terms, outputs, rows)

    def _clean(
        self, outputs: Outputs, units: Units, counted: np.ndarray | None, probes: Probes
    ) -> Terms:
        rows = (
            units.rows
            if counted is None
            else counted[slice(*counted.searchsorted(units.edges[[0, -1]]))]
        )
        terms = probes.terms(outputs.all_clean(rows), outputs.labels_of(rows))
        terms = _with_faults(terms, outputs, rows)
        if len(rows) == len(units):
            return terms
        sizes = torch.from_numpy(units.sizes).to(outputs.labels.device)
        return {
            name: Term(torch.segment_reduce(term.scaled, "mean", lengths=sizes), term.range)
            for name, term in terms.items()
        }

    def measure(
        self,
        outputs: Outputs,
        purpose: str,
        passes: int | None = None,
        checkpoint: Checkpoint | None = None,
        units: Units | None = None,
    ) -> dict[str, Moments]:
        """With `passes`, by Monte Carlo. Without, one pass is itself the sample."""
        units, device = units or outputs.units, outputs.labels.device
        batches = list(units.batches(min(self.batch_size, len(units))))
        counted = units.counted(self.whole_groups, self.seed)
        layout = self.observe(outputs, batches[0][:2], stream(device, self.seed, "layout"), counted)
        rows = (passes or 1) * len(batches)
        accumulator = Accumulator(layout, self.centres, rows, len(batches[0]))
        done = checkpoint.restore(accumulator.state) if checkpoint else 0
        with progress(purpose, rows, done * len(batches)) as bar:
            for number in range(done, passes or 1):
                generator = stream(device, self.seed, purpose, number)
                for row, batch in enumerate(batches, number * len(batches)):
                    accumulator.record(row, self.observe(outputs, batch, generator, counted))
                    bar.update()
                accumulator.check()
                if checkpoint and checkpoint.due:
                    checkpoint.save(accumulator.state, number + 1)
        return accumulator.moments(len(batches), sampled=passes is not None)


def _with_faults(terms: Terms, outputs: Outputs, rows: np.ndarray) -> Terms:
    """A term of a whole batch is an estimate then, and stays as it is."""
    if outputs.faults is None or not outputs.faults[rows].any():
        return terms
    faults = to_device(outputs.faults[rows], outputs.labels.device)
    return {name: t.at_worst(faults) if t.scaled.ndim else t for name, t in terms.items()}
