"""Measure an encoder on a sample: from the terms of each batch to a `Measurement`.

`measure` is the one entry point, for a posterior, a fixed network and stored embeddings alike.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from pacssl.evaluation.encoded import EncodedSample, pick_rows
from pacssl.evaluation.moments import Centre, Measurement, Moments, MonteCarlo, StatedLoss
from pacssl.evaluation.pilot import Pilot, Scorer
from pacssl.evaluation.quantities import Family, curve_labels
from pacssl.evaluation.sample import Units
from pacssl.evaluation.scores import Predictions
from pacssl.evaluation.terms import Probes, Term, Terms, check_range, pretext_terms
from pacssl.losses.loss import SUM, Loss, Pairs, average
from pacssl.losses.registry import LossSettings
from pacssl.runtime.reproducibility import Checkpoint, stream
from pacssl.runtime.tensors import to_device
from pacssl.utils.progress import progress

# Each family has a random stream of its own, so its views are ones that no training has seen.
_STREAMS: dict[Family, str] = {"holdout": "hold-out", "drawn": "drawn", "certified": "measure"}
LARGEST_BATCH = 256
TYPICAL_COMPLEXITY = 4.0
"""About log(1/δ). It serves to predict a bound before the certificate split is seen."""


def measure(
    family: Family,
    held_out: EncodedSample,
    loss: Loss | None,
    loss_settings: LossSettings | None,
    pilot: Pilot,
    *,
    passes: int = 1,
    batch_size: int | None = None,
    test: EncodedSample | None = None,
    test_passes: int = 1,
    extra_terms: Callable[[Pairs], Terms] | None = None,
    checkpoint: Checkpoint | None = None,
) -> Measurement:
    """Measure the terms of the loss and of the pilot's probes on the certificate split.

    The caller adds a posterior's `kl`, or a draw's `log_ratio`, to the result.

    Args:
        family: `certified` for the average over a posterior, whose passes are Monte Carlo draws.
            `holdout` or `drawn` for a fixed network, whose passes are averaged inside each term.
        held_out: The certificate split, which only a pilot that is `in_sample` may have seen.
        loss: Without one, only clean images are measured, and `batch_size` must be given.
        loss_settings: What `loss` was built from. The measurement stores them.
        batch_size: The units in a batch, which share a draw of the weights. Default: the loss's.
        test: A test split, on which the same terms are measured for comparison.
        extra_terms: Computes further terms of each batch of pairs.
        checkpoint: Lets an interrupted measurement resume after its last saved pass.
    """
    monte_carlo = family == "certified"
    repeats = 1 if monte_carlo else passes
    if loss:
        loss = loss.model_copy(update={"pivot": pilot.pivot})
        batch_size = batch_size or loss.batch_size
    assert batch_size
    probes = _probes_for(family, pilot, held_out)
    centres = pilot.centres_for(repeats)
    meter = Meter(loss, batch_size, probes, centres, repeats, extra_terms)
    terms = meter.moments(held_out, _STREAMS[family], passes if monte_carlo else None, checkpoint)
    test_terms = {}
    if test and len(test.units) >= 2:
        test_meter = replace(meter, repeats=min(repeats, test_passes))
        test_terms = test_meter.moments(test, "test", test_passes if monte_carlo else None)
    measured_batch = min(meter.batch_size, len(held_out.units))
    is_custom = loss_settings and not loss_settings.built_in
    return Measurement(
        family=family,
        n=len(held_out.units) // measured_batch * measured_batch,
        loss=loss_settings,
        dim=loss.dim if loss else len(pilot.classes),
        batch_size=loss.batch_size if loss else measured_batch,
        custom_loss=_stated_loss(loss, terms, pilot) if loss and is_custom else None,
        pivot=pilot.pivot,
        in_sample=pilot.in_sample,
        measured_batch=measured_batch,
        terms=terms,
        norms=probes.norms if probes else {},
        class_counts=_class_counts(held_out, len(pilot.classes)) if probes else [],
        test_terms=test_terms,
    )


def measure_holdout(
    held_out: EncodedSample,
    loss: Loss,
    loss_settings: LossSettings,
    pilot: Pilot,
    *,
    test: EncodedSample | None = None,
    **options: Any,
) -> tuple[Measurement, Predictions | None]:
    """`measure` a fixed network as `holdout`, and classify each image if the pilot has probes."""
    held_out, scorer = _with_scorer(held_out, pilot)
    test, test_scorer = _with_scorer(test, pilot) if test else (None, None)
    measurement = measure("holdout", held_out, loss, loss_settings, pilot, test=test, **options)
    return measurement, scorer.predictions(test_scorer) if scorer else None


def even_batch_size(units: int) -> int:
    """Choose a batch size for a frozen encoder. Equal, even batches leave out few of the units."""
    batches = math.ceil(units / LARGEST_BATCH)
    return units // batches // 2 * 2


def _stated_loss(loss: Loss, terms: Mapping[str, Moments], pilot: Pilot) -> StatedLoss:
    """Describe a user's loss, and choose between bounding each of its terms and their sum.

    The choice must not depend on the certifying sample. So it reads only the terms' ranges, sizes
    and centres, and it is always the sum where the centres come from that sample.
    """

    def predicted_slack(*names: str) -> float:
        complexity, slack = TYPICAL_COMPLEXITY + math.log(len(names)), 0.0
        for term in (terms[name] for name in names):
            ratio, centre = complexity / term.size, term.centre
            scaled = math.sqrt(2 * centre.variance * ratio) + (1 - centre.mean) * ratio
            slack += (term.high - term.low) * scaled
        return slack

    names = list(loss.ranges())
    folded = pilot.in_sample or predicted_slack(SUM) < 0.999 * predicted_slack(*names)
    return StatedLoss.of(loss, [name for name in names if terms[name].order == 1], folded)


def _probes_for(family: Family, pilot: Pilot, held_out: EncodedSample) -> Probes | None:
    probes = dict(pilot.probes)
    if family != "holdout":  # only the hold-out certifies the curve of error against labels
        probes = {name: probe for name, probe in probes.items() if not curve_labels(name)}
    if held_out.sample.labels.max() >= len(pilot.classes):
        probes.pop("centre_distance", None)  # the transfer bounds assume no unknown class
    return Probes.on_device(pilot.classes, probes, held_out.device) if probes else None


def _class_counts(encoded: EncodedSample, classes: int) -> list[int]:
    """Count the units of each class, by the label of one random image of each unit."""
    rows = pick_rows(encoded.units, stream(encoded.device, encoded.sample.seed, "classes"))
    return np.bincount(encoded.sample.labels[rows], minlength=classes)[:classes].tolist()


def _with_scorer(encoded: EncodedSample, pilot: Pilot) -> tuple[EncodedSample, Scorer | None]:
    """Return a copy that passes all features that it computes on to a new scorer."""
    if not (pilot.validation and len(encoded.units)):
        return encoded, None

    def features(rows: np.ndarray) -> np.ndarray:
        return encoded.encode_clean(rows)["features"].numpy(force=True)

    scorer = Scorer(pilot, replace(encoded.sample, features=features))

    def clean_and_score(rows: np.ndarray) -> dict[str, Tensor]:
        outputs = encoded.clean(rows)
        scorer.add(rows, outputs["features"].numpy(force=True))
        return outputs

    return replace(encoded, clean=clean_and_score), scorer


@dataclass(frozen=True)
class Meter:
    """The loop behind `measure`: it computes a set of terms on each batch, and their moments."""

    loss: Loss | None
    """Without one, there are no terms of views."""
    batch_size: int
    """The units in a batch. A smaller sample makes one batch."""
    probes: Probes | None = None
    centres: Mapping[str, Centre] = field(default_factory=dict)
    repeats: int = 1
    """How many picks and views are averaged inside each term. The units stay independent."""
    extra_terms: Callable[[Pairs], Terms] | None = None

    def moments(
        self,
        encoded: EncodedSample,
        purpose: str,
        passes: int | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> dict[str, Moments]:
        """Return each term's moments over the sample, using the random streams named `purpose`.

        With `passes`, they are Monte Carlo estimates of expectations over weights and views.
        Without, the values of a single pass are themselves the sample.
        """
        units, device, seed = encoded.units, encoded.device, encoded.sample.seed
        batches = list(units.batches(min(self.batch_size, len(units))))
        counted = encoded.sample.counted_rows()
        # The terms' names, shapes and ranges must be known before a checkpoint can be restored.
        example = self.terms(encoded, batches[0][:2], stream(device, seed, "layout"), counted)
        steps = (passes or 1) * len(batches)
        accumulator = Accumulator(example, self.centres, steps, len(batches[0]))
        passes_done = checkpoint.restore(accumulator.state) if checkpoint else 0
        with progress(purpose, steps, passes_done * len(batches)) as bar:
            for number in range(passes_done, passes or 1):
                generator = stream(device, seed, purpose, number)
                for step, batch in enumerate(batches, number * len(batches)):
                    accumulator.record(step, self.terms(encoded, batch, generator, counted))
                    bar.update()
                accumulator.check_ranges()
                if checkpoint and checkpoint.due:
                    checkpoint.save(accumulator.state, number + 1)
        return accumulator.moments(len(batches), monte_carlo=passes is not None)

    @torch.no_grad()
    def terms(
        self,
        encoded: EncodedSample,
        batch: Units,
        generator: Generator,
        counted: np.ndarray | None = None,
    ) -> Terms:
        """Compute the terms of one batch. One draw of the weights serves all its images and views.

        `counted` lists the sample's rows whose clean images count. By default all do.
        """
        encoded.redraw(generator)
        terms = self._view_terms(encoded, batch, generator)
        for _ in range(self.repeats - 1):
            for name, term in self._view_terms(encoded, batch, generator).items():
                terms[name].scaled.add_(term.scaled)
        for term in terms.values():
            term.scaled.div_(self.repeats)
        if self.probes:
            terms |= _clean_terms(self.probes, encoded, batch, counted)
        return terms

    def _view_terms(self, encoded: EncodedSample, batch: Units, generator: Generator) -> Terms:
        """Compute the terms of two random views of one random image of each unit."""
        if not self.loss:
            return {}
        rows = pick_rows(batch, generator)
        pairs = Pairs(encoded.views(rows, generator, 2))
        terms = pretext_terms(self.loss, pairs)
        if self.extra_terms:
            terms |= self.extra_terms(pairs)
        if self.probes:
            labels = encoded.labels(rows).repeat(2)
            for name, term in self.probes.terms({"views": pairs.embeddings}, labels).items():
                terms[name] = Term(term.scaled.view(2, -1).mean(0), term.range)  # over both views
        return _with_forced_errors(terms, encoded, rows)


def _clean_terms(
    probes: Probes, encoded: EncodedSample, batch: Units, counted: np.ndarray | None
) -> Terms:
    """Compute the terms of clean images, each as the mean over a unit's counted rows."""
    rows = batch.rows
    if counted is not None:
        first, last = counted.searchsorted(batch.edges[[0, -1]])
        rows = counted[first:last]
    terms = probes.terms(encoded.encode_clean(rows), encoded.labels(rows))
    terms = _with_forced_errors(terms, encoded, rows)
    if len(rows) == len(batch):
        return terms
    sizes = torch.from_numpy(batch.sizes).to(encoded.device)
    return {
        name: Term(torch.segment_reduce(term.scaled, "mean", lengths=sizes), term.range)
        for name, term in terms.items()
    }


