"""The checks that the script `run` makes, once it has started a Slurm cluster."""

import re
import signal
from pathlib import Path

from one_node import (
    HERE,
    LOG,
    STUDY,
    check,
    exit_status,
    gpu_stages,
    is_alive,
    latest_jobs,
    paused_stages,
    slurm,
    slurm_jobs,
    start,
    wait,
)

ONE_RUN = HERE / "study.yaml"
GPU_STAGES = {"prior", "pilot", "holdout", "posterior", "drawn", "measure", "probe", "sigma"}


def prior_log() -> str:
    return "".join(log.read_text() for log in STUDY.glob("priors/*/prior.log"))


def check_latest_job_ends(how: str) -> None:
    last = gpu_stages()[-1]
    ended = wait(lambda: not (paused_stages() or is_alive(last["server"])), seconds=20)
    check(ended, f"{how} ends the stages and their fork server, before Slurm would kill them")


def a_missing_gpu_is_an_error() -> None:
    failed = exit_status(start(ONE_RUN, "--retries=0", stand_in=False))
    jobs = [(job.rule, job.gpus, job.state) for job in slurm_jobs()]
    check(jobs[:1] == [("data", 0, "COMPLETED")], "data runs as a job without a GPU")
    check(jobs[1:] == [("prior", 1, "FAILED")], "prior is given the fake GPU, and fails")
    check("asked for a GPU and PyTorch finds none" in LOG.read_text(), "the user is told why")
    check(failed and "Running on" not in prior_log(), "nothing trains on the CPU")


