"""Learn the prior on the prior split."""

from pacssl.study.job import Job, run_job
from pacssl.training.stages import fit_prior
from pacssl.workbench import Workbench


def main(job: Job) -> None:
    bench = Workbench(job)
    network = bench.new_network()
    fit = fit_prior(bench.recipe, network, bench.augmenter, bench.dataset.prior, bench.checkpoint)
    bench.save(network, *fit)


if __name__ == "__main__":
    run_job(main)
