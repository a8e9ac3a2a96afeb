"""Measure the posterior on the certificate and test splits."""

from pacssl.measure.measurement import measure_run
from pacssl.measure.pilot import Pilot
from pacssl.measure.sampler import Sampler
from pacssl.settings.stages import MeasureSettings
from pacssl.study.job import Job, run_job
from pacssl.workbench import Workbench


def main(job: Job) -> None:
    bench = Workbench(job)
    network, posterior = bench.load("posterior")
    pilot = job.paths["pilot"].with_suffix(".safetensors")
    measurement = measure_run(
        bench.recipe,
        MeasureSettings(**job.settings["measure"]),
        job.settings["epsilons"],
        Sampler(network, bench.augmenter, posterior),
        bench.weights("prior").gaussian(network),
        Pilot.read(pilot, job.inputs["pilot"]["weights"], bench.device),
        bench.dataset,
        bench.checkpoint,
    )
    weights = {stage: job.inputs[stage]["weights"] for stage in ("prior", "pilot", "posterior")}
    bench.finish(measurement | {"weights": weights})


if __name__ == "__main__":
    run_job(main)
