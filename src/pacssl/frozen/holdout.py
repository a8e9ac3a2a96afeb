"""Hold-out certificates of a fixed encoder: no KL and no Monte Carlo error."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
import torch
from torch import Tensor

from pacssl.bounds.certificate import Certificate
from pacssl.bounds.claims import Measured
from pacssl.bounds.moments import Centre, Moments
from pacssl.frozen.settings import HoldoutSettings
from pacssl.losses.pairs import Pairs
from pacssl.measure.logistic import fit_logistic
from pacssl.measure.tally import Tally, Terms, centres_from
from pacssl.measure.terms import error_term, pretext_terms
from pacssl.models.sphere import unit
from pacssl.progress import progress
from pacssl.runtime.tensors import checksum
from pacssl.storage import Record

CENTRE_ROWS = 512
_LARGEST_BATCH, _PROBE_ROWS = 256, 100_000
_UNSEEN = (
    "The encoder has never seen the certificate images, in training, tuning or selection. The "
    "centres and any probe were made without them."
)

Reader = Callable[[np.ndarray], Tensor]
"""From the numbers of some images to one row of features for each."""


@dataclass(frozen=True)
class Sample:
    """A fixed encoder's outputs on two disjoint sets of images, each in random order."""

    predictor: str
    provenance: Record
    dim: int
    fitting: np.ndarray
    held_out: np.ndarray
    views: tuple[Reader, Reader]
    clean: Reader | None = None
    labels: np.ndarray | None = None


@dataclass(frozen=True)
class Probe:
    weights: Tensor
    """(width + 1, classes), with the bias in the last row."""
    classes: list[str]

    def targets(self, labels: np.ndarray) -> Tensor:
        """A class that the probe never met gets a number that it never predicts."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        return torch.tensor([numbers.get(str(label), len(numbers)) for label in labels])


@dataclass(frozen=True)
class Holdout:
    certificates: dict[str, Certificate]
    """`loss`, `zero_one` and, with labels, `top1_error`."""
    probe: Probe | None


def equal_batches(rows: np.ndarray) -> np.ndarray:
    """(batches, size), leaving out at most two rows a batch. An even size suits the kernels."""
    count = math.ceil(len(rows) / _LARGEST_BATCH)
    size = len(rows) // count // 2 * 2
    return rows[: count * size].reshape(count, size)


@torch.no_grad()
def certify_sample(sample: Sample, settings: HoldoutSettings) -> Holdout:
    loss, probe = settings.loss.build(sample.dim, settings.batch_size), _fit_probe(sample)

    def pretext(rows: np.ndarray) -> Terms:
        embeddings = torch.cat([unit(view(rows).double()) for view in sample.views])
        return pretext_terms(loss, Pairs(embeddings))

    def everything(rows: np.ndarray) -> Terms:
        if not (probe and sample.clean and sample.labels is not None):
            return pretext(rows)
        features, targets = sample.clean(rows).float(), probe.targets(sample.labels[rows])
        return pretext(rows) | {"top1_error": error_term(probe.weights, features, targets)}

    centres = centres_from(_moments(pretext, equal_batches(sample.fitting[:CENTRE_ROWS]), {}))
    batches = equal_batches(sample.held_out)
    measured = Measured(
        family="holdout",
        predictor=sample.predictor,
        unseen=_UNSEEN,
        loss=settings.loss,
        dim=sample.dim,
        batch_size=settings.batch_size,
        n=batches.size,
        terms=_moments(everything, batches, centres),
    )
    provenance = sample.provenance | {
        "seed": settings.seed,
        "fitting_images": len(sample.fitting),
        "probe": checksum({"probe": probe.weights}) if probe else None,
        "versions": {package: version(package) for package in ("pacssl", "torch", "numpy")},
    }
    certificates = {
        claim.name: measured.certify(claim, settings.delta, provenance, settings.candidates)
        for claim in measured.claims()
    }
    return Holdout(certificates, probe)


def _fit_probe(sample: Sample) -> Probe | None:
    if sample.clean is None or sample.labels is None:
        return None
    rows = sample.fitting[:_PROBE_ROWS]
    classes, targets = np.unique(sample.labels[rows], return_inverse=True)
    parts = []
    with progress("probe", len(rows)) as bar:
        for start in range(0, len(rows), _LARGEST_BATCH):
            parts.append(sample.clean(rows[start : start + _LARGEST_BATCH]).float())
            bar.update(len(parts[-1]))
    weights = fit_logistic(torch.cat(parts), torch.from_numpy(targets), len(classes))
    return Probe(weights, [str(name) for name in classes])


def _moments(
    observe: Callable[[np.ndarray], Terms], batches: np.ndarray, centres: Mapping[str, Centre]
) -> dict[str, Moments]:
    with progress("measure", len(batches)) as bar:
        for number, terms in enumerate(map(observe, batches)):
            if number == 0:
                tally = Tally(terms, centres, len(batches))
            tally.record(number, terms)
            bar.update()
    return tally.moments(len(batches), sampled=False)
