"""With this folder on PYTHONPATH, a stage that is told to use the GPU computes on the CPU.

It also notes what its process looks like. In the folder STAND_IN, a file `hold-STAGE` keeps that
stage waiting after a checkpoint, and `fail-STAGE` makes it fail for seed 1.
"""

import json
import os
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["STAND_IN"])


def stand_in():
    if "pacssl.stages.warm" not in sys.modules or "SLURM_JOB_ID" not in os.environ:
        return
    from pacssl.study.job import Job

    def run(job, real=Job.run):
        if job.machine.device != "cuda":
            return real(job)
        note(job)
        hold_after_checkpoints(FOLDER / f"hold-{job.stage}")
        if (FOLDER / f"fail-{job.stage}").exists() and job.settings.recipe.seed == 1:
            sys.exit("Failing, as the test asks.")
        on_cpu = job.machine.model_copy(update={"device": "cpu"})
        return real(job.model_copy(update={"machine": on_cpu}))

    Job.run = run


def note(job):
    torch = sys.modules["torch"]
    seen = {
        "stage": job.stage,
        "job": os.environ["SLURM_JOB_ID"],
        "process": os.getpid(),
        "server": os.getppid(),
        "cards": os.environ["CUDA_VISIBLE_DEVICES"],
        "threads": torch.get_num_threads(),
        "cuda_before_fork": torch.cuda._is_in_bad_fork(),
    }
    with (FOLDER / "seen.jsonl").open("a") as file:
        file.write(json.dumps(seen) + "\n")


def hold_after_checkpoints(hold):
    from pacssl.runtime.checkpoint import Checkpoint

    def save(*arguments, real=Checkpoint.save):
        real(*arguments)
        while hold.exists():
            (FOLDER / f"held-{os.getpid()}").touch()
            time.sleep(0.2)

    Checkpoint.save = save


os.register_at_fork(after_in_child=stand_in)
