"""Fix the centres and the certified probes, from the prior and the prior split."""

from pacssl.measure.piloting import fit_pilot
from pacssl.measure.sampler import Sampler
from pacssl.study.job import Job, run_job
from pacssl.workbench import Workbench


def main(job: Job) -> None:
    bench = Workbench(job)
    network, prior = bench.load("prior")
    sampler = Sampler(network, bench.augmenter, prior)
    pilot = fit_pilot(bench.recipe, sampler, bench.dataset.prior, bench.dataset.classes)
    checksum = pilot.write(job.output.with_suffix(".safetensors"))
    job.finish({"weights": checksum})


if __name__ == "__main__":
    run_job(main)
