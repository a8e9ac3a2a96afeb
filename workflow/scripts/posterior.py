"""Learn the posterior, starting from the prior."""

from pacssl.study.job import Job, run_job
from pacssl.training.stages import fit_posterior
from pacssl.workbench import Workbench


def main(job: Job) -> None:
    bench = Workbench(job)
    network, prior = bench.load("prior")
    fit = fit_posterior(
        bench.recipe, network, bench.augmenter, prior, bench.dataset, bench.checkpoint
    )
    bench.save(network, *fit)


if __name__ == "__main__":
    run_job(main)