def _with_forced_errors(terms: Terms, encoded: EncodedSample, rows: np.ndarray) -> Terms:
    """Give the worst value to each entry that uses a row which counts against every claim.

    A term of the whole batch stays as it is. With such rows it is only reported, not certified.
    """
    forced = encoded.sample.forced_errors[rows]
    if not forced.any():
        return terms
    mask = to_device(forced, encoded.device)
    return {name: term.at_worst(mask) if term.scaled.ndim else term for name, term in terms.items()}


class Accumulator:
    """Keeps each term's mean and spread in each step, on the device so that no step waits."""

    def __init__(
        self, example: Terms, centres: Mapping[str, Centre], steps: int, batch_size: int
    ) -> None:
        self._example, self._batch_size = example, batch_size
        self._centres = {name: centres.get(name, Centre()) for name in example}
        self.state = {name: term.scaled.new_zeros(steps, 2) for name, term in example.items()}

    def record(self, step: int, terms: Terms) -> None:
        """Store the mean and the spread of each term of one batch."""
        for name, term in terms.items():
            squares = (term.scaled - self._centres[name].mean).square_()
            self.state[name][step] = torch.stack([average(term.scaled), average(squares)])

    def check_ranges(self) -> None:
        """Raise an `InputError` if a term has left its range in any step so far."""
        for name, values in self.state.items():
            check_range(name, self._example[name].range, values)

    def moments(self, batches: int, monte_carlo: bool) -> dict[str, Moments]:
        """Return the moments for a sample of so many batches. Draws may cover it many times."""
        self.check_ranges()
        return {name: self._moments(name, batches, monte_carlo) for name in self.state}

    def _moments(self, name: str, batches: int, monte_carlo: bool) -> Moments:
        term, centre = self._example[name], self._centres[name]
        means, spreads = self.state[name].cpu().clamp(0, 1).T
        order = term.scaled.ndim
        # A kernel's mean is an average of means of ⌊r/2⌋ independent terms (Hoeffding, 1963).
        independent_terms = self._batch_size // order if order else 1
        draws = MonteCarlo(
            draws=len(means),
            mean_scatter=float((means - centre.mean).square().mean()),
            spread_scatter=float((spreads - centre.variance).square().mean()),
        )
        return Moments(
            low=term.range[0],
            high=term.range[1],
            size=batches * independent_terms,
            order=order,
            centre=centre,
            mean=float(means.mean()),
            spread=float(spreads.mean()),
            monte_carlo=draws if monte_carlo else None,
        )
