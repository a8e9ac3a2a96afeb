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
from pacssl.stages.workbench import Workbench
from pacssl.study.archive import weights_of
from pacssl.study.records import Fitted, Measurement

_COLLAPSE = 0.95  # mean squared cosine between different images


def meter_of(bench: Workbench) -> Meter:
    grouped = bench.dataset.manifest.population.unit == "group"
    return Meter(bench.loss, bench.recipe.batch_size, bench.recipe.seed, whole_groups=grouped)


def pilot_of(bench: Workbench) -> Pilot:
    checksum = bench.job.read("pilot", Fitted).weights
    return Pilot.read(weights_of(bench.job.paths["pilot"]), checksum, bench.device)


def measure(
    bench: Workbench,
    family: Family,
    network: Network,
    weights: Gaussian | Tensor,
    meter: Meter | None = None,
) -> Measured:
    job, data = bench.job, bench.dataset
    return measure_predictor(
        family,
        bench.recipe.loss,
        meter or meter_of(bench),
        pilot_of(bench),
        bench.outputs(network, weights, data.certificate),
        job.settings.passes,
        bench.outputs(network, weights, data.test),
        job.settings.test_passes,
        bench.checkpoint if family == "certified" else None,
    )


def recorded(
    bench: Workbench, measured: Measured, quantities: dict[str, float], **weights: str
) -> Measurement:
    read = {s: bench.job.read(s, Fitted).weights for s in bench.job.inputs if s != "data"}
    if measured.family != "certified":
        collapsed = measured.tested["squared_cosine"].estimate > _COLLAPSE
        quantities = quantities | {"n": measured.n, "collapsed": collapsed}
    return Measurement(measured=measured, weights=read | weights, quantities=quantities)


def one_draw(bench: Workbench, images: int) -> tuple[Supervised, Outputs, Outputs, Generator]:
    """For the papers' estimates: one network of the posterior, on training and test images."""
    generator, data = stream(bench.device, bench.recipe.seed, "downstream"), bench.dataset
    network, posterior = bench.load("posterior")
    network.take(posterior, generator)
    weights = network.weights.clone()
    train, test = (bench.outputs(network, weights, s) for s in (data.train[:images], data.test))
    losses = Supervised(bench.loss, train.labels.bincount(minlength=len(data.classes)))
    return losses, train, test, generator
