"""Everything that is measured of a run, stored as statistics for the certificate stage."""

from dataclasses import replace

import numpy as np

from pacssl.data.store import Dataset
from pacssl.measure.monte_carlo import Meter
from pacssl.measure.pilot import Pilot
from pacssl.measure.sampler import Sampler
from pacssl.models.gaussian import Gaussian
from pacssl.runtime.checkpoint import Checkpoint
from pacssl.runtime.feeder import Feeder
from pacssl.settings.recipe import Recipe
from pacssl.settings.stages import MeasureSettings
from pacssl.storage import Record

_COLLAPSE = 0.95  # mean squared cosine between different images
_REPORTED = {"batch_loss": "loss"} | {
    name: name for name in ("zero_one", "top1_error", "top1_error_projection")
}


def measure_run(
    recipe: Recipe,
    settings: MeasureSettings,
    epsilons: list[float],
    posterior: Sampler,
    prior: Gaussian,
    pilot: Pilot,
    dataset: Dataset,
    checkpoint: Checkpoint,
) -> Record:
    assert isinstance(posterior.weights, Gaussian)
    size, network = recipe.batch_size, posterior.network
    meter = Meter(recipe.build_loss(), size, recipe.seed, pilot.downstream, pilot.centres, epsilons)
    held_out, test = (Feeder(s, network.device) for s in (dataset.certificate, dataset.test))
    empirical = meter.measure(posterior, held_out, settings.passes, "measure", checkpoint)
    prior_mean = meter.measure(replace(posterior, weights=prior.mean), held_out, 1, "hold-out")
    tested = meter.measure(posterior, test, settings.test_passes, "test")
    untrained = replace(meter, downstream=None).measure(
        replace(posterior, weights=network.initial), test, 1, "untrained"
    )
    n, kl = len(held_out) // size * size, posterior.weights.kl(prior)
    quantities = {
        f"{split}_{quantity}": terms[name].estimate
        for split, terms in (("empirical", empirical), ("test", tested))
        for name, quantity in _REPORTED.items()
        if name in terms
    }
    labels, classes = dataset.certificate.labels, len(dataset.classes)
    return {
        "loss": recipe.loss.model_dump(),
        "dim": recipe.encoder.dim,
        "batch_size": size,
        "n": n,
        "kl": kl,
        "class_counts": np.bincount(labels, minlength=classes).tolist() if classes else [],
        "posterior": {name: term.model_dump() for name, term in empirical.items()},
        "prior_mean": {name: term.model_dump() for name, term in prior_mean.items()},
        "quantities": {
            "n": n,
            "kl": kl,
            **quantities,
            "untrained_test_loss": untrained["batch_loss"].estimate,
            "collapsed": float(tested["squared_cosine"].estimate > _COLLAPSE),
        },
    }
