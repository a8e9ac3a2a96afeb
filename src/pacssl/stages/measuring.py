"""What the stages that measure a predictor share."""

from torch import Generator, Tensor

from pacssl.bounds.claims import Measured
from pacssl.measure.measurement import measure_predictor
from pacssl.measure.meter import Meter
from pacssl.measure.outputs import Outputs
from pacssl.measure.probe_file import Pilot
from pacssl.measure.supervised import Supervised
from pacssl.models.gaussian import Gaussian
from pacssl.models.network import Network
from pacssl.quantities import Family
from pacssl.runtime.seeds import stream
from pacssl.stages.encoding import EncoderRun
from pacssl.stages.running import Output
from pacssl.store.contents import Fitted, Measurement
from pacssl.store.layout import weights_of
from pacssl.store.records import Stored

_COLLAPSE = 0.95  # mean squared cosine between different images


def meter_of(job: EncoderRun) -> Meter:
    grouped = job.dataset.manifest.population.unit == "group"
    return Meter(job.loss, job.recipe.batch_size, job.recipe.seed, whole_groups=grouped)


def pilot_in(pilot: Stored, job: EncoderRun) -> Pilot:
    return Pilot.read(weights_of(pilot.path), pilot.typed(Fitted).weights, job.device)


def measure(
    job: EncoderRun,
    family: Family,
    meter: Meter,
    pilot: Stored,
    network: Network,
    weights: Gaussian | Tensor,
    passes: int,
    test_passes: int,
) -> Measured:
    return measure_predictor(
        family,
        job.recipe.loss,
        meter,
        pilot_in(pilot, job),
        job.outputs(network, weights, job.dataset.certificate),
        passes,
        job.outputs(network, weights, job.dataset.test),
        test_passes,
        job.checkpoint if family == "certified" else None,
    )


def recorded(
    out: Output, measured: Measured, quantities: dict[str, float], **weights: str
) -> Measurement:
    read = {s: stored.typed(Fitted).weights for s, stored in out.inputs.items() if s != "data"}
    if measured.family != "certified":
        collapsed = measured.tested["squared_cosine"].estimate > _COLLAPSE
        quantities = quantities | {"n": measured.n, "collapsed": collapsed}
    return Measurement(measured=measured, weights=read | weights, quantities=quantities)


def has_collapsed(outputs: Outputs, generator: Generator) -> bool:
    """For a table that shows probes alone, from a few images."""
    views = outputs.all_views(outputs.units.rows[:128], generator)
    return float((views[1:] * views[:-1]).sum(1).square().mean()) > _COLLAPSE


def one_draw(
    job: EncoderRun, posterior: Stored, images: int
) -> tuple[Supervised, Outputs, Outputs, Generator]:
    """For the papers' estimates: one network of the posterior, on training and test images."""
    generator, data = stream(job.device, job.recipe.seed, "downstream"), job.dataset
    network, learnt = job.load(posterior)
    network.take(learnt, generator)
    weights = network.weights.clone()
    train, test = (job.outputs(network, weights, s) for s in (data.train[:images], data.test))
    losses = Supervised(job.loss, train.labels.bincount(minlength=len(data.classes)))
    return losses, train, test, generator
