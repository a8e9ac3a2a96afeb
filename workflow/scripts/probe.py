"""Linear evaluation, with and without the head."""

from pacssl.measure.probes import probe_run
from pacssl.measure.sampler import Sampler
from pacssl.settings.stages import ProbeSettings
from pacssl.study.job import Job, run_job
from pacssl.workbench import Workbench


def main(job: Job) -> None:
    bench, settings = Workbench(job), ProbeSettings(**job.settings["probe"])
    network, posterior = bench.load("posterior")
    sampler = Sampler(network, bench.augmenter, posterior)
    job.finish({"quantities": probe_run(bench.recipe, settings, sampler, bench.dataset)})


if __name__ == "__main__":
    run_job(main)
