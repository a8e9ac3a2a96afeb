"""Estimate σ, σ′ and ζ."""

from pacssl.measure.clustering import cluster_run
from pacssl.measure.sampler import Sampler
from pacssl.settings.stages import SigmaSettings
from pacssl.study.job import Job, run_job
from pacssl.workbench import Workbench


def main(job: Job) -> None:
    bench, settings = Workbench(job), SigmaSettings(**job.settings["sigma"])
    network, posterior = bench.load("posterior")
    sampler = Sampler(network, bench.augmenter, posterior)
    job.finish(cluster_run(bench.recipe, settings, sampler, bench.dataset))


if __name__ == "__main__":
    run_job(main)