def a_job_resumes_however_it_ends() -> None:
    earlier, hold = len(slurm_jobs()), Path("hold-prior")
    hold.touch()
    study = start(ONE_RUN)
    check(wait(paused_stages), "with the stand-in for a card, prior writes a checkpoint")
    prior, pilot = (latest_jobs()[stage] for stage in ("prior", "pilot"))
    found = prior["state"], prior["host"], pilot["state"]
    check(found == ("running", "node", "waiting"), "status shows it running")
    slurm("scancel", slurm_jobs()[-1].number)
    check_latest_job_ends("scancel")
    check(wait(paused_stages), "a cancelled job is submitted again")
    slurm("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
    check_latest_job_ends("pre-emption")
    check(wait(paused_stages), "a pre-empted job is submitted again")
    slurm("scontrol", "update", "nodename=node", "state=down", "reason=test")
    slurm("scontrol", "update", "nodename=node", "state=resume")
    check_latest_job_ends("a node's failure")
    hold.unlink()
    check(exit_status(study) == 0, "the study finishes")

    check({job["state"] for job in latest_jobs().values()} == {"done"}, "status says so")
    jobs = slurm_jobs()[earlier:]
    priors = [(job.state, job.memory, job.restarts) for job in jobs if job.rule == "prior"]
    expected = [("CANCELLED", "8000M", 0), ("PREEMPTED", "16000M", 0), ("COMPLETED", "24000M", 1)]
    check(priors == expected, "the job that Slurm requeued was not submitted twice")
    check(re.search(r"Resuming after step 3\b", prior_log()), "each start went on from the last")
    check(not list(STUDY.glob("priors/*/prior.checkpoint")), "its checkpoint is gone")
    tables = list(STUDY.glob("tables/*.csv"))
    check(tables and (STUDY / "report.html").exists(), "the tables and the report are written")
    check({job.rule for job in jobs} == GPU_STAGES, "certificates and reports are not submitted")


def runs_share_a_job() -> None:
    """Two encoders, each trained once for two losses."""
    config, earlier = Path("shared.yaml"), len(slurm_jobs())
    config.write_text(ONE_RUN.read_text() + "seed: [1, 2]\nloss: {ratio: sl, beta: [0.5, 1]}\n")
    hold, fail = Path("hold-posterior"), Path("fail-sigma")
    hold.touch()
    study = start(config, PACSSL_RUNS_PER_JOB="2")
    check(wait(lambda: len(paused_stages()) == 2), "two posteriors train at once")
    jobs = [(job.rule, job.gpus, job.cpus, job.memory) for job in slurm_jobs()[earlier:]]
    check(jobs == [("runs", 1, 2, "16000M")], "in one job, with one GPU and the CPUs of both")
    slurm("scancel", slurm_jobs()[-1].number)
    check_latest_job_ends("scancel")
    check(wait(lambda: len(paused_stages()) == 2), "a cancelled shared job is submitted again")
    trained = prior_log().count("Running on") - 1  # a start begins a new log; one is seed 0's
    check(trained == 0 and "reusing a kept result" in prior_log(), "and trains no prior again")
    study.send_signal(signal.SIGINT)
    check_latest_job_ends("Ctrl-C")
    cancelled = wait(lambda: slurm_jobs()[-1].state == "CANCELLED", seconds=20)
    check(exit_status(study) and cancelled, "and cancels the shared job")

    hold.unlink()
    fail.touch()
    check(exit_status(start(config, "--retries=0", PACSSL_RUNS_PER_JOB="2")), "one stage fails")
    fail.unlink()
    done = len(gpu_stages())
    check(exit_status(start(config, PACSSL_RUNS_PER_JOB="2")) == 0, "the study finishes")
    check([stage["stage"] for stage in gpu_stages()[done:]] == ["sigma"] * 2, "only it was left")
    check(len(list(STUDY.glob("runs/*/certificate.json"))) == 5, "every run has its certificates")
    submitted = len(slurm_jobs())
    check(
        not exit_status(start(config)) and len(slurm_jobs()) == submitted,
        "unshared, nothing reruns",
    )


def each_stage_has_its_jobs_surroundings() -> None:
    stages = gpu_stages()
    check({stage["stage"] for stage in stages} == GPU_STAGES, "eight stages were told to use CUDA")
    check({stage["cards"] for stage in stages} == {"-1"}, "each saw its job's CUDA_VISIBLE_DEVICES")
    check({stage["threads"] for stage in stages} == {1}, "each had the config's threads")
    check(not any(stage["cuda_before_fork"] for stage in stages), "CUDA was untouched at the fork")


def fine_tuning_resumes() -> None:
    config, earlier, hold = Path("finetune.yaml"), len(slurm_jobs()), Path("hold-finetune")
    config.write_text(ONE_RUN.read_text() + "finetune: {epochs: 2, batch_size: 25}\n")
    hold.touch()
    study = start(config)
    check(wait(paused_stages), "finetune writes a checkpoint")
    slurm("scancel", slurm_jobs()[-1].number)
    check_latest_job_ends("scancel")
    hold.unlink()
    check(exit_status(study) == 0, "the study finishes")
    jobs = [(job.rule, job.gpus) for job in slurm_jobs()[earlier:]]
    rules = ["finetune", "finetune", "validation", "winner"]
    check(jobs == [(rule, 1) for rule in rules], "it keeps the prior, and has GPUs")
    (log,) = STUDY.glob("runs/*/finetune.log")
    check("Resuming after step 1" in log.read_text(), "it went on from its checkpoint")


def only_the_winner_of_a_search_is_submitted() -> None:
    config, earlier = Path("halving.yaml"), len(slurm_jobs())
    finetune = "finetune: {epochs: 3, batch_size: 25, learning_rate: [0.001, 0.002, 0.004]}"
    config.write_text(f"{ONE_RUN.read_text()}{finetune}\nsearch: halving\n")
    check(exit_status(start(config)) == 0, "a study with a search by halving finishes")
    jobs = [(job.rule, job.gpus) for job in slurm_jobs()[earlier:]]
    rules = ["search", "finetune", "validation", "winner"]
    check(jobs == [(rule, 1) for rule in rules], "one candidate follows the search")


if __name__ == "__main__":
    a_missing_gpu_is_an_error()
    a_job_resumes_however_it_ends()
    runs_share_a_job()
    each_stage_has_its_jobs_surroundings()
    fine_tuning_resumes()
    only_the_winner_of_a_search_is_submitted()
    print("The Slurm test passed.")
